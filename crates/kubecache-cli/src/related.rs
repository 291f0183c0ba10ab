//! `kubecache related`

mod load;
mod print;

use std::io::Write;

use crate::{
    Failure,
    args::{Common, GraphFormat, RelatedArgs},
    output, problems,
    session::Session,
};

pub(crate) async fn run(args: RelatedArgs, common: &Common) -> Result<(), Failure> {
    let is_one = |part: &str| !part.is_empty() && !part.contains('/');
    let Some((kind, name)) = args.object.split_once('/').filter(|(kind, name)| is_one(kind) && is_one(name))
    else {
        return Err(Failure::usage(format_args!(
            "`{}` is no KIND/NAME; write it like secret/db-password",
            args.object
        )));
    };
    if common.selector.is_some() || common.field_selector.is_some() {
        return Err(Failure::usage("a selector would hide relations; leave out -l and --field-selector"));
    }
    let (object, (cache, edges)) = match &args.reading.state_file {
        Some(path) => load::from_state_file(path, kind, name, common).await?,
        None => {
            let mut session = Session::open(common).await?;
            let object = load::object(kind, name, common, &mut session).await?;
            (object.clone(), load::edges(&object, common, &session).await?)
        }
    };

    let mut out = output::stdout();
    match args.output {
        GraphFormat::Table if edges.is_known_empty() => {
            output::note("No relations found. Only the built-in ones are searched, and no custom kinds.")
        }
        GraphFormat::Table => print::table(&mut out, &edges)?,
        GraphFormat::Json => print::json(&mut out, &edges)?,
        GraphFormat::Dot => print::dot(&mut out, &object, &edges)?,
    }
    out.flush()?;
    if let Some(cause) =
        edges.stale().and_then(|stale| stale.cause()).filter(|_| args.reading.state_file.is_none())
    {
        output::note(format_args!("warning: this may be out of date ({cause})"));
    }
    let reasons: Vec<_> = edges.iter().filter_map(|edge| edge.end().why_unknown().cloned()).collect();
    problems::of_reads(&reasons).iter().for_each(|line| output::note(format_args!("warning: {line}")));
    // Skip freeing the objects one by one: the process is about to exit, which is much faster.
    std::mem::forget(cache);
    if edges.gaps().is_empty() { Ok(()) } else { Err(Failure::not_ready(problems::of_reads(edges.gaps()))) }
}

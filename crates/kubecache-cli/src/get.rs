//! `kubecache get`

mod custom_columns;
mod documents;
mod follow;
mod format;
mod load;
mod offline;
mod sheet;
mod sort;
mod tables;
mod targets;
mod template;
mod yaml;

use std::io::Write;

pub(crate) use format::ObjectFormat;
use load::{Found, Loaded};
use tables::TablePrinter;

use crate::{
    Failure,
    args::{Common, GetArgs},
    output::{self, ColumnWidths},
    session::Session,
};

pub(crate) async fn run(mut args: GetArgs, common: &Common) -> Result<(), Failure> {
    let targets = targets::parse(&args.targets)?;
    check(&mut args)?;
    let mut session = None;
    let Loaded { cache, kinds, missing } = match &args.reading.state_file {
        Some(path) => offline::load(path, &targets, &args, common).await?,
        None => load::load(&targets, &args, common, session.insert(Session::open(common).await?)).await?,
    };
    let missing = if args.ignore_not_found { Vec::new() } else { missing };

    let is_empty = kinds.iter().all(|found| found.objects.is_empty());
    let names_objects = kinds.iter().any(|found| !found.names.is_empty());
    let is_one_object = matches!(&kinds[..], [only] if only.names.len() == 1 && only.objects.len() <= 1);
    let mut printer = Printer {
        args: &args,
        session: session.as_ref(),
        tables: TablePrinter::new(&args, &kinds),
        widths: None,
    };
    if args.watch && missing.is_empty() {
        let found = kinds.into_iter().next().ok_or_else(|| Failure::usage("name a kind to watch"))?;
        return printer.follow(found).await;
    }
    if is_empty && args.output.is_table() && !names_objects && !args.ignore_not_found {
        output::note(nothing_found(&kinds));
    } else if !(is_empty && (is_one_object || args.ignore_not_found)) {
        printer.print(kinds, is_one_object).await?;
    }
    // Skip freeing the objects one by one: the process is about to exit, which is much faster.
    std::mem::forget(cache);
    if missing.is_empty() { Ok(()) } else { Err(Failure::missing(missing)) }
}

fn check(args: &mut GetArgs) -> Result<(), Failure> {
    args.sort_by.take_if(|key| key.is_empty());
    args.label_columns.retain(|key| !key.is_empty());
    if !args.output.is_table() && (args.show_labels || args.count_by.is_some()) {
        return Err(Failure::usage("--show-labels and --count-by print tables; leave out -o"));
    }
    if args.watch && args.sort_by.take().is_some() {
        output::note("warning: changes come in their own order, so --sort-by is ignored with --watch");
    }
    Ok(())
}

fn nothing_found(kinds: &[Found]) -> String {
    let everywhere = kinds.iter().any(|found| found.namespaces.is_empty());
    match kinds.first().map(|found| &found.namespaces[..]).filter(|_| !everywhere) {
        Some([only]) => format!("No resources found in {only} namespace."),
        Some(several) => format!("No resources found in namespaces {}.", several.join(", ")),
        None => "No resources found".into(),
    }
}

struct Printer<'a> {
    args: &'a GetArgs,
    /// `None` under `--offline`.
    session: Option<&'a Session<'a>>,
    tables: TablePrinter<'a>,
    /// The widths for `-o custom-columns`. It is set once the header has been printed.
    widths: Option<ColumnWidths>,
}

impl Printer<'_> {
    /// Does everything that can fail before writing the first byte, so that an error leaves no partial
    /// output.
    async fn print(&mut self, kinds: Vec<Found>, is_one_object: bool) -> Result<(), Failure> {
        if self.args.output.is_table() {
            return self.tables.print(kinds, self.session).await;
        }
        let objects = documents::objects(kinds, self.args, self.session).await?;
        let mut out = output::stdout();
        match &self.args.output {
            ObjectFormat::CustomColumns(columns) => {
                let has_header = self.widths.is_none() && !self.args.no_headers;
                let rows = columns.rows(&objects, has_header)?;
                self.widths.get_or_insert_default().write(&mut out, || rows.iter().cloned())?;
            }
            format => documents::print(&mut out, format, &objects, is_one_object)?,
        }
        Ok(out.flush()?)
    }
}

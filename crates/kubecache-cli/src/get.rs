//! `kubecache get`

mod columns;
mod yaml;

use std::io::Write;

use kubecache::{Config, Object, ReadError, ReadErrorKind, Scope, Store, Tier};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Failure,
    args::{Common, GetArgs, ObjectFormat},
    output,
    session::{Offline, Session},
    settle::settle,
};

pub(crate) async fn run(args: GetArgs, common: &Common) -> Result<(), Failure> {
    let (kind, name) = match (args.kind.split_once('/'), args.name.as_deref()) {
        (Some((kind, name)), None) => (kind, Some(name)),
        (_, name) => (args.kind.as_str(), name),
    };
    if kind.contains(',') {
        return Err(Failure::usage("get takes one kind; run it once for each"));
    }
    let mut session = Session::open(common).await?;
    let mut entry = session.entries(&[kind.into()], Offline::Fail).await?.remove(0).tier(Tier::Critical);
    if let Some(name) = name {
        let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        entry = entry.fields(&format!("metadata.name={escaped}"));
    }
    let key = entry.key().to_owned();
    let cache = session.builder(vec![entry], Scope::own_namespace()).build()?;
    let store = cache.store_named(&key).map_err(of_read)?;
    let mut query = args.owner.iter().fold(store.query(), |query, uid| query.owner(uid));
    if !args.index.is_empty() {
        query = query.index(Config::INDEX, args.index);
    }
    query.partial().map_err(of_read)?;
    settle(&cache, common.timeout()).await?;

    let listing = query.list().map_err(of_read)?;
    listing.gaps().iter().for_each(|gap| output::note(format_args!("warning: {gap}")));
    let place = place(&store);
    if !common.fallback_namespaces.is_empty() && !place.is_empty() {
        output::note(format_args!(
            "warning: the whole cluster is forbidden, so this covers only {key}{place}"
        ));
    }
    let objects: Vec<_> =
        listing.into_iter().filter(|object| name.is_none_or(|name| object.name() == name)).collect();
    match name {
        Some(name) if objects.is_empty() => {
            return Err(Failure::general(format_args!(
                "{key} `{name}` not found{place}; check the name, or try -n or -A"
            )));
        }
        None if objects.is_empty() && args.output == ObjectFormat::Table => {
            output::note(format_args!("No {key} found{place}."))
        }
        _ => print(&store, objects, args.output, name.is_some()).await?,
    }
    Ok(())
}

fn of_read(error: ReadError) -> Failure {
    match error.kind() {
        ReadErrorKind::UnknownIndex => Failure::usage(format_args!(
            "`{}` has no `indexBy` for --index; give it one in --config",
            error.entry()
        )),
        ReadErrorKind::InvalidQuery => Failure::usage(error),
        _ => Failure::not_ready([error]),
    }
}

fn place(store: &Store) -> String {
    match &Vec::from_iter(store.coverage().namespaces)[..] {
        [] => String::new(),
        [only] => format!(" in namespace {only}"),
        several => format!(" in namespaces {}", several.join(", ")),
    }
}

async fn print(
    store: &Store,
    objects: Vec<Object>,
    format: ObjectFormat,
    by_name: bool,
) -> Result<(), Failure> {
    let is_whole = matches!(format, ObjectFormat::Json | ObjectFormat::Yaml);
    let objects = if is_whole && store.collection().is_metadata_only() {
        with_bodies(store, objects).await?
    } else {
        objects
    };
    if is_whole {
        // Half a document is worse than none, and holding all of it back would take ten times the store's memory.
        objects.iter().try_for_each(|object| object.held_json().map(drop)).map_err(Failure::general)?;
    }
    let mut out = output::stdout();
    match (format, &objects[..]) {
        (ObjectFormat::Table, _) => {
            let coverage = store.coverage();
            let shows_namespace =
                store.collection().resource().is_namespaced() && coverage.namespaces.len() != 1;
            output::table(&mut out, &columns::rows(&store.collection(), &objects, shows_namespace))?;
        }
        (ObjectFormat::Name, _) => {
            let collection = store.collection();
            let kind =
                format!("{}.{}", collection.resource().kind().to_lowercase(), collection.resource().group());
            for object in &objects {
                let line = format!("{}/{}", kind.trim_end_matches('.'), object.name());
                writeln!(out, "{}", kubecache::diagnostics::printable(&line))?;
            }
        }
        (ObjectFormat::Json, [only]) if by_name => output::pretty_json(&mut out, only)?,
        (ObjectFormat::Json, items) => {
            output::pretty_json(
                &mut out,
                &List { api_version: "v1", items, kind: "List", metadata: json!({"resourceVersion": ""}) },
            )?;
        }
        (ObjectFormat::Yaml, [only]) if by_name => yaml::object(&mut out, only)?,
        (ObjectFormat::Yaml, items) => yaml::list(&mut out, items)?,
    }
    Ok(out.flush()?)
}

async fn with_bodies(store: &Store, objects: Vec<Object>) -> Result<Vec<Object>, Failure> {
    let fetched = store.fetch_all(objects.iter().map(Object::key)).await;
    fetched
        .into_iter()
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()
        .map_err(|error| Failure::not_ready([error]))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    items: &'a [Object],
    kind: &'a str,
    metadata: Value,
}

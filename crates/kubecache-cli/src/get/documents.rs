//! `get` in the formats that treat the objects of all kinds as one list.

use std::io::{IsTerminal, Write};

use kubecache::{Object, Store, diagnostics::printable};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Found, ObjectFormat, sheet::CellSource, sort, yaml};
use crate::{Failure, args::GetArgs, output, session::Session};

/// Returns all the objects in printing order. For a metadata-only entry, it fetches the full objects if the
/// format needs them.
pub(super) async fn objects(
    mut kinds: Vec<Found>,
    args: &GetArgs,
    session: Option<&Session<'_>>,
) -> Result<Vec<Object>, Failure> {
    for found in &mut kinds {
        if found.store.collection().is_metadata_only() && !matches!(args.output, ObjectFormat::Name) {
            let bodies = with_bodies(&found.store, &found.objects).await?;
            // Under `--watch`, a deleted object can no longer be fetched, so print its metadata instead.
            if !(args.watch && bodies.is_empty()) {
                found.objects = bodies;
            }
        }
    }
    let all = || kinds.iter().flat_map(|found| &found.objects);
    let Some(key) = &args.sort_by else { return Ok(all().cloned().collect()) };
    if let Some(cells) = sort::cells_at_path(all(), key)? {
        return Ok(sort::by_cells(all().cloned().collect(), cells));
    }
    let (mut objects, mut cells) = (Vec::new(), Vec::new());
    for found in kinds.iter().filter(|found| !found.objects.is_empty()) {
        let sheet = CellSource::of(found, session).await.sheet(found, session).await?;
        cells.extend(sort::column(&sheet, key)?);
        objects.extend(sheet.lines.iter().map(|line| line.object().clone()));
    }
    Ok(sort::by_cells(objects, cells))
}

async fn with_bodies(store: &Store, objects: &[Object]) -> Result<Vec<Object>, Failure> {
    let fetched = store.fetch_all(objects.iter().map(Object::key)).await;
    fetched
        .into_iter()
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()
        .map_err(|error| Failure::not_ready([error]))
}

/// The kind as `-o name` prints it, such as `pod` or `deployment.apps`.
pub(super) fn qualified_kind(object: &Object) -> String {
    let resource = object.collection().resource();
    format!("{}.{}", resource.kind().to_lowercase(), resource.group()).trim_end_matches('.').into()
}

pub(super) fn print(
    out: &mut impl Write,
    format: &ObjectFormat,
    objects: &[Object],
    is_one_object: bool,
) -> Result<(), Failure> {
    if matches!(format, ObjectFormat::Json | ObjectFormat::Yaml) {
        // Check first that every object decodes, so that an error cannot leave half a document. Buffering the
        // output instead would take ten times the store's memory.
        objects.iter().try_for_each(|object| object.held_json().map(drop)).map_err(Failure::general)?;
    }
    let only = objects.first().filter(|_| is_one_object);
    let list =
        List { api_version: "v1", items: objects, kind: "List", metadata: json!({"resourceVersion": ""}) };
    match (format, only) {
        (ObjectFormat::Json, Some(only)) => output::kubectl_json(out, only)?,
        (ObjectFormat::Json, None) => output::kubectl_json(out, &list)?,
        (ObjectFormat::Yaml, Some(only)) => yaml::object(out, only)?,
        (ObjectFormat::Yaml, None) => yaml::list(out, objects)?,
        (ObjectFormat::JsonPath(template), _) => {
            let root = only.map_or_else(|| serde_json::to_value(&list), serde_json::to_value);
            let text = template.render(&root.map_err(Failure::general)?).map_err(Failure::general)?;
            // Escape control characters only for a terminal. Scripts use jsonpath to extract files from
            // ConfigMaps, and need the exact bytes.
            let text = if std::io::stdout().is_terminal() { printable_lines(&text) } else { text };
            out.write_all(text.as_bytes())?;
        }
        _ => {
            for object in objects {
                writeln!(out, "{}", printable(&format!("{}/{}", qualified_kind(object), object.name())))?;
            }
        }
    }
    Ok(())
}

fn printable_lines(text: &str) -> String {
    let of_line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(of_line).collect::<Vec<_>>().join("\n")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    items: &'a [Object],
    kind: &'a str,
    metadata: Value,
}

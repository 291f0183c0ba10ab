use std::{collections::BTreeMap, io::Write, ops::Bound, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use kubecache_codec::{Encoding, server};
use kubecache_diagnostics::Cause;
use kubecache_lister::Response;
use serde_json::json;

use super::{
    Served,
    encode::{self, Form},
    request::Selection,
    storage::{Key, Stored, Table},
};

const CHUNK: usize = 64 << 10;
const GZIP_ABOVE: usize = 128 << 10;

/// A continue token. It holds the list's resourceVersion, the last key that was sent, and the number of
/// remaining objects if they were counted.
type Token = (u64, Key, Option<u64>);

pub(super) struct Page {
    objects: Vec<Arc<Stored>>,
    version: u64,
    next: Option<Token>,
}

pub(super) fn page(table: &Table, current_version: u64, request: &Served) -> Result<Page, Cause> {
    let selection = Selection::of(request)?;
    let token = request.parameter("continue").map(|text| {
        let token =
            URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Token>(&json).ok());
        token.ok_or_else(|| Cause::from_status(400, "continue key is not valid"))
    });
    let start = (selection.namespace.clone().unwrap_or_default(), String::new());
    let (version, after, known_remaining) = token.transpose()?.unwrap_or((current_version, start, None));
    if request.number("resourceVersion")?.max(Some(version)) > Some(current_version) {
        return Err(Cause::from_status(504, "Too large resource version"));
    }
    let limit = request.number("limit")?.map_or(usize::MAX, |limit| limit as usize);
    let mut snapshot = snapshot(table, version, &after)?
        .take_while(|stored| selection.namespace.as_ref().is_none_or(|namespace| *namespace == stored.key.0))
        .filter(|stored| selection.matches(stored))
        .peekable();
    let objects: Vec<_> = snapshot.by_ref().take(limit).cloned().collect();
    let next = objects.last().filter(|_| snapshot.peek().is_some()).map(|last| {
        let remaining = || {
            known_remaining
                .map_or_else(|| snapshot.count() as u64, |before| before.saturating_sub(objects.len() as u64))
        };
        (version, last.key.clone(), (!selection.has_selectors()).then(remaining))
    });
    Ok(Page { objects, version, next })
}

/// The objects after a key, as they were at `version`.
fn snapshot<'t>(
    table: &'t Table,
    version: u64,
    after: &Key,
) -> Result<impl Iterator<Item = &'t Arc<Stored>> + use<'t>, Cause> {
    let mut as_they_were = BTreeMap::new();
    for revision in table.since(version)?.filter(|revision| revision.object.key > *after) {
        as_they_were.entry(&revision.object.key).or_insert(revision.previous.as_ref());
    }
    let mut changed = as_they_were.values().copied().flatten().collect::<Vec<_>>().into_iter().peekable();
    let current = table.objects.range((Bound::Excluded(after), Bound::Unbounded));
    let mut unchanged =
        current.filter(move |(key, _)| !as_they_were.contains_key(key)).map(|(_, stored)| stored).peekable();
    Ok(std::iter::from_fn(move || {
        let next_unchanged = unchanged.peek();
        changed
            .next_if(|old| next_unchanged.is_none_or(|next| old.key < next.key))
            .or_else(|| unchanged.next())
    }))
}

impl Page {
    pub(super) fn respond(self, form: &Form, gzip: bool) -> Response {
        let items: Vec<_> = self.objects.iter().map(|stored| form.object(stored, true)).collect();
        let size: usize = items.iter().map(Bytes::len).sum();
        let chunks = self.chunks(form, items);
        if gzip && size > GZIP_ABOVE {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            let compressed = chunks
                .collect::<Vec<_>>()
                .iter()
                .try_for_each(|chunk| encoder.write_all(chunk))
                .and_then(|()| encoder.finish());
            return encode::whole(200, form.encoding.media_type(), compressed.unwrap_or_default())
                .with_gzip();
        }
        Response::new(200, form.encoding.media_type(), futures::stream::iter(chunks.map(Ok)))
    }

    fn chunks(&self, form: &Form, items: Vec<Bytes>) -> impl Iterator<Item = Bytes> + use<> {
        let is_protobuf = form.encoding == Encoding::Protobuf;
        let prefix = move |position, item: &Bytes| match (is_protobuf, position) {
            (true, _) => server::list_item_prefix(item.len()),
            (false, 0) => Vec::new(),
            (false, _) => b",".to_vec(),
        };
        let (start, end) = self.around(
            form,
            items.iter().enumerate().map(|(position, item)| prefix(position, item).len() + item.len()).sum(),
        );
        let parts = items
            .into_iter()
            .enumerate()
            .flat_map(move |(position, item)| [prefix(position, &item).into(), item]);
        let mut parts = std::iter::once(start).chain(parts).chain([end]);
        std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK
                && let Some(part) = parts.next()
            {
                chunk.extend_from_slice(&part);
            }
            (!chunk.is_empty()).then(|| chunk.into())
        })
    }

    /// Returns the bytes that come before the items of the list, and those that come after.
    fn around(&self, form: &Form, items_length: usize) -> (Bytes, Bytes) {
        let (api_version, kind) = form.type_names();
        let (kind, version) = (format!("{kind}List"), self.version.to_string());
        let token = self.next.as_ref().map(|token| URL_SAFE_NO_PAD.encode(json!(token).to_string()));
        let remaining = self.next.as_ref().and_then(|token| token.2);
        if form.encoding == Encoding::Protobuf {
            let next = token.as_deref().map(|token| (token, remaining));
            return (
                server::list_start(api_version, &kind, &version, next, items_length).into(),
                Bytes::new(),
            );
        }
        let mut metadata = json!({"resourceVersion": version});
        // On the last page, only lists of custom resources still have an empty `continue` field.
        if token.is_some() || !form.is_built_in() {
            metadata["continue"] = token.unwrap_or_default().into();
        }
        if let Some(remaining) = remaining {
            metadata["remainingItemCount"] = remaining.into();
        }
        let (api_version, rest) =
            (json!(api_version), format!(r#""kind":{},"metadata":{metadata}"#, json!(kind)));
        // Custom resources are written with their keys sorted, which puts the items first.
        match form.is_built_in() {
            true => (format!(r#"{{"apiVersion":{api_version},{rest},"items":["#).into(), "]}\n".into()),
            false => {
                (format!(r#"{{"apiVersion":{api_version},"items":["#).into(), format!("],{rest}}}\n").into())
            }
        }
    }
}

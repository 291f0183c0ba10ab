use std::borrow::Cow;

use smallvec::SmallVec;

use super::{
    time,
    wire::{self, Fields, Payload, text},
};
use crate::{
    Header, Owner, Trim, WireError,
    header::{INITIAL_EVENTS_END, LAST_APPLIED, push_within_limit},
};

const METADATA: u32 = 1;
const ANNOTATIONS: u32 = 12;
const MANAGED_FIELDS: u32 = 17;
/// The initial capacity for labels. Few objects have more, so the list rarely has to grow.
const USUAL_LABELS: usize = 16;

/// Splits an object into its metadata, which is the first field, and everything after it.
fn split(object: &[u8]) -> Result<(&[u8], &[u8]), WireError> {
    let mut fields = Fields::new(object);
    match fields.next().transpose()? {
        Some((METADATA, Payload::Bytes(metadata))) => Ok((metadata, fields.rest())),
        _ => Err(WireError::Malformed("an object has no metadata")),
    }
}

pub(crate) fn scan(object: &[u8]) -> Result<Header<'_>, WireError> {
    let mut header = Header::default();
    for field in Fields::new(split(object)?.0) {
        match field? {
            (1, Payload::Bytes(name)) => header.name = text(name),
            (3, Payload::Bytes(namespace)) => header.namespace = text(namespace),
            (5, Payload::Bytes(uid)) => header.uid = text(uid),
            (6, Payload::Bytes(version)) => header.resource_version = text(version),
            (7, Payload::Varint(generation)) => header.generation = generation as i64,
            (8, Payload::Bytes(created)) => header.created = time::seconds(created)?,
            (9, Payload::Bytes(deleted)) => header.deleted = time::seconds(deleted)?,
            (11, Payload::Bytes(label)) => {
                let (key, value) = wire::map_entry(label)?;
                header.labels.reserve(if header.labels.is_empty() { USUAL_LABELS } else { 0 });
                push_within_limit(&mut header.labels, (text(key), text(value)))?;
            }
            (ANNOTATIONS, Payload::Bytes(annotation)) if has_key(annotation, INITIAL_EVENTS_END)? => {
                header.ends_initial_events = wire::bytes_field(annotation, 2)? == b"true";
            }
            (13, Payload::Bytes(reference)) => push_within_limit(&mut header.owners, owner(reference)?)?,
            _ => {}
        }
    }
    Ok(header)
}

fn has_key(map_entry: &[u8], key: &str) -> Result<bool, WireError> {
    Ok(wire::bytes_field(map_entry, 1)? == key.as_bytes())
}

fn owner(reference: &[u8]) -> Result<Owner<'_>, WireError> {
    let mut owner = Owner::default();
    for field in Fields::new(reference) {
        match field? {
            (1, Payload::Bytes(kind)) => owner.kind = text(kind),
            (3, Payload::Bytes(name)) => owner.name = text(name),
            (4, Payload::Bytes(uid)) => owner.uid = text(uid),
            (5, Payload::Bytes(api_version)) => owner.api_version = text(api_version),
            (6, Payload::Varint(controller)) => owner.controller = controller != 0,
            _ => {}
        }
    }
    Ok(owner)
}

pub(crate) fn trim(object: &[u8], trim: Trim) -> Result<Cow<'_, [u8]>, WireError> {
    let (metadata, tail) = split(object)?;
    // Dropped fields are mostly adjacent, so the kept fields form a few long runs, each copied in one piece.
    let (mut kept, mut run_start) = (SmallVec::<[&[u8]; 4]>::new(), 0);
    let mut fields = Fields::new(metadata);
    loop {
        let start = metadata.len() - fields.rest().len();
        let keep = match fields.next().transpose()? {
            None => break,
            Some((MANAGED_FIELDS, _)) => trim.keep_managed_fields,
            Some((ANNOTATIONS, Payload::Bytes(entry))) => {
                trim.keep_last_applied || !has_key(entry, LAST_APPLIED)?
            }
            Some(_) => true,
        };
        if !keep {
            kept.extend(Some(&metadata[run_start..start]).filter(|run| !run.is_empty()));
            run_start = metadata.len() - fields.rest().len();
        }
    }
    if run_start == 0 {
        return Ok(object.into());
    }
    kept.push(&metadata[run_start..]);
    let length = kept.iter().map(|run| run.len()).sum();
    let mut trimmed = Vec::with_capacity(8 + length + tail.len());
    wire::put_prefix(&mut trimmed, METADATA, length);
    for run in kept {
        trimmed.extend_from_slice(run);
    }
    trimmed.extend_from_slice(tail);
    Ok(trimmed.into())
}

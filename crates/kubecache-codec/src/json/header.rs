use std::{borrow::Cow, ops::Range};

use super::scan::{BAD_JSON, Member, Members, string};
use crate::{
    Header, Owner, Trim, WireError,
    header::{INITIAL_EVENTS_END, LAST_APPLIED, push_within_limit},
};

/// Where `metadata` is in the object's bytes and which members it has, so that `trim` need not scan again.
#[derive(Default)]
pub(crate) struct Layout<'a> {
    /// The range of `metadata`'s value, including its opening brace but not its closing one.
    span: Range<usize>,
    members: Vec<Member<'a>>,
    has_last_applied: bool,
}

pub(crate) fn scan(object: &[u8]) -> Result<(Header<'_>, Layout<'_>), WireError> {
    let mut top = Members::of_object(object)?;
    while top.next_key()?.ok_or(WireError::Malformed("an object has no metadata"))? != "metadata" {
        top.skip_value()?;
    }
    let (mut header, mut layout) = (Header::default(), Layout::default());
    let mut metadata = Members::of_object(top.rest())?;
    while let Some(member) = metadata.next_member()? {
        let value = member.value;
        match &*member.key {
            "name" => header.name = string(value)?,
            "namespace" => header.namespace = string(value)?,
            "uid" => header.uid = string(value)?,
            "resourceVersion" => header.resource_version = string(value)?,
            "generation" => {
                header.generation =
                    serde_json::from_slice::<Option<i64>>(value).map_err(|_| BAD_JSON)?.unwrap_or(0);
            }
            "creationTimestamp" => header.created = seconds(value)?,
            "deletionTimestamp" => header.deleted = seconds(value)?,
            "labels" => {
                let mut labels = Members::of_object(value)?;
                while let Some(label) = labels.next_member()? {
                    push_within_limit(&mut header.labels, (label.key, string(label.value)?))?;
                }
            }
            "annotations" => {
                let mut annotations = Members::of_object(value)?;
                while let Some(annotation) = annotations.next_member()? {
                    layout.has_last_applied |= annotation.key == LAST_APPLIED;
                    header.ends_initial_events |=
                        annotation.key == INITIAL_EVENTS_END && annotation.value == b"\"true\"";
                }
            }
            "ownerReferences" => {
                let mut owners = Members::of_array(value)?;
                while let Some(reference) = owners.next_member()? {
                    push_within_limit(&mut header.owners, owner(reference.value)?)?;
                }
            }
            _ => {}
        }
        push_within_limit(&mut layout.members, member)?;
    }
    layout.span = object.len() - top.rest().len()..object.len() - metadata.rest().len();
    Ok((header, layout))
}

/// Parses a timestamp into Unix seconds. An invalid one counts as absent here, so that it does not fail the
/// whole list. The error appears only if that object is decoded into a type that parses the timestamp.
fn seconds(value: &[u8]) -> Result<Option<i64>, WireError> {
    Ok(string(value)?.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_second))
}

fn owner(reference: &[u8]) -> Result<Owner<'_>, WireError> {
    let mut owner = Owner::default();
    let mut members = Members::of_object(reference)?;
    while let Some(Member { key, value, .. }) = members.next_member()? {
        match &*key {
            "apiVersion" => owner.api_version = string(value)?,
            "kind" => owner.kind = string(value)?,
            "name" => owner.name = string(value)?,
            "uid" => owner.uid = string(value)?,
            "controller" => owner.controller = value == b"true",
            _ => {}
        }
    }
    Ok(owner)
}

pub(crate) fn trim<'a>(
    object: &'a [u8],
    layout: &Layout<'a>,
    trim: Trim,
) -> Result<Cow<'a, [u8]>, WireError> {
    let is_dropped = |member: &Member<'_>| !trim.keep_managed_fields && member.key == "managedFields";
    let drops_last_applied = layout.has_last_applied && !trim.keep_last_applied;
    if !drops_last_applied && !layout.members.iter().any(is_dropped) {
        return Ok(object.into());
    }
    let mut trimmed = Vec::with_capacity(object.len());
    trimmed.extend_from_slice(&object[..=layout.span.start]);
    for member in layout.members.iter().filter(|member| !is_dropped(member)) {
        if !(drops_last_applied && member.key == "annotations") {
            append_member(&mut trimmed, member.text);
            continue;
        }
        let mut kept = br#""annotations":{"#.to_vec();
        let mut annotations = Members::of_object(member.value)?;
        while let Some(annotation) = annotations.next_member()? {
            if annotation.key != LAST_APPLIED {
                append_member(&mut kept, annotation.text);
            }
        }
        // If no annotation is left, omit the map, as the server does in JSON and in protobuf.
        if !kept.ends_with(b"{") {
            kept.push(b'}');
            append_member(&mut trimmed, &kept);
        }
    }
    trimmed.extend_from_slice(&object[layout.span.end..]);
    Ok(trimmed.into())
}

fn append_member(open_object: &mut Vec<u8>, member: &[u8]) {
    if !open_object.ends_with(b"{") {
        open_object.push(b',');
    }
    open_object.extend_from_slice(member);
}

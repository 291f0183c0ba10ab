//! Writes objects as the API server does.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{
    schema::{Field, Message, Shape, Type},
    time::EPOCH,
    wire::{MAGIC, VARINT, put_prefix, put_varint},
};
use crate::{Encoding, Mismatch, ObjectType, RawObject, decode::WithType};

/// The bytes with which every protobuf body starts.
#[doc(hidden)]
pub const PROTOBUF_MAGIC: &[u8] = MAGIC;

/// Encodes an object as protobuf, without an [`envelope`]. Fields that the table does not know are dropped,
/// as the API server drops unknown fields.
///
/// # Errors
/// If the type has no protobuf form, or a field has the wrong JSON type.
pub fn object(object_type: &ObjectType, object: &Value) -> Result<Vec<u8>, Mismatch> {
    let no_protobuf = || Mismatch { path: String::new(), detail: "this kind has no protobuf form".into() };
    message(object_type.message.ok_or_else(no_protobuf)?, object)
}

/// Returns a length-delimited field of any message, or an empty slice if it is absent. Returns `None` if the
/// message is damaged.
#[doc(hidden)]
pub fn field(message: &[u8], number: u32) -> Option<&[u8]> {
    super::wire::bytes_field(message, number).ok()
}

/// Appends an object to `out` as JSON, without first building it as a value. If `with_type` is set,
/// `apiVersion` and `kind` are added where they are missing.
///
/// # Errors
/// If the object is damaged.
#[doc(hidden)]
pub fn write_json(
    object_type: &ObjectType,
    raw: RawObject<'_>,
    with_type: bool,
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    let (api_version, kind) = (&*object_type.api_version, &*object_type.kind);
    if raw.encoding() == Encoding::Protobuf {
        let (root, mut json) =
            (super::de::Node::Message(object_type.message()?, raw.bytes()), serde_json::Serializer::new(out));
        return match with_type {
            true => serde_transcode::transcode(WithType::new(root, api_version, kind), &mut json),
            false => serde_transcode::transcode(root, &mut json),
        };
    }
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed {
        api_version: Option<serde::de::IgnoredAny>,
        kind: Option<serde::de::IgnoredAny>,
    }
    // Copy the text instead of re-encoding it, so that numbers stay as they were written. The commas added
    // below are safe, because every object has at least one member, `metadata`.
    let members =
        raw.bytes().trim_ascii().strip_prefix(b"{").ok_or(crate::WireError::Malformed("it is no object"))?;
    out.push(b'{');
    if with_type {
        let held: Typed = serde_json::from_slice(raw.bytes())?;
        for (name, value, is_held) in
            [("apiVersion", api_version, held.api_version.is_some()), ("kind", kind, held.kind.is_some())]
        {
            if !is_held {
                out.extend(format!(r#""{name}":{},"#, Value::from(value)).into_bytes());
            }
        }
    }
    // A line break ends a watch event, so the object must not contain one. In JSON a raw line break can only
    // be white space, so a space can replace it.
    out.extend(members.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
    Ok(())
}

/// Wraps one message in the envelope that a protobuf response body has: the magic bytes and a
/// `runtime.Unknown`.
pub fn envelope(api_version: &str, kind: &str, message: &[u8]) -> Vec<u8> {
    [&envelope_start(api_version, kind, message.len()), message].concat()
}

/// Encodes the start of a list response. The items must follow, and must take `items_length` bytes in total,
/// including their prefixes. If there is another page, `next` holds the continue token and the number of
/// remaining items.
pub fn list_start(
    api_version: &str,
    kind: &str,
    version: &str,
    next: Option<(&str, Option<u64>)>,
    items_length: usize,
) -> Vec<u8> {
    let mut metadata = wrapped(2, version.as_bytes());
    if let Some((token, remaining)) = next {
        metadata.extend(wrapped(3, token.as_bytes()));
        remaining.into_iter().for_each(|count| put_number(&mut metadata, 4, count));
    }
    let metadata = wrapped(1, &metadata);
    [envelope_start(api_version, kind, metadata.len() + items_length), metadata].concat()
}

/// Returns the prefix that must precede an object of `length` bytes in a list.
pub fn list_item_prefix(length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    put_prefix(&mut prefix, 2, length);
    prefix
}

/// Encodes one watch event, whose object is already in its [`envelope`].
pub fn watch_frame(event_type: &str, envelope: &[u8]) -> Vec<u8> {
    let event = [wrapped(1, event_type.as_bytes()), wrapped(2, &wrapped(1, envelope))].concat();
    [&(event.len() as u32).to_be_bytes(), event.as_slice()].concat()
}

/// A failure `Status` in its envelope.
pub fn status(code: u16, reason: &str, message: &str) -> Vec<u8> {
    let mut status =
        [wrapped(2, b"Failure"), wrapped(3, message.as_bytes()), wrapped(4, reason.as_bytes())].concat();
    put_number(&mut status, 6, code.into());
    envelope("v1", "Status", &status)
}

fn envelope_start(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let type_meta = [wrapped(1, api_version.as_bytes()), wrapped(2, kind.as_bytes())].concat();
    let mut start = [MAGIC, &wrapped(1, &type_meta)].concat();
    put_prefix(&mut start, 2, length);
    start
}

fn wrapped(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len() + 8);
    put_bytes(&mut out, number, bytes);
    out
}

fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_prefix(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_number(out: &mut Vec<u8>, number: u32, value: u64) {
    put_varint(out, u64::from(number) << 3 | VARINT);
    put_varint(out, value);
}

fn wrong_type() -> Mismatch {
    Mismatch { path: String::new(), detail: "the value has the wrong type".into() }
}

fn message(message: &Message, object: &Value) -> Result<Vec<u8>, Mismatch> {
    if !object.is_object() && !object.is_null() {
        return Err(wrong_type());
    }
    let mut out = Vec::new();
    for field in &message.fields {
        put_field(&mut out, field, object).map_err(|mut error| {
            if field.shape != Shape::Inline {
                error.path = [field.name, &error.path].join(".").trim_end_matches('.').into();
            }
            error
        })?;
    }
    Ok(out)
}

fn put_field(out: &mut Vec<u8>, field: &Field, parent: &Value) -> Result<(), Mismatch> {
    let Field { number, value_type, .. } = *field;
    match (field.shape, &parent[field.name]) {
        (Shape::Inline, _) => put_value(out, number, value_type, parent),
        (Shape::Pointer | Shape::List | Shape::Map, Value::Null) => Ok(()),
        (Shape::Plain, Value::Null) if value_type == Type::Bytes => Ok(()),
        (Shape::Plain | Shape::Pointer, value) => put_value(out, number, value_type, value),
        (Shape::List, Value::Array(items)) => {
            items.iter().try_for_each(|item| put_value(out, number, value_type, item))
        }
        (Shape::Map, Value::Object(entries)) => entries.iter().try_for_each(|(key, value)| {
            let mut entry = wrapped(1, key.as_bytes());
            put_value(&mut entry, 2, value_type, value)?;
            put_bytes(out, number, &entry);
            Ok(())
        }),
        _ => Err(wrong_type()),
    }
}

/// Writes one value. Null is written as the type's zero value.
fn put_value(out: &mut Vec<u8>, number: u32, value_type: Type, value: &Value) -> Result<(), Mismatch> {
    let integer = match (value_type, value) {
        (Type::Bool | Type::Int32 | Type::Int64, Value::Null) => 0,
        (Type::Bool, &Value::Bool(value)) => value.into(),
        (Type::Int32 | Type::Int64, _) => value.as_i64().ok_or_else(wrong_type)?,
        (Type::String, Value::String(text)) => {
            put_bytes(out, number, text.as_bytes());
            return Ok(());
        }
        _ => {
            put_bytes(out, number, &payload(value_type, value)?);
            return Ok(());
        }
    };
    put_number(out, number, integer as u64);
    Ok(())
}

fn payload(value_type: Type, value: &Value) -> Result<Vec<u8>, Mismatch> {
    let mut out = Vec::new();
    match (value_type, value) {
        (Type::Message(id) | Type::Typed(id), _) => return message(id.get(), value),
        (Type::Quantity, Value::Null) => put_bytes(&mut out, 1, b"0"),
        (_, Value::Null) => {}
        (Type::Bytes, Value::String(text)) => return STANDARD.decode(text).map_err(|_| wrong_type()),
        (Type::Quantity, Value::String(text)) => put_bytes(&mut out, 1, text.as_bytes()),
        (Type::Quantity, Value::Number(_)) | (Type::Json, _) => {
            put_bytes(&mut out, 1, value.to_string().as_bytes())
        }
        (Type::IntOrString, Value::Number(_) | Value::String(_)) => {
            put_number(&mut out, 1, value.is_string().into());
            put_number(&mut out, 2, value.as_i64().unwrap_or(0) as u64);
            put_bytes(&mut out, 3, value.as_str().unwrap_or("").as_bytes());
        }
        (Type::Time | Type::MicroTime, Value::String(text)) => {
            let utc = text
                .strip_suffix('Z')
                .and_then(|civil| civil.parse::<jiff::civil::DateTime>().ok())
                .ok_or_else(wrong_type)?;
            let nanos = utc.subsec_nanosecond();
            let seconds =
                (utc.duration_since(EPOCH) - jiff::SignedDuration::from_nanos(nanos.into())).as_secs();
            put_number(&mut out, 1, seconds as u64);
            put_number(&mut out, 2, if value_type == Type::Time { 0 } else { nanos as u64 });
        }
        (Type::Strings, Value::Array(items)) => {
            items.iter().try_for_each(|item| put_value(&mut out, 1, Type::String, item))?;
        }
        _ => return Err(wrong_type()),
    }
    Ok(out)
}

//! A serde deserializer that presents protobuf exactly as if the server had sent the object as JSON.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Error, Result};
use smallvec::SmallVec;

use super::{
    schema::{Field, Message, Shape, Type},
    time,
    wire::{self, BAD_PROTOBUF, Fields, Payload},
};
use crate::{WireError, decode::AsEnum};

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        de::Error::custom(error)
    }
}

/// A value that has been found but not yet read, so that skipping it costs nothing.
#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    Null,
    Name(&'static str),
    Value(Type, Payload<'a>),
    Message(&'static Message, &'a [u8]),
    /// The consecutive fields, tags included, that have the same number and so make up one list.
    List(Type, &'a [u8]),
    Map(Type, &'a [u8]),
}

/// A [`Node`] converted to a JSON type. The conversion is not generic, so it is compiled once instead of once
/// per visitor.
enum Read<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(Cow<'a, str>),
    Json(&'a [u8]),
    Message(&'static Message, &'a [u8]),
    Typed(&'static Message, &'a [u8]),
    List(Run<'a>),
    Map(Run<'a>),
}

impl<'a> Node<'a> {
    fn read(self) -> Result<Read<'a>> {
        Ok(match self {
            Self::Null => Read::Null,
            Self::Name(name) => Read::Text(name.into()),
            Self::Message(message, bytes) => Read::Message(message, bytes),
            Self::List(value_type, run) => Read::List(Run::new(value_type, run)),
            Self::Map(value_type, run) => Read::Map(Run::new(value_type, run)),
            Self::Value(Type::Bool, Payload::Varint(value)) => Read::Bool(value != 0),
            Self::Value(Type::Int32, Payload::Varint(value)) => Read::Integer((value as i32).into()),
            Self::Value(Type::Int64, Payload::Varint(value)) => Read::Integer(value as i64),
            Self::Value(value_type, Payload::Bytes(bytes)) => match value_type {
                Type::String => Read::Text(wire::text(bytes)),
                Type::Message(id) => Read::Message(id.get(), bytes),
                Type::Typed(id) => Read::Typed(id.get(), bytes),
                _ if self.is_null() => Read::Null,
                Type::Bytes => Read::Text(STANDARD.encode(bytes).into()),
                Type::Time | Type::MicroTime => {
                    Read::Text(time::format(bytes, value_type == Type::MicroTime)?.into())
                }
                Type::Quantity => Read::Text(wire::text(wire::bytes_field(bytes, 1)?)),
                Type::IntOrString if wire::varint_field(bytes, 1)? == 0 => {
                    Read::Integer((wire::varint_field(bytes, 2)? as i32).into())
                }
                Type::IntOrString => Read::Text(wire::text(wire::bytes_field(bytes, 3)?)),
                Type::Json => Read::Json(wire::bytes_field(bytes, 1)?),
                Type::Strings => Read::List(Run::new(Type::String, bytes)),
                Type::Bool | Type::Int32 | Type::Int64 => return Err(BAD_PROTOBUF.into()),
            },
            Self::Value(..) => return Err(BAD_PROTOBUF.into()),
        })
    }

    fn is_null(self) -> bool {
        match self {
            Self::Null => true,
            Self::Value(Type::Time | Type::MicroTime, Payload::Bytes(time)) => time.is_empty(),
            Self::Value(Type::Json, Payload::Bytes(json)) => {
                matches!(wire::bytes_field(json, 1), Ok(b"" | b"null"))
            }
            _ => false,
        }
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.read()? {
            Read::Null => visitor.visit_unit(),
            Read::Bool(value) => visitor.visit_bool(value),
            Read::Integer(value) => match u64::try_from(value) {
                Ok(unsigned) => visitor.visit_u64(unsigned),
                Err(_) => visitor.visit_i64(value),
            },
            Read::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
            Read::Text(Cow::Owned(text)) => visitor.visit_string(text),
            Read::Json(json) => serde_json::Deserializer::from_slice(json).deserialize_any(visitor),
            Read::Message(message, bytes) => visitor.visit_map(Entries::of_message(message, bytes)),
            Read::Typed(message, bytes) => visitor.visit_map(Entries::of_typed(message, bytes)),
            Read::List(run) => visitor.visit_seq(run),
            Read::Map(run) => visitor.visit_map(Entries::of_map(run)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_any(AsEnum(visitor))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    /// A fast path, because most values are strings.
    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Value(Type::String, Payload::Bytes(bytes)) => {
                Text(wire::text(bytes)).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier
    }
}

/// The elements of a list, or the entries of a map.
struct Run<'a> {
    value_type: Type,
    fields: Fields<'a>,
}

impl<'a> Run<'a> {
    fn new(value_type: Type, bytes: &'a [u8]) -> Self {
        Self { value_type, fields: Fields::new(bytes) }
    }

    fn next_entry(&mut self) -> Result<Option<(&'a [u8], Node<'a>)>> {
        let entry = match self.fields.next().transpose()? {
            Some((_, Payload::Bytes(entry))) => entry,
            Some(_) => return Err(BAD_PROTOBUF.into()),
            None => return Ok(None),
        };
        let (key, value) = wire::map_entry(entry)?;
        Ok(Some((key, Node::Value(self.value_type, Payload::Bytes(value)))))
    }
}

impl<'de> SeqAccess<'de> for Run<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((_, payload)) = self.fields.next().transpose()? else { return Ok(None) };
        seed.deserialize(Node::Value(self.value_type, payload)).map(Some)
    }

    /// Counting is cheap, and an exact capacity saves a lot of memory: without it, a `Vec` of one container
    /// would have room for four.
    fn size_hint(&self) -> Option<usize> {
        Some(self.fields.count())
    }
}

/// One message being walked.
struct Cursor<'a> {
    message: &'static Message,
    fields: Fields<'a>,
    /// The table's fields that the walk has not reached yet, used to emit `null` for absent ones. Empty if no
    /// field of this message is `null` when absent.
    unseen: &'static [Field],
}

impl<'a> Cursor<'a> {
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self {
            message,
            fields: Fields::new(bytes),
            unseen: if message.has_nulls { &message.fields } else { &[] },
        }
    }

    /// Returns the next field that would appear in the JSON form.
    #[inline(always)]
    fn next(&mut self) -> Result<Option<(&'static Field, Node<'a>)>> {
        loop {
            let mut ahead = self.fields;
            let next = ahead.next().transpose()?;
            let next_number = next.map_or(u32::MAX, |(number, _)| number);
            while let Some((field, unseen)) =
                self.unseen.split_first().filter(|(field, _)| field.number <= next_number)
            {
                self.unseen = unseen;
                if field.number < next_number && field.is_null_when_absent() {
                    return Ok(Some((field, Node::Null)));
                }
            }
            let Some((number, payload)) = next else { return Ok(None) };
            let field = self
                .message
                .field(number)
                .ok_or(WireError::UnknownField { message: self.message.name, number })?;
            let from_here = std::mem::replace(&mut self.fields, ahead).rest();
            let node = match field.shape {
                Shape::List => Node::List(field.value_type, self.finish_run(number, from_here)),
                Shape::Map => Node::Map(field.value_type, self.finish_run(number, from_here)),
                Shape::Plain if is_omitted(field, payload) => continue,
                _ => Node::Value(field.value_type, payload),
            };
            return Ok(Some((field, node)));
        }
    }

    fn finish_run(&mut self, number: u32, from_start: &'a [u8]) -> &'a [u8] {
        let mut ahead = self.fields;
        while matches!(ahead.next(), Some(Ok((next, _))) if next == number) {
            self.fields = ahead;
        }
        &from_start[..from_start.len() - self.fields.rest().len()]
    }
}

/// Whether the JSON form would omit this field. Protobuf writes every field that is not a pointer, while JSON
/// omits an empty one that is tagged `omitempty` or `omitzero`. `omitempty` never omits a struct.
fn is_omitted(field: &Field, payload: Payload<'_>) -> bool {
    match (field.value_type, payload) {
        (_, Payload::Varint(0)) | (Type::String | Type::Bytes | Type::Strings, Payload::Bytes([])) => {
            field.omit_empty
        }
        (Type::Time, Payload::Bytes([])) => field.omit_zero,
        _ => false,
    }
}

/// The members of a JSON object. Messages and maps both use this type, so that each visitor is compiled once
/// instead of twice.
struct Entries<'a> {
    /// The keys that are not on the wire (`apiVersion` and `kind`) and have yet to be emitted. Their values
    /// are in `type_names`.
    added: &'static [&'static str],
    type_names: (&'static str, &'static str),
    /// A stack: the message itself, followed by the inline structs that the walk is inside.
    cursors: SmallVec<[Cursor<'a>; 2]>,
    map: Option<Run<'a>>,
    value: Node<'a>,
}

impl<'a> Entries<'a> {
    fn empty() -> Self {
        Self { added: &[], type_names: ("", ""), cursors: SmallVec::new(), map: None, value: Node::Null }
    }

    fn of_message(message: &'static Message, bytes: &'a [u8]) -> Self {
        let mut entries = Self::empty();
        entries.cursors.push(Cursor::new(message, bytes));
        entries
    }

    fn of_typed(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self {
            added: &["apiVersion", "kind"],
            type_names: message.api_version_and_kind(),
            ..Self::of_message(message, bytes)
        }
    }

    fn of_map(run: Run<'a>) -> Self {
        Self { map: Some(run), ..Self::empty() }
    }

    /// Returns the next key, and stores its value in `self.value`.
    fn advance(&mut self) -> Result<Option<Cow<'a, str>>> {
        if let Some(map) = &mut self.map {
            let Some((key, value)) = map.next_entry()? else { return Ok(None) };
            self.value = value;
            return Ok(Some(wire::text(key)));
        }
        if let Some((&key, later)) = self.added.split_first() {
            self.added = later;
            let (api_version, kind) = self.type_names;
            self.value = Node::Name(if key == "kind" { kind } else { api_version });
            return Ok(Some(key.into()));
        }
        while let Some(cursor) = self.cursors.last_mut() {
            match cursor.next()? {
                Some((field, Node::Value(Type::Message(id), Payload::Bytes(bytes))))
                    if field.shape == Shape::Inline =>
                {
                    self.cursors.push(Cursor::new(id.get(), bytes));
                }
                Some((field, value)) => {
                    self.value = value;
                    return Ok(Some(field.name.into()));
                }
                None => drop(self.cursors.pop()),
            }
        }
        Ok(None)
    }
}

/// A deserializer for a map key or a string, which passes it straight to the visitor.
struct Text<'a>(Cow<'a, str>);

impl<'de> Deserializer<'de> for Text<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_any(AsEnum(visitor))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.advance()?.map(|key| seed.deserialize(Text(key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.value)
    }
}

//! The protobuf table, which lists the fields of every known Kubernetes message. `cargo xtask schema`
//! generates it as text, and it is parsed on first use.

use std::sync::LazyLock;

/// The table, as it was generated.
pub const TEXT: &str = include_str!("schema.txt");

/// Sorted by name.
static MESSAGES: LazyLock<Vec<Message>> =
    LazyLock::new(|| parse(TEXT).expect("the tests parse the same table"));

pub(crate) struct Message {
    pub(crate) id: MessageId,
    pub(crate) name: &'static str,
    /// Sorted by number.
    pub(crate) fields: Box<[Field]>,
    /// Whether any field appears as `null` in JSON when it is absent.
    pub(crate) has_nulls: bool,
}

pub(crate) struct Field {
    pub(crate) number: u32,
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    pub(crate) value_type: Type,
    pub(crate) omit_empty: bool,
    pub(crate) omit_zero: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Plain,
    Pointer,
    List,
    Map,
    /// An embedded struct, whose fields appear in JSON as fields of its parent.
    Inline,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    String,
    Bool,
    Int32,
    Int64,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// A message that wraps JSON text: `RawExtension` or `FieldsV1`.
    Json,
    /// A message that wraps a list of strings, and appears in JSON as that list.
    Strings,
    Message(MessageId),
    /// A nested message whose JSON form has an `apiVersion` and a `kind`.
    Typed(MessageId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct MessageId(u16);

impl MessageId {
    #[inline]
    pub(crate) fn get(self) -> &'static Message {
        &MESSAGES[self.index()]
    }

    /// Its position among the [`messages`].
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl Message {
    #[inline]
    pub(crate) fn field(&self, number: u32) -> Option<&Field> {
        // Field numbers usually run from 1 without gaps, so try that position before searching.
        match self.fields.get((number as usize).wrapping_sub(1)) {
            Some(field) if field.number == number => Some(field),
            _ => self
                .fields
                .binary_search_by_key(&number, |field| field.number)
                .ok()
                .map(|at| &self.fields[at]),
        }
    }

    pub(crate) fn api_version_and_kind(&self) -> (&'static str, &'static str) {
        self.name.rsplit_once('.').unwrap_or_default()
    }
}

impl Field {
    /// Go writes a nil pointer, slice or map as `null`, unless the field is tagged `omitempty`.
    pub(crate) fn is_null_when_absent(&self) -> bool {
        let can_be_nil =
            matches!(self.shape, Shape::Pointer | Shape::List | Shape::Map) || self.value_type == Type::Bytes;
        can_be_nil && !self.omit_empty
    }
}

pub(crate) fn messages() -> &'static [Message] {
    &MESSAGES
}

/// The message of a top-level kind.
pub(crate) fn kind(api_version: &str, kind: &str) -> Option<&'static Message> {
    let name = format!("{api_version}.{kind}");
    let message = &MESSAGES[MESSAGES.binary_search_by(|message| message.name.cmp(&name)).ok()?];
    // The header scan relies on `metadata` being field 1.
    message.field(1).is_some_and(|field| field.name == "metadata").then_some(message)
}

fn parse(text: &'static str) -> Option<Vec<Message>> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).peekable();
    let names = lines.clone().filter(|line| !line.starts_with(' '));
    let ids: foldhash::HashMap<_, _> = names.zip((0..).map(MessageId)).collect();
    let mut messages = Vec::with_capacity(ids.len());
    while let Some(name) = lines.next() {
        let fields = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
        let fields: Box<[Field]> = fields.map(|line| parse_field(line, &ids)).collect::<Option<_>>()?;
        let has_nulls = fields.iter().any(Field::is_null_when_absent);
        messages.push(Message { id: *ids.get(name)?, name, has_nulls, fields });
    }
    Some(messages)
}

fn parse_field(line: &'static str, ids: &foldhash::HashMap<&str, MessageId>) -> Option<Field> {
    let mut words = line.split_ascii_whitespace();
    let (number, name, spelling) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
    let has = |flag| words.clone().any(|word| word == flag);
    let plain = if name == "-" { Shape::Inline } else { Shape::Plain };
    let (shape, type_name) = [("*", Shape::Pointer), ("[]", Shape::List), ("{}", Shape::Map), ("", plain)]
        .into_iter()
        .find_map(|(prefix, shape)| Some((shape, spelling.strip_prefix(prefix)?)))?;
    let value_type = match type_name {
        "string" => Type::String,
        "bool" => Type::Bool,
        "int32" => Type::Int32,
        "int64" => Type::Int64,
        "bytes" => Type::Bytes,
        "time" => Type::Time,
        "microtime" => Type::MicroTime,
        "quantity" => Type::Quantity,
        "intorstring" => Type::IntOrString,
        "json" => Type::Json,
        "strings" => Type::Strings,
        message if has("typed") => Type::Typed(*ids.get(message)?),
        message => Type::Message(*ids.get(message)?),
    };
    Some(Field { number, name, shape, value_type, omit_empty: has("omitempty"), omit_zero: has("omitzero") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_sorted_for_searching() {
        assert!(MESSAGES.is_sorted_by(|a, b| a.name < b.name));
        assert!(MESSAGES.iter().all(|message| message.fields.is_sorted_by(|a, b| a.number < b.number)));
    }

    /// Checking and decoding recurse into nested messages with no depth limit, so the table must have no
    /// cycle.
    #[test]
    fn no_message_contains_itself() {
        fn visit(message: &Message, depth: usize) {
            assert!(depth < 32, "{} nests without end", message.name);
            for field in &message.fields {
                if let Type::Message(id) | Type::Typed(id) = field.value_type {
                    visit(id.get(), depth + 1);
                }
            }
        }
        MESSAGES.iter().for_each(|message| visit(message, 0));
    }

    #[test]
    fn only_top_level_kinds_are_found() {
        assert!(kind("apps/v1", "Deployment").is_some());
        assert!(kind("v1", "PodSpec").is_none());
        assert!(kind("cert-manager.io/v1", "Certificate").is_none());
    }
}

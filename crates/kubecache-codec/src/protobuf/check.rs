//! Checks that the protobuf table describes every field of an object. This runs for every object that
//! arrives, so it uses a compact copy of the table, which stays in the CPU's cache.

use std::sync::LazyLock;

use super::{
    schema::{self, Field, MessageId, Shape, Type},
    wire::{self, Fields, Payload},
};
use crate::WireError;

/// The rule for each field, indexed by message id and then by field number.
static RULES: LazyLock<Vec<Box<[Option<Rule>]>>> = LazyLock::new(|| {
    let rules_of = |message: &schema::Message| {
        let highest = message.fields.last().map_or(0, |field| field.number);
        (0..=highest).map(|number| message.field(number).map(Rule::of)).collect()
    };
    schema::messages().iter().map(rules_of).collect()
});

#[derive(Clone, Copy)]
struct Rule {
    is_number: bool,
    is_map: bool,
    may_repeat: bool,
    /// The type of the field, or of its map's values, if that type is a message.
    message: Option<MessageId>,
}

impl Rule {
    fn of(field: &Field) -> Self {
        Self {
            is_number: matches!(field.value_type, Type::Bool | Type::Int32 | Type::Int64),
            is_map: field.shape == Shape::Map,
            may_repeat: matches!(field.shape, Shape::List | Shape::Map),
            message: match field.value_type {
                Type::Message(id) | Type::Typed(id) => Some(id),
                _ => None,
            },
        }
    }
}

/// Checks that the table knows every field, and that the fields are laid out as Go writes them: in order of
/// number, and each only once unless it is repeated. The decoder relies on both.
pub(crate) fn check(message: MessageId, bytes: &[u8]) -> Result<(), WireError> {
    check_with(&RULES, message, bytes)
}

fn check_with(all: &[Box<[Option<Rule>]>], message: MessageId, bytes: &[u8]) -> Result<(), WireError> {
    let (rules, mut lowest_next) = (&*all[message.index()], 0);
    for field in Fields::new(bytes) {
        let (number, payload) = field?;
        let unknown = || WireError::UnknownField { message: message.get().name, number };
        let rule = rules.get(number as usize).copied().flatten().filter(|_| number >= lowest_next);
        let rule = rule.ok_or_else(unknown)?;
        lowest_next = number + u32::from(!rule.may_repeat);
        match payload {
            Payload::Bytes(bytes) if !rule.is_number => {
                let value = if rule.is_map { wire::map_entry(bytes)?.1 } else { bytes };
                if let Some(inner) = rule.message {
                    check_with(all, inner, value)?;
                }
            }
            Payload::Varint(_) if rule.is_number && !rule.is_map => {}
            _ => return Err(unknown()),
        }
    }
    Ok(())
}

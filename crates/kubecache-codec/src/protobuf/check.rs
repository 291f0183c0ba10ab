use super::{
    schema::{Message, Shape, Type},
    wire::{self, Fields, Payload},
};
use crate::WireError;

/// Checks that the table knows every field, and that fields come as Go writes them: in order, and once
/// unless repeated. The decoder counts on both.
pub(crate) fn check(message: &'static Message, bytes: &[u8]) -> Result<(), WireError> {
    let mut previous = 0;
    for field in Fields::new(bytes) {
        let (number, payload) = field?;
        let unknown = || WireError::UnknownField { message: message.name, number };
        let field = message.field(number).ok_or_else(unknown)?;
        if number < previous || (number == previous && !matches!(field.shape, Shape::List | Shape::Map)) {
            return Err(unknown());
        }
        previous = number;
        let value = match (field.shape, payload) {
            (Shape::Map, Payload::Bytes(entry)) => Payload::Bytes(wire::bytes_field(entry, 2)?),
            (Shape::Map, _) => return Err(unknown()),
            _ => payload,
        };
        let is_number = matches!(field.value_type, Type::Bool | Type::Int32 | Type::Int64);
        match (field.value_type, value) {
            (Type::Message(id) | Type::Typed(id), Payload::Bytes(inner)) => check(id.get(), inner)?,
            (_, Payload::Varint(_)) if is_number => {}
            (_, Payload::Bytes(_)) if !is_number => {}
            _ => return Err(unknown()),
        }
    }
    Ok(())
}

use serde::Deserialize;

use super::scan::{BAD_JSON, ValueScanner, string};
use crate::{ListMetadata, WireError, frame::Parsed};

const NOT_A_LIST: WireError = WireError::Malformed("it is not a list");

#[derive(Default)]
pub(crate) struct Parser {
    place: Place,
    scanner: ValueScanner,
    saw_items: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    BeforeKey,
    BeforeColon(Section),
    BeforeValue(Section),
    InItems,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Items,
    Metadata,
    Other,
}

impl Parser {
    pub(crate) fn is_done(&self) -> bool {
        self.place == Place::Done
    }

    pub(crate) fn step(&mut self, input: &[u8]) -> Result<Parsed, WireError> {
        let Some(&byte) = input.first() else { return Ok(Parsed::Nothing) };
        if byte.is_ascii_whitespace() {
            return Ok(Parsed::Skip(input.len() - input.trim_ascii_start().len()));
        }
        self.place = match (self.place, byte) {
            (Place::Start, b'{') | (Place::BeforeKey, b',') | (Place::InItems, b']') => Place::BeforeKey,
            // `items` is required, or any JSON object would be accepted as an empty list.
            (Place::BeforeKey, b'}') if self.saw_items => Place::Done,
            (Place::Start, _) | (Place::BeforeKey, b'}') => return Err(NOT_A_LIST),
            (Place::BeforeColon(section), b':') => {
                self.saw_items |= section == Section::Items;
                Place::BeforeValue(section)
            }
            (Place::BeforeValue(Section::Items), b'[') | (Place::InItems, b',') => Place::InItems,
            (Place::BeforeKey, b'"') | (Place::InItems, b'{') | (Place::BeforeValue(_), _) => {
                return self.value(input);
            }
            _ => return Err(BAD_JSON),
        };
        Ok(Parsed::Skip(1))
    }

    fn value(&mut self, input: &[u8]) -> Result<Parsed, WireError> {
        let Some(length) = self.scanner.length(input) else { return Ok(Parsed::Nothing) };
        let value = &input[..length];
        let (place, parsed) = match self.place {
            Place::InItems => (Place::InItems, Parsed::Item(0..length)),
            Place::BeforeKey => {
                let section = match &*string(value)? {
                    "items" => Section::Items,
                    "metadata" => Section::Metadata,
                    _ => Section::Other,
                };
                (Place::BeforeColon(section), Parsed::Skip(length))
            }
            Place::BeforeValue(Section::Metadata) => {
                (Place::BeforeKey, Parsed::Metadata(length, metadata(value)?))
            }
            Place::BeforeValue(Section::Items) if value != b"null" => return Err(NOT_A_LIST),
            _ => (Place::BeforeKey, Parsed::Skip(length)),
        };
        self.place = place;
        Ok(parsed)
    }
}

fn metadata(value: &[u8]) -> Result<ListMetadata, WireError> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wire {
        resource_version: Option<String>,
        r#continue: Option<String>,
        remaining_item_count: Option<i64>,
    }
    let wire = serde_json::from_slice::<Option<Wire>>(value).map_err(|_| BAD_JSON)?.unwrap_or_default();
    Ok(ListMetadata {
        resource_version: wire.resource_version.unwrap_or_default(),
        continue_token: wire.r#continue.filter(|token| !token.is_empty()),
        remaining: wire.remaining_item_count.and_then(|count| count.try_into().ok()),
    })
}

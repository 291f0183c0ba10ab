use super::scan::{Members, ValueScanner, string};
use crate::{Encoding, RawObject, WatchFrame, WireError};

const NOT_AN_EVENT: WireError = WireError::Malformed("it is not a watch event");

#[derive(Default)]
pub(crate) struct Parser {
    leading_space: usize,
    scanner: ValueScanner,
}

impl Parser {
    /// Returns the length of the first event, including the white space before it, or `None` if it has not
    /// fully arrived.
    pub(crate) fn frame_length(&mut self, input: &[u8]) -> Result<Option<usize>, WireError> {
        let event = input[self.leading_space..].trim_ascii_start();
        self.leading_space = input.len() - event.len();
        match event.first() {
            None => Ok(None),
            Some(b'{') => {
                Ok(self.scanner.length(event).map(|length| std::mem::take(&mut self.leading_space) + length))
            }
            Some(_) => Err(NOT_AN_EVENT),
        }
    }
}

pub(crate) fn event(frame: &[u8]) -> Result<WatchFrame<'_>, WireError> {
    let (mut event_type, mut object) = (None, None);
    let mut members = Members::of_object(frame)?;
    while let Some(member) = members.next_member()? {
        match &*member.key {
            "type" => event_type = Some(string(member.value)?),
            "object" => object = Some(RawObject::new(Encoding::Json, member.value)),
            _ => {}
        }
    }
    let (event_type, object) = event_type.zip(object).ok_or(NOT_AN_EVENT)?;
    WatchFrame::new(event_type.as_bytes(), object)
}

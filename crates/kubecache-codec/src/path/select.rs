use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;

use super::{FieldPath, Step, find};
use crate::decode::Key;

/// Follows a path while an object is deserialized, and builds only the values at the path's end. If it
/// reaches a step that is not simple, such as a filter, it builds the value there and follows the rest of the
/// path in memory.
pub(crate) struct Select<'a> {
    steps: &'a [Step],
    found: &'a mut Vec<Value>,
}

impl<'a> Select<'a> {
    pub(crate) fn new(path: &'a FieldPath, found: &'a mut Vec<Value>) -> Self {
        Self { steps: &path.steps, found }
    }

    fn descend(&mut self) -> Select<'_> {
        Select { steps: &self.steps[1..], found: self.found }
    }
}

impl<'de> DeserializeSeed<'de> for Select<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.steps.first().is_some_and(Step::is_simple) {
            return deserializer.deserialize_any(self);
        }
        match Value::deserialize(deserializer)? {
            Value::Null => {}
            value if self.steps.is_empty() => self.found.push(value),
            value => self.found.extend(find::present(self.steps, &value).into_iter().cloned()),
        }
        Ok(())
    }
}

/// Implements visitor methods that ignore scalars. If the path continues into a scalar, the field is missing,
/// which is not an error.
macro_rules! pass_over {
    ($($method:ident($($type:ty)?))+) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Select<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match &self.steps[0] {
                Step::Key(wanted) if *wanted == key => map.next_value_seed(self.descend())?,
                Step::Every => map.next_value_seed(self.descend())?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        for position in 0.. {
            let more = match self.steps[0] {
                Step::Index(wanted) if wanted == position => {
                    items.next_element_seed(self.descend())?.is_some()
                }
                Step::Every => items.next_element_seed(self.descend())?.is_some(),
                _ => items.next_element::<IgnoredAny>()?.is_some(),
            };
            if !more {
                break;
            }
        }
        Ok(())
    }

    pass_over!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));
}

//! `-o custom-columns`

use std::str::FromStr;

use kubecache::{FieldPath, Object};
use kubecache_table::internal::jsonpath_text;
use serde_json::Value;

use crate::Failure;

/// Each column's header and path.
#[derive(Clone, Debug)]
pub(crate) struct CustomColumns(Vec<(String, FieldPath)>);

impl FromStr for CustomColumns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut depth = 0;
        let is_between_columns = |c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            c == ',' && depth <= 0
        };
        let column = |text: &str| {
            let (header, path) = text
                .split_once(':')
                .ok_or("write each column as HEADER:PATH, such as NAME:.metadata.name")?;
            Ok((header.to_owned(), FieldPath::parse_like_kubectl(path).map_err(|error| error.to_string())?))
        };
        text.split(is_between_columns).map(column).collect::<Result<_, String>>().map(Self)
    }
}

impl CustomColumns {
    pub(super) fn rows(&self, objects: &[Object], has_header: bool) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows =
            Vec::from_iter(has_header.then(|| self.0.iter().map(|(header, _)| header.clone()).collect()));
        for object in objects {
            let json = object.held_json().map_err(Failure::general)?;
            let cell = |(_, path): &(_, FieldPath)| match path.find_like_kubectl(&json) {
                Ok(values) if values.is_empty() => Ok("<none>".into()),
                Ok(values) => Ok(values.into_iter().map(go_text).collect::<Vec<_>>().join(",")),
                Err(mismatch) => Err(Failure::general(format_args!(
                    "`{path}` does not fit {}: {mismatch}; mend the path",
                    object.key()
                ))),
            };
            rows.push(self.0.iter().map(cell).collect::<Result<_, _>>()?);
        }
        Ok(rows)
    }
}

/// A value as Go's `%v` prints it.
pub(super) fn go_text(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::Array(items) => format!("[{}]", items.iter().map(go_text).collect::<Vec<_>>().join(" ")),
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(key, value)| format!("{key}:{}", go_text(value))).collect();
            format!("map[{}]", members.join(" "))
        }
        scalar => jsonpath_text(scalar),
    }
}

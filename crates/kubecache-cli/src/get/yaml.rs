//! Objects as YAML, one at a time.

use std::io::{self, Write};

use kubecache::Object;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use crate::output::needs_escape;

pub(super) fn object(out: &mut impl Write, object: &Object) -> io::Result<()> {
    out.write_all(text(object)?.as_bytes())
}

pub(super) fn list(out: &mut impl Write, objects: &[Object]) -> io::Result<()> {
    writeln!(out, "apiVersion: v1\nitems:{}", if objects.is_empty() { " []" } else { "" })?;
    for object in objects {
        for (number, line) in text(object)?.lines().enumerate() {
            writeln!(out, "{} {line}", if number == 0 { '-' } else { ' ' })?;
        }
    }
    writeln!(out, "kind: List\nmetadata:\n  resourceVersion: \"\"")
}

fn text(object: &Object) -> io::Result<String> {
    let json: Value = object.view().map_err(io::Error::other)?;
    let yaml = serde_saphyr::to_string(&Quoting(&json)).map_err(io::Error::other)?;
    Ok(yaml
        .chars()
        .map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect())
}

/// Serializes strings with terminal control characters in double quotes, the only YAML style that allows
/// escapes.
struct Quoting<'a>(&'a Value);

impl Serialize for Quoting<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => Text(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoting)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, value)| (key, Quoting(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.chars().any(|c| needs_escape(c) || (c.is_control() && c != '\n')) {
            DoubleQuoted(self.0).serialize(serializer)
        } else {
            serializer.serialize_str(self.0)
        }
    }
}

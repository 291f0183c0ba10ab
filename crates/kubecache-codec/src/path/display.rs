//! Prints a path in one canonical form, which parses back to the same path.

use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use super::{Comparison, FieldPath, Filter, Operand, Step};

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.steps.is_empty() { f.write_str(".") } else { write_steps(f, &self.steps, false) }
    }
}

fn is_plain(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_/".contains(c))
}

fn write_quoted(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    write!(f, "'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

fn write_steps(f: &mut Formatter<'_>, steps: &[Step], mut key_needs_dot: bool) -> fmt::Result {
    for step in steps {
        match step {
            Step::Key(key) if is_plain(key) => write!(f, "{}{key}", if key_needs_dot { "." } else { "" })?,
            Step::Descend => f.write_str("..")?,
            _ => write!(f, "[{}]", InBrackets(step))?,
        }
        key_needs_dot = *step != Step::Descend;
    }
    Ok(())
}

struct InBrackets<'a>(&'a Step);

impl Display for InBrackets<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bound = |bound: &Option<i64>| bound.map(|bound| bound.to_string()).unwrap_or_default();
        match self.0 {
            Step::Key(key) => write_quoted(f, key),
            Step::Index(index) => write!(f, "{index}"),
            Step::FromEnd(distance) => write!(f, "-{distance}"),
            Step::Named { field, text } if is_plain(&text.replace('.', "")) => write!(f, "{field}={text}"),
            Step::Named { field, text } => write!(f, "{field}=").and_then(|()| write_quoted(f, text)),
            Step::Every | Step::Descend => f.write_str("*"),
            Step::Slice { start, end, stride: 1 } => write!(f, "{}:{}", bound(start), bound(end)),
            Step::Slice { start, end, stride } => write!(f, "{}:{}:{stride}", bound(start), bound(end)),
            Step::Union(members) => f.write_str(
                &members.iter().map(|member| InBrackets(member).to_string()).collect::<Vec<_>>().join(","),
            ),
            Step::Filter(filter) => write!(f, "?({filter})"),
        }
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("@")?;
        write_steps(f, &self.left, true)?;
        let Some((comparison, right)) = &self.comparison else { return Ok(()) };
        let symbol = Comparison::SYMBOLS.iter().find(|(_, meant)| meant == comparison);
        f.write_str(symbol.map_or("", |(symbol, _)| symbol))?;
        match right {
            Operand::Literal(Value::String(text)) => write_quoted(f, text),
            Operand::Literal(other) => write!(f, "{other}"),
            Operand::Path(steps) => f.write_str("@").and_then(|()| write_steps(f, steps, true)),
        }
    }
}

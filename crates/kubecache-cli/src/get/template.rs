//! The templates of `-o jsonpath`: text, `{PATH}`, `{"quoted text"}` and `{range PATH}…{end}`.

use std::str::FromStr;

use kubecache::FieldPath;
use kubecache_table::internal::jsonpath_text;
use serde_json::Value;

const MOST_NESTED_RANGES: usize = 16;
/// Nested ranges multiply the work, so without a limit a short template could run almost for ever.
const MOST_STEPS: usize = 100_000_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Path(FieldPath),
    Range(FieldPath, Template),
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        let path = |text| FieldPath::parse_like_kubectl(text).map_err(|error| error.to_string());
        // Each open range, with the parts that came before it.
        let (mut open, mut parts) = (Vec::new(), Vec::new());
        let close = |(path, outer): (FieldPath, Vec<Part>), parts: &mut Vec<Part>| {
            let body = std::mem::replace(parts, outer);
            parts.push(Part::Range(path, Self(body)));
        };
        while let Some((text, after)) = rest.split_once('{') {
            parts.push(Part::Text(text.into()));
            let action;
            (action, rest) = split_action(after).ok_or("a `{` is not closed")?;
            match action.strip_prefix("range ") {
                Some(_) if open.len() == MOST_NESTED_RANGES => {
                    return Err("ranges may nest only 16 deep".into());
                }
                Some(over) => open.push((path(over)?, std::mem::take(&mut parts))),
                None if action == "end" => close(open.pop().ok_or("an {end} has no {range}")?, &mut parts),
                None if action.starts_with(['"', '\'']) => parts.push(Part::Text(unquoted(action)?)),
                None => parts.push(Part::Path(path(action)?)),
            }
        }
        parts.push(Part::Text(rest.into()));
        // Like kubectl, accept a template without its last `{end}`.
        while let Some(range) = open.pop() {
            close(range, &mut parts);
        }
        Ok(Self(parts))
    }
}

/// Splits `text` at the closing brace, ignoring braces inside quotes.
fn split_action(text: &str) -> Option<(&str, &str)> {
    let (mut quote, mut chars) = (None, text.char_indices());
    while let Some((position, c)) = chars.next() {
        match (c, quote) {
            ('\\', _) => _ = chars.next(),
            ('}', None) => return Some((text[..position].trim(), &text[position + 1..])),
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    None
}

fn unquoted(literal: &str) -> Result<String, String> {
    let as_json = match literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(inside) => format!("\"{}\"", inside.replace(r"\'", "'").replace('"', r#"\""#)),
        None => literal.to_owned(),
    };
    serde_json::from_str(&as_json.replace('\t', r"\t")).map_err(|_| {
        r#"quoted text must stand alone in its braces, and has only the escapes of JSON, as in {"\n"}"#.into()
    })
}

impl Template {
    pub(super) fn render(&self, root: &Value) -> Result<String, String> {
        let (mut text, mut steps) = (String::new(), 0);
        self.write(root, &mut text, &mut steps).map(|()| text)
    }

    fn write(&self, current: &Value, text: &mut String, steps: &mut usize) -> Result<(), String> {
        let find = |path: &FieldPath| {
            path.find_like_kubectl(current)
                .map_err(|mismatch| format!("`{path}` does not fit the objects: {mismatch}; mend the path"))
        };
        for part in &self.0 {
            *steps += 1;
            if *steps > MOST_STEPS {
                return Err("the template takes more than 100 million steps; nest fewer ranges".into());
            }
            match part {
                Part::Text(own) => text.push_str(own),
                Part::Path(path) => {
                    text.push_str(&find(path)?.into_iter().map(jsonpath_text).collect::<Vec<_>>().join(" "))
                }
                Part::Range(path, body) => {
                    find(path)?.into_iter().try_for_each(|item| body.write(item, text, steps))?
                }
            }
        }
        Ok(())
    }
}

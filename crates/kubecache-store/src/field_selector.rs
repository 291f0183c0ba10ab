use std::{fmt, str::FromStr};

use kubecache_codec::{FieldPath, internal::text_if_missing};
use serde_json::Value;

use crate::{
    DecodeError, Object, Resource, SelectorError, index::scalar_texts, selector::MAX_SELECTOR_BYTES,
};

const MAX_EQUALS_IN_A_PATH: usize = 4096;

/// Requirements on fields, all of which must hold. The default matches everything.
///
/// It parses from what `kubectl --field-selector` takes: `path=value`, `path==value` and `path!=value`,
/// joined by commas, with `\,`, `\=` and `\\` in values. The server supports only a few paths for each
/// kind; applied locally, any [`FieldPath`] will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldSelector {
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    path: FieldPath,
    equal: bool,
    value: String,
}

impl FieldSelector {
    /// Whether it has no requirements, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// Adds the requirements of `other`.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        self
    }

    /// Each requirement's path, whether it asks for equality, and its value.
    pub fn terms(&self) -> impl Iterator<Item = (&FieldPath, bool, &str)> {
        self.terms.iter().map(|term| (&term.path, term.equal, term.value.as_str()))
    }

    /// Returns only the requirements on `metadata.name`. A role with `resourceNames` allows a list or watch
    /// only if it has those.
    #[must_use]
    pub fn names_only(&self) -> Self {
        self.terms_where(|path| path.leading_keys().eq(["metadata", "name"]))
    }

    pub(crate) fn terms_where(&self, is_wanted: impl Fn(&FieldPath) -> bool) -> Self {
        Self { terms: self.terms.iter().filter(|term| is_wanted(&term.path)).cloned().collect() }
    }

    /// Whether an object matches, given a function that returns its values at a path. A missing field matches
    /// neither `=` nor `!=`. If a path has several values, `=` needs one of them to be equal, and `!=` needs
    /// all of them to differ.
    pub fn matches_with(&self, values_at: impl Fn(&FieldPath) -> Vec<Value>) -> bool {
        self.matches_after(&Self::default(), values_at)
    }

    /// Returns a function that tests an object of `resource` as the server would, if the server could select
    /// by every field. Unlike in `matches_with`, a missing field has its zero value.
    pub(crate) fn as_test_for(
        &self,
        resource: &Resource,
    ) -> impl Fn(&Object) -> Result<bool, DecodeError> + use<> {
        let prepare = |term: &Term| {
            let paths = resolve_server_alias(resource, &term.path);
            let if_missing = text_if_missing(resource.api_version(), resource.kind(), &paths[0]);
            (paths, if_missing, term.clone())
        };
        let terms: Vec<_> = self.terms.iter().map(prepare).collect();
        move |object| {
            for (paths, if_missing, term) in &terms {
                let mut texts = Vec::new();
                for path in paths {
                    if texts.is_empty() {
                        texts = scalar_texts(object.select(path)?);
                    }
                }
                let is_equal =
                    if texts.is_empty() { term.value == *if_missing } else { texts.contains(&term.value) };
                if is_equal != term.equal {
                    return Ok(false);
                }
            }
            Ok(true)
        }
    }

    /// Like [`matches_with`](Self::matches_with), for an object that the server has already selected by the
    /// terms of `applied`. Those terms are checked more leniently.
    pub(crate) fn matches_after(&self, applied: &Self, values_at: impl Fn(&FieldPath) -> Vec<Value>) -> bool {
        self.terms.iter().all(|term| match values_at(&term.path) {
            values if applied.terms.contains(term) => term.may_match_on_server(values),
            values => term.matches(values),
        })
    }
}

impl Term {
    fn matches(&self, values: Vec<Value>) -> bool {
        let texts = scalar_texts(values);
        !texts.is_empty() && texts.contains(&self.value) == self.equal
    }

    /// Whether the server may have been right to select an object with these values. The server gives a
    /// missing field its zero value, and derives some fields from others. So trust it unless the object
    /// clearly does not match, which can happen when an aggregated API ignores selectors.
    fn may_match_on_server(&self, values: Vec<Value>) -> bool {
        match values[..] {
            [] => {
                !self.equal
                    || matches!(self.value.as_str(), "" | "false" | "0")
                    || is_server_alias(&self.path)
            }
            [Value::Object(_)] => true,
            _ => self.matches(values),
        }
    }
}

/// Whether `path` is a name that the server accepts in selectors, although objects have no such field.
/// `spec.host` stands for a pod's `spec.nodeName`, and `status.successful` for a job's `status.succeeded`.
pub(crate) fn is_server_alias(path: &FieldPath) -> bool {
    [["spec", "host"], ["status", "successful"]].into_iter().any(|alias| path.leading_keys().eq(alias))
}

/// Returns the fields that the server reads when asked to select by `path`. It uses the first one that the
/// object has.
pub(crate) fn resolve_server_alias(resource: &Resource, path: &FieldPath) -> Vec<FieldPath> {
    let meant: &[&str] = match (resource.group(), resource.plural(), path.to_string().as_str()) {
        ("", "pods", "spec.host") => &["spec.nodeName"],
        ("batch", "jobs", "status.successful") => &["status.succeeded"],
        ("", "events", "source") => &["source.component", "reportingComponent"],
        _ => return vec![path.clone()],
    };
    meant.iter().flat_map(|path| path.parse()).collect()
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let error = |problem: &str| {
            SelectorError::new("field selector", text, problem, "status.phase=Running,spec.nodeName!=node-1")
        };
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(error("it is longer than 64 KiB"));
        }
        let mut terms = Vec::new();
        let mut rest = text;
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                return Ok(Self { terms });
            }
            let term;
            (term, rest) = parse_term(rest).map_err(|problem| error(&problem))?;
            terms.push(term);
        }
    }
}

/// Parses one term, and returns it with the rest of the text.
fn parse_term(text: &str) -> Result<(Term, &str), String> {
    // A quoted key may contain `=`, so the operator is the first `=` that has a valid path before it.
    let mut splits = text.match_indices('=').take(MAX_EQUALS_IN_A_PATH).map(|(at, _)| {
        let (path, rest) = text.split_at(at);
        let (path, equal, rest) = match path.strip_suffix('!') {
            Some(path) => (path, false, &rest[1..]),
            None => (path, true, rest.strip_prefix("==").unwrap_or(&rest[1..])),
        };
        path.parse().map(|path| (path, equal, rest)).map_err(|_| path)
    });
    let first = splits.next().ok_or("`=` or `!=` is missing")?;
    let (path, equal, rest) = first.or_else(|path| {
        splits.flatten().next().ok_or_else(|| format!("`{}` is not a field path", path.trim()))
    })?;
    let (mut value, mut chars) = (String::new(), rest.chars());
    while let Some(c) = chars.next().filter(|&c| c != ',') {
        value.push(match c {
            '\\' => {
                chars.next().filter(|c| r"\,=".contains(*c)).ok_or(r"only `\,`, `\=` and `\\` are escapes")?
            }
            '=' => return Err(r"a `=` in a value must be written `\=`".into()),
            _ => c,
        });
    }
    Ok((Term { path, equal, value: value.trim().into() }, chars.as_str()))
}

/// The text that is sent to the server.
impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Term { path, equal, value }) in self.terms.iter().enumerate() {
            let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            write!(
                f,
                "{}{path}{}{value}",
                if position == 0 { "" } else { "," },
                if *equal { "=" } else { "!=" }
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_key_may_hold_brackets_and_operators() {
        let selector: FieldSelector = r"data['a]=b']!=c\,d,e==f".parse().unwrap();
        let terms = selector.terms().map(|(path, equal, value)| (path.leading_keys().last(), equal, value));
        assert_eq!(Vec::from_iter(terms), [(Some("a]=b"), false, "c,d"), (Some("e"), true, "f")]);
    }
}

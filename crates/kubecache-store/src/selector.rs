//! Label selectors, with the API server's grammar and meaning.

mod parse;
pub(crate) mod reverse;

use std::{collections::BTreeSet, fmt, str::FromStr};

use kubecache_diagnostics::printable;

use crate::Labels;

/// The longest selector text that is accepted.
pub(crate) const MAX_SELECTOR_BYTES: usize = 64 << 10;

/// Requirements on labels, all of which must hold. The default matches everything.
///
/// It parses from what `kubectl -l` takes: `a=b`, `a==b`, `a!=b`, `a in (b,c)`, `a notin (b,c)`, `a`, `!a`,
/// `a>1` and `a<1`, joined by commas. As on the server, `!=` and `notin` match an object without the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub(crate) requirements: Vec<Requirement>,
}

/// How a requirement tests its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operator {
    /// It has one of the values.
    In,
    /// It is absent, or has none of the values.
    NotIn,
    /// It is present.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// It is an integer above the one value.
    GreaterThan,
    /// It is an integer below the one value.
    LessThan,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requirement {
    pub(crate) key: String,
    pub(crate) operator: Operator,
    pub(crate) values: BTreeSet<String>,
}

/// A label or field selector that the API server would refuse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

impl SelectorError {
    pub(crate) fn new(what: &str, text: &str, problem: &str, example: &str) -> Self {
        let short = |text: &str, limit| text.chars().take(limit).collect::<String>();
        Self(
            printable(&format!(
                "bad {what} `{}`: {}; write it like {example}",
                short(text, 100),
                short(problem, 300)
            ))
            .into(),
        )
    }

    fn of_labels(text: &str, problem: &str) -> Self {
        Self::new("label selector", text, problem, "app=web,tier in (a,b),!canary")
    }
}

impl Selector {
    /// Adds one requirement.
    ///
    /// # Errors
    /// If the key or a value is not a valid label, or the operator does not take that many values.
    pub fn require(
        mut self,
        key: &str,
        operator: Operator,
        values: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self, SelectorError> {
        let requirement =
            Requirement { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() };
        requirement
            .validate()
            .map_err(|problem| SelectorError::of_labels(&requirement.to_string(), &problem))?;
        self.requirements.push(requirement);
        Ok(self)
    }

    /// Adds the requirements of `other`.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.requirements.extend(other.requirements);
        self
    }

    /// The selector for a Service's `spec.selector`: every label must be there, and an empty map selects
    /// nothing.
    ///
    /// # Errors
    /// If a key or a value is no valid label.
    pub fn of_service(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self, SelectorError> {
        let mut selector = Self::default();
        for (key, value) in labels {
            selector = selector.require(key.as_ref(), Operator::In, [value])?;
        }
        // The selector syntax cannot say "match nothing", so use a selector that contradicts itself.
        if selector.is_empty() { "nothing,!nothing".parse() } else { Ok(selector) }
    }

    /// Whether it has no requirements, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    pub(crate) fn has_requirements_of(&self, other: &Self) -> bool {
        other.requirements.iter().all(|requirement| self.requirements.contains(requirement))
    }

    /// Whether an object with these labels matches.
    pub fn matches(&self, labels: Labels<'_>) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    /// Like [`matches`](Self::matches), for labels that are held in any other way.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|requirement| {
            label(&requirement.key).is_some_and(|value| requirement.names(value)) != requirement.is_negative()
        })
    }
}

impl Requirement {
    /// Whether an object matches by *not* having a label that this requirement [`names`](Self::names).
    pub(crate) fn is_negative(&self) -> bool {
        matches!(self.operator, Operator::NotIn | Operator::DoesNotExist)
    }

    pub(crate) fn names(&self, value: &str) -> bool {
        let order = || Some(value.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In | Operator::NotIn => self.values.contains(value),
            Operator::Exists | Operator::DoesNotExist => true,
            Operator::GreaterThan => order().is_some_and(|order| order.is_gt()),
            Operator::LessThan => order().is_some_and(|order| order.is_lt()),
        }
    }

    fn bound(&self) -> Option<i64> {
        self.values.first()?.parse().ok()
    }

    fn validate(&self) -> Result<(), String> {
        const NAME_RULE: &str =
            "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
        let (prefix, name) =
            self.key.split_once('/').map_or((None, &*self.key), |(prefix, name)| (Some(prefix), name));
        if !is_label_name(name) || !prefix.is_none_or(is_dns_subdomain) {
            return Err(format!(
                "`{}` is not a label key (an optional lower-case domain and `/`, then {NAME_RULE})",
                self.key
            ));
        }
        if let Some(value) = self.values.iter().find(|value| !value.is_empty() && !is_label_name(value)) {
            return Err(format!("`{value}` is not a label value ({NAME_RULE})"));
        }
        match (self.operator, self.values.len()) {
            (Operator::In | Operator::NotIn, 0) => Err("it needs at least one value".into()),
            (Operator::Exists | Operator::DoesNotExist, 1..) => {
                Err("a test for the key alone takes no values".into())
            }
            (Operator::GreaterThan | Operator::LessThan, count) if count != 1 || self.bound().is_none() => {
                Err("`>` and `<` need one integer".into())
            }
            _ => Ok(()),
        }
    }
}

fn is_label_name(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

fn is_dns_subdomain(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_end) && part.ends_with(is_end) && part.chars().all(|c| is_end(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Reads the `operator` of `matchExpressions`.
impl FromStr for Operator {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        match text {
            "In" => Ok(Self::In),
            "NotIn" => Ok(Self::NotIn),
            "Exists" => Ok(Self::Exists),
            "DoesNotExist" => Ok(Self::DoesNotExist),
            _ => Err(SelectorError::new(
                "operator",
                text,
                "it is unknown",
                "In, NotIn, Exists or DoesNotExist",
            )),
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let requirements =
            parse::requirements(text).map_err(|problem| SelectorError::of_labels(text, &problem))?;
        Ok(Self { requirements })
    }
}

/// The text that is sent to the server.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.requirements.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.iter().map(String::as_str).collect::<Vec<_>>().join(","));
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::GreaterThan, _) => write!(f, "{key}>{values}"),
            (Operator::LessThan, _) => write!(f, "{key}<{values}"),
        }
    }
}

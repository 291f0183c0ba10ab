//! A parsed document whose nodes know their line numbers. Scalars keep the text as it was written, so an
//! unquoted `1.10` means the same as `"1.10"`.

use std::{collections::HashSet, fmt};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::ConfigError;

#[derive(Clone, Debug)]
pub(super) struct Node {
    line: Option<u64>,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The fields of a map: each key as text, the key's node for error positions, and the value.
pub(super) type Fields<'n> = Vec<(&'n str, &'n Node, &'n Node)>;

pub(super) fn short(text: &str) -> String {
    text.chars().take(80).collect()
}

impl Node {
    /// Parses every document in `text`, and drops the empty ones.
    pub(super) fn parse(text: &str) -> Result<Vec<Self>, ConfigError> {
        let documents = kubecache_yaml::internal::documents::<Spanned<Parsed>>(text, |options| {
            options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
            options.strict_booleans = true;
            options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
        });
        let documents = documents.map_err(|(line, problem)| {
            ConfigError::new(
                line,
                format!("{problem}; check the indentation and quotes, and keep nesting and aliases modest"),
            )
        })?;
        Ok(documents
            .into_iter()
            .map(|parsed| Self::located(parsed, text))
            .filter(|node| !node.is_null())
            .collect())
    }

    fn located(parsed: Spanned<Parsed>, source: &str) -> Self {
        let span = parsed.defined.span();
        let written = || {
            let start = usize::try_from(span.byte_offset()?).ok()?;
            source.get(start..start + usize::try_from(span.byte_len()?).ok()?)
        };
        let shape = match parsed.value {
            Parsed::Null => Shape::Null,
            Parsed::Text(text) => Shape::Text(text),
            Parsed::Bare(read) => Shape::Text(written().map_or(read, |text| text.trim().into())),
            Parsed::List(items) => {
                Shape::List(items.into_iter().map(|item| Self::located(item, source)).collect())
            }
            Parsed::Map(pairs) => Shape::Map(
                pairs
                    .into_iter()
                    .map(|(key, value)| (Self::located(key, source), Self::located(value, source)))
                    .collect(),
            ),
        };
        Self { line: Some(parsed.defined.line()).filter(|&line| line > 0), shape }
    }

    pub(super) fn error(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::new(self.line, problem)
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Null)
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.shape, Shape::Map(_))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Shape::Map(pairs) = &self.shape else { return None };
        pairs.iter().find(|(name, _)| name.text("").is_ok_and(|name| name == key)).map(|(_, value)| value)
    }

    /// Null is empty text.
    pub(super) fn text(&self, what: &str) -> Result<&str, ConfigError> {
        match &self.shape {
            Shape::Null => Ok(""),
            Shape::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self
                    .error(format!("`{}` has bytes that are not UTF-8; save the file as UTF-8", short(text))))
            }
            Shape::Text(text) => Ok(text),
            _ => {
                Err(self
                    .error(format!("`{what}` must be text; write one value, in quotes if it has brackets")))
            }
        }
    }

    /// Null is an empty list, and anything but a list is a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.shape {
            Shape::Null => &[],
            Shape::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn flag(&self, what: &str) -> Result<bool, ConfigError> {
        match self.text(what)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" | "" => Ok(false),
            other => Err(self.error(format!("`{what}` is `{}`; write true or false", short(other)))),
        }
    }

    /// Returns the fields of a map. Null is an empty map. If `known` is given, any other key is an error.
    pub(super) fn fields(&self, what: &str, known: Option<&[&str]>) -> Result<Fields<'_>, ConfigError> {
        let pairs = match &self.shape {
            Shape::Null => &[][..],
            Shape::Map(pairs) => pairs,
            _ => return Err(self.error(format!("{what} must be a map; write `key: value` lines under it"))),
        };
        let (mut fields, mut seen) = (Vec::new(), HashSet::new());
        for (key, value) in pairs {
            let name = key.text("a key")?;
            if !seen.insert(name) {
                return Err(
                    key.error(format!("`{}` appears twice in {what}; rename or remove one", short(name)))
                );
            }
            if let Some(known) = known.filter(|known| !known.contains(&name)) {
                return Err(key.unknown_key(name, known));
            }
            fields.push((name, key, value));
        }
        Ok(fields)
    }

    /// Refuses only the keys that look like a misspelling of a `known` one. This is for maps that may also
    /// hold other programs' keys.
    pub(super) fn refuse_misspellings(&self, what: &str, known: &[&str]) -> Result<(), ConfigError> {
        // Be stricter about `podSelector`, because the legitimate key `nodeSelector` is only two edits away
        // from it.
        let is_one_slip =
            |name: &str, key: &str| strsim::osa_distance(&name.to_lowercase(), &key.to_lowercase()) <= 1;
        let is_misspelt = |name: &str| {
            !known.contains(&name)
                && nearest(name, known).is_some_and(|key| key != "podSelector" || is_one_slip(name, key))
        };
        match self.fields(what, None)?.into_iter().find(|(name, ..)| is_misspelt(name)) {
            Some((name, key, _)) => Err(key.unknown_key(name, known)),
            None => Ok(()),
        }
    }

    fn unknown_key(&self, name: &str, known: &[&str]) -> ConfigError {
        let advice = match nearest(name, known) {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("use one of {}", known.join(", ")),
        };
        self.error(format!("unknown key `{}`; {advice}", short(name)))
    }
}

/// The known key that is closest to `name`, if it is at most two edits away.
fn nearest<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let name = short(name).to_lowercase();
    let distance = |key: &&str| strsim::osa_distance(&key.to_lowercase(), &name);
    known.iter().copied().min_by_key(distance).filter(|key| distance(key) <= 2)
}

impl From<Value> for Node {
    fn from(json: Value) -> Self {
        let shape = match json {
            Value::Null => Shape::Null,
            Value::String(text) => Shape::Text(text),
            Value::Array(items) => Shape::List(items.into_iter().map(Self::from).collect()),
            Value::Object(pairs) => Shape::Map(
                pairs.into_iter().map(|(key, value)| (Value::from(key).into(), value.into())).collect(),
            ),
            bare => Shape::Text(bare.to_string()),
        };
        Self { line: None, shape }
    }
}

enum Parsed {
    Null,
    Text(String),
    /// A number or boolean, as the parser read it.
    Bare(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<Parsed>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyShape)
    }
}

struct AnyShape;

impl<'de> Visitor<'de> for AnyShape {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map, a list or a value")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_none<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.into()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Parsed, E> {
        Ok(Parsed::Bare(flag.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Parsed, E> {
        Ok(Parsed::Bare(number.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}

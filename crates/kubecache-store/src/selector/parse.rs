use std::collections::BTreeSet;

use super::{MAX_SELECTOR_BYTES, Operator, Requirement};

pub(super) fn requirements(text: &str) -> Result<Vec<Requirement>, String> {
    if text.len() > MAX_SELECTOR_BYTES {
        return Err("it is longer than 64 KiB".into());
    }
    let mut input = Input(text.trim_ascii());
    let mut requirements = Vec::new();
    while !input.0.is_empty() {
        if !requirements.is_empty() && !input.take(",") {
            return Err(input.expected("`,`"));
        }
        let requirement = input.requirement()?;
        requirement.validate()?;
        requirements.push(requirement);
    }
    Ok(requirements)
}

/// What is left to read, with no white space in front.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    fn take(&mut self, symbol: &str) -> bool {
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest.trim_ascii_start()).is_some()
    }

    /// Consumes the text up to the next symbol or space. The result may be empty.
    fn word(&mut self) -> &'a str {
        let end =
            self.0.find(|c: char| c.is_ascii_whitespace() || "=!(),<>".contains(c)).unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest.trim_ascii_start();
        word
    }

    fn expected(&self, wanted: &str) -> String {
        match self.0 {
            "" => format!("{wanted} is missing at the end"),
            rest => format!("{wanted} is missing before `{rest}`"),
        }
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
        let negated = self.take("!");
        let key = self.word().to_owned();
        if key.is_empty() {
            return Err(self.expected("a label key"));
        }
        if negated || self.0.is_empty() || self.0.starts_with(',') {
            let operator = if negated { Operator::DoesNotExist } else { Operator::Exists };
            return Ok(Requirement { key, operator, values: BTreeSet::new() });
        }
        let symbols = [
            ("==", Operator::In),
            ("=", Operator::In),
            ("!=", Operator::NotIn),
            (">", Operator::GreaterThan),
            ("<", Operator::LessThan),
        ];
        if let Some((_, operator)) = symbols.into_iter().find(|(symbol, _)| self.take(symbol)) {
            return Ok(Requirement { key, operator, values: [self.word().into()].into() });
        }
        let before_operator = Input(self.0);
        let operator = match self.word() {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return Err(before_operator.expected("one of `=`, `!=`, `in`, `notin`, `>` and `<`")),
        };
        Ok(Requirement { key, operator, values: self.set()? })
    }

    /// Parses a set of values in parentheses. A missing value, as in `()` or `(a,)`, is the empty string.
    fn set(&mut self) -> Result<BTreeSet<String>, String> {
        if !self.take("(") {
            return Err(self.expected("`(`"));
        }
        let mut values = BTreeSet::from([self.word().to_owned()]);
        while self.take(",") {
            values.insert(self.word().into());
        }
        if self.take(")") { Ok(values) } else { Err(self.expected("`)`")) }
    }
}

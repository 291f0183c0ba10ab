//! Parses the text of a field path into steps.

use serde_json::Value;

use super::{Comparison, Filter, Operand, Step};

const MAX_BYTES: usize = 4096;
const MAX_STEPS: usize = 128;
/// Each `..` and each union multiplies the number of values that a path can find, so both are limited.
const MAX_DESCENTS: usize = 2;
const MAX_BRANCHES: usize = 256;

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// A dot inside quotes is part of the key, and an empty path is an error. In kubectl's dialect such a dot
    /// separates two keys, and an empty path means the whole object.
    Lenient,
    Kubectl,
}

pub(super) fn steps(text: &str, dialect: Dialect) -> Parsed<Vec<Step>> {
    if text.len() > MAX_BYTES {
        return Err("it is longer than 4096 bytes");
    }
    let mut text = text.trim();
    if let Some(braced) = text.strip_prefix('{') {
        text = braced.strip_suffix('}').ok_or("a `{` is not closed")?.trim();
    }
    let is_kubectl = dialect == Dialect::Kubectl;
    if is_kubectl && matches!(text, "" | "." | "$" | "@") {
        return Ok(Vec::new());
    }
    let after_root = text.strip_prefix(|c| c == '$' || (is_kubectl && c == '@'));
    let rest = after_root.filter(|rest| rest.starts_with(['.', '['])).unwrap_or(text);
    let steps = Parser { rest, dialect, is_in_filter: false, descents: 0, branches: 1 }.path()?;
    match steps.len() {
        0 => Err("it is empty"),
        1..=MAX_STEPS => Ok(steps),
        _ => Err("it has more than 128 steps"),
    }
}

struct Parser<'t> {
    rest: &'t str,
    dialect: Dialect,
    is_in_filter: bool,
    descents: usize,
    /// The product of the unions' sizes.
    branches: usize,
}

impl<'t> Parser<'t> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next_if(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        let c = self.rest.chars().next().filter(|&c| is_wanted(c))?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches(' ');
    }

    fn is_at_end_of_path(&self) -> bool {
        self.rest.is_empty() || (self.is_in_filter && self.rest.starts_with([' ', ')', '=', '!', '<', '>']))
    }

    fn is_at_end_of_name(&self) -> bool {
        self.is_at_end_of_path() || self.rest.starts_with(['.', '['])
    }

    fn path(&mut self) -> Parsed<Vec<Step>> {
        let mut steps = Vec::new();
        while !self.is_at_end_of_path() {
            let dots = self.take_while(|c| c == '.').len();
            if dots > 3 {
                return Err("it has too many dots in a row");
            }
            if dots > 1 {
                self.descents += 1;
                if self.descents > MAX_DESCENTS {
                    return Err("it has `..` more than twice");
                }
                steps.push(Step::Descend);
                if self.dialect == Dialect::Kubectl && self.is_at_end_of_path() {
                    break;
                }
            }
            if self.eat("[") {
                self.bracketed(&mut steps)?;
            } else if dots > 0 || steps.is_empty() {
                steps.push(self.bare()?);
            } else {
                return Err("a `.` or `[` must follow `]`");
            }
        }
        Ok(steps)
    }

    fn bare(&mut self) -> Parsed<Step> {
        if self.eat("*") {
            return if self.is_at_end_of_name() { Ok(Step::Every) } else { Err("`*` must stand alone") };
        }
        let mut key = String::new();
        while !self.is_at_end_of_name()
            && let Some(c) = self.next_if(|_| true)
        {
            key.push(match c {
                '\\' => self.escaped()?,
                ']' | '{' | '}' | '\'' | '"' | ',' | '*' => {
                    return Err("a name with punctuation must be quoted in brackets");
                }
                _ if c.is_whitespace() => return Err("a name with spaces must be quoted in brackets"),
                _ => c,
            });
        }
        if key.is_empty() { Err("a name is missing after a `.`") } else { Ok(Step::Key(key)) }
    }

    fn bracketed(&mut self, steps: &mut Vec<Step>) -> Parsed<()> {
        let mut members = vec![self.member()?];
        while self.eat(",") {
            members.push(self.member()?);
        }
        if !self.eat("]") {
            return Err("a `[` is not closed");
        }
        self.branches = self.branches.saturating_mul(members.len());
        if self.branches > MAX_BRANCHES {
            return Err("its unions make more than 256 branches");
        }
        match <[Member; 1]>::try_from(members) {
            Ok([Member::Quoted(parts)]) if self.dialect == Dialect::Kubectl => {
                steps.extend(parts.into_iter().map(Step::Key));
            }
            Ok([only]) => steps.push(only.into()),
            Err(members) => steps.push(Step::Union(members.into_iter().map(Step::from).collect())),
        }
        Ok(())
    }

    fn member(&mut self) -> Parsed<Member> {
        self.skip_spaces();
        let member = if let Some(quote) = self.next_if(is_quote) {
            Member::Quoted(self.quoted(quote)?)
        } else if self.eat("*") {
            Member::Other(Step::Every)
        } else if self.eat("?(") {
            Member::Other(Step::Filter(Box::new(self.filter()?)))
        } else if self.rest.starts_with(char::is_alphabetic) {
            Member::Other(self.named()?)
        } else {
            Member::Other(self.index_or_slice()?)
        };
        self.skip_spaces();
        Ok(member)
    }

    fn named(&mut self) -> Parsed<Step> {
        let field = self.take_while(char::is_alphanumeric).to_owned();
        if !self.eat("=") || self.rest.starts_with('=') {
            return Err(NOT_A_MEMBER);
        }
        let text = match self.next_if(is_quote) {
            Some(quote) => self.quoted(quote)?.join("."),
            None => self.take_while(|c| c != ']' && c != ',').to_owned(),
        };
        Ok(Step::Named { field, text })
    }

    fn index_or_slice(&mut self) -> Parsed<Step> {
        let start = self.integer()?;
        if !self.eat(":") {
            let index = start.ok_or(NOT_A_MEMBER)?;
            let distance = usize::try_from(index.unsigned_abs()).map_err(|_| BAD_INDEX)?;
            return Ok(if index < 0 { Step::FromEnd(distance) } else { Step::Index(distance) });
        }
        let end = self.integer()?;
        let stride = if self.eat(":") { self.integer()?.unwrap_or(1) } else { 1 };
        let stride = usize::try_from(stride).ok().filter(|&stride| stride > 0);
        Ok(Step::Slice { start, end, stride: stride.ok_or("the step of a slice must be above 0")? })
    }

    fn integer(&mut self) -> Parsed<Option<i64>> {
        match self.take_while(|c| c == '-' || c.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| BAD_INDEX),
        }
    }

    fn filter(&mut self) -> Parsed<Filter> {
        if std::mem::replace(&mut self.is_in_filter, true) {
            return Err("a filter cannot hold another");
        }
        let Operand::Path(left) = self.operand()? else { return Err("a filter must start with `@`") };
        let comparison = match Comparison::SYMBOLS.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            Some((_, comparison)) => Some((comparison, self.operand()?)),
            None => None,
        };
        self.is_in_filter = false;
        if !self.eat(")") {
            return Err("a filter makes one comparison, with ==, !=, <, <=, > or >=, and ends with `)`");
        }
        Ok(Filter { left, comparison })
    }

    fn operand(&mut self) -> Parsed<Operand> {
        self.skip_spaces();
        let operand = if let Some(quote) = self.next_if(is_quote) {
            Operand::Literal(self.quoted(quote)?.join(".").into())
        } else if self.eat("@") || self.rest.starts_with('.') {
            Operand::Path(self.path()?)
        } else {
            let word = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            let value = word.parse().ok().filter(|value: &Value| value.is_number() || value.is_boolean());
            Operand::Literal(
                value.ok_or("a filter compares `@.field` with quoted text, a number, true or false")?,
            )
        };
        self.skip_spaces();
        Ok(operand)
    }

    /// The text up to the closing quote, split at the dots that are not escaped.
    fn quoted(&mut self, quote: char) -> Parsed<Vec<String>> {
        let (mut parts, mut part) = (Vec::new(), String::new());
        loop {
            match self.next_if(|_| true).ok_or("a quote is not closed")? {
                '\\' => part.push(self.escaped()?),
                '.' => parts.push(std::mem::take(&mut part)),
                c if c == quote => break,
                c => part.push(c),
            }
        }
        parts.push(part);
        Ok(parts)
    }

    fn escaped(&mut self) -> Parsed<char> {
        self.next_if(|_| true).ok_or("it ends in a backslash")
    }
}

const NOT_A_MEMBER: &str =
    "brackets must hold `*`, an index, a slice, a quoted key or a filter such as ?(@.a==1)";
const BAD_INDEX: &str = "an index is too large, or no number";

fn is_quote(c: char) -> bool {
    matches!(c, '\'' | '"')
}

/// One of the comma-separated items between a pair of brackets.
enum Member {
    /// A quoted key, split at its dots. kubectl's dialect reads the parts as nested keys, and the lenient one
    /// joins them again.
    Quoted(Vec<String>),
    Other(Step),
}

impl From<Member> for Step {
    fn from(member: Member) -> Self {
        match member {
            Member::Quoted(parts) => Self::Key(parts.join(".")),
            Member::Other(step) => step,
        }
    }
}

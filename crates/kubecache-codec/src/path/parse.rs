use std::{iter::Peekable, str::Chars};

use super::Step;

const MAX_BYTES: usize = 4096;
const MAX_STEPS: usize = 128;

type Input<'a> = Peekable<Chars<'a>>;

pub(super) fn steps(text: &str) -> Result<Vec<Step>, &'static str> {
    if text.len() > MAX_BYTES {
        return Err("it is longer than 4096 bytes");
    }
    let mut text = text.trim();
    if let Some(braced) = text.strip_prefix('{') {
        text = braced.strip_suffix('}').ok_or("a `{` is not closed")?.trim();
    }
    let mut input =
        text.strip_prefix('$').filter(|rest| rest.starts_with(['.', '['])).unwrap_or(text).chars().peekable();
    let mut steps = Vec::new();
    while input.peek().is_some() {
        let after_dot = input.next_if_eq(&'.').is_some();
        steps.push(match input.next_if_eq(&'[') {
            Some(_) => bracketed(&mut input)?,
            None if after_dot || steps.is_empty() => bare(&mut input)?,
            None => return Err("a `.` or `[` must follow `]`"),
        });
    }
    match steps.len() {
        0 => Err("it is empty"),
        1..=MAX_STEPS => Ok(steps),
        _ => Err("it has more than 128 steps"),
    }
}

fn bare(input: &mut Input<'_>) -> Result<Step, &'static str> {
    if input.next_if_eq(&'*').is_some() {
        return if matches!(input.peek(), None | Some('.' | '[')) {
            Ok(Step::Every)
        } else {
            Err("`*` must stand alone")
        };
    }
    let mut key = String::new();
    while let Some(c) = input.next_if(|c| !matches!(c, '.' | '[')) {
        key.push(match c {
            '\\' => escaped(input)?,
            ']' | '{' | '}' | '\'' | '"' | ',' | '*' => {
                return Err("a name with punctuation must be quoted in brackets");
            }
            _ if c.is_whitespace() => return Err("a name with spaces must be quoted in brackets"),
            _ => c,
        });
    }
    if key.is_empty() { Err("a name is missing after a `.`") } else { Ok(Step::Key(key)) }
}

fn bracketed(input: &mut Input<'_>) -> Result<Step, &'static str> {
    skip_spaces(input);
    let step = match input.next() {
        Some('*') => Step::Every,
        Some(quote @ ('\'' | '"')) => Step::Key(quoted(input, quote)?),
        Some(first @ '0'..='9') => {
            let digits =
                std::iter::once(first).chain(std::iter::from_fn(|| input.next_if(char::is_ascii_digit)));
            Step::Index(digits.collect::<String>().parse().map_err(|_| "an index is too large")?)
        }
        Some('?') => return Err("filters are not supported"),
        _ => return Err("brackets must hold `*`, an index or a quoted key"),
    };
    skip_spaces(input);
    input.next_if_eq(&']').map(|_| step).ok_or("a `[` is not closed")
}

fn quoted(input: &mut Input<'_>, quote: char) -> Result<String, &'static str> {
    let mut key = String::new();
    loop {
        match input.next().ok_or("a quote is not closed")? {
            '\\' => key.push(escaped(input)?),
            c if c == quote => return Ok(key),
            c => key.push(c),
        }
    }
}

fn escaped(input: &mut Input<'_>) -> Result<char, &'static str> {
    input.next().ok_or("it ends in a backslash")
}

fn skip_spaces(input: &mut Input<'_>) {
    while input.next_if_eq(&' ').is_some() {}
}

use std::borrow::Cow;

/// The most characters that an error keeps of an external message, such as the server's.
pub(crate) const MESSAGE_LIMIT: usize = 256;

/// Escapes the characters that a terminal would act on, so that text from a cluster or a user is safe to
/// print.
///
/// ```
/// assert_eq!(kubecache_diagnostics::printable("red\x1b[31m\n"), r"red\u{1b}[31m\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(steers_a_terminal) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers_a_terminal(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

fn steers_a_terminal(c: char) -> bool {
    // Line separators and direction overrides rearrange a line as surely as control characters do.
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Turns `text` into one printable line of at most 256 characters.
pub fn short_line(text: &str) -> String {
    let words = text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars()));
    let start: String = words.skip(1).take(MESSAGE_LIMIT + 1).collect();
    let line = printable(&start);
    if line.chars().count() <= MESSAGE_LIMIT {
        return line.into_owned();
    }
    line.chars().take(MESSAGE_LIMIT - 1).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_cut_on_a_character_boundary() {
        assert_eq!(short_line(&"é".repeat(256)), "é".repeat(256));
        assert_eq!(short_line(&"é".repeat(257)), "é".repeat(255) + "…");
    }

    #[test]
    fn a_message_becomes_one_harmless_line() {
        assert_eq!(short_line(" too\r\n many\x07 \u{202e}requests\n"), r"too many\u{7} \u{202e}requests");
    }
}

//! Case-insensitive search for a word in a row.

use crate::cell::packed::PackedCells;

/// `word` is in lower case, and not empty.
pub(super) fn has_word(cells: &PackedCells, word: &str) -> bool {
    // One scan of the packed row rules out most rows. A match there may span tags and numbers, so it is
    // confirmed cell by cell.
    contains(cells.as_str(), word)
        && cells.iter().any(|cell| cell.searched_text().is_some_and(|text| contains(text, word)))
}

fn contains(text: &str, word: &str) -> bool {
    if !word.is_ascii() {
        return !text.is_ascii() && text.to_lowercase().contains(word);
    }
    let (text, word) = (text.as_bytes(), word.as_bytes());
    memchr::memchr2_iter(word[0], word[0].to_ascii_uppercase(), text).any(|start| {
        text.get(start..start + word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word))
    })
}

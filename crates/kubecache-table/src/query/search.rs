//! Looking for a word in a row, in any case.

use crate::cell::packed::PackedCells;

/// `word` is in lower case, and not empty.
pub(super) fn has_word(cells: &PackedCells, word: &str) -> bool {
    // Most rows lack the word, and one pass over the whole row shows that. A hit may lie between the texts, though.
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

//! Reads hand-written YAML and JSON files, with limits on size and depth. It may change in any release.

use std::{fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

const MAX_DEPTH: usize = 32;

/// Reads a text file that is encoded as UTF-8, or as UTF-16 with a byte order mark.
///
/// # Errors
/// If it cannot be read, or is larger than `limit` bytes.
pub fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("it cannot be read ({error}); check the path"))?;
    check_size(bytes.len(), limit)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Checks a file's size against a limit.
///
/// # Errors
/// If `bytes` is greater than `limit`.
pub fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    if bytes > limit {
        Err(format!("it is larger than {} MiB; check that it is the right file", limit >> 20))
    } else {
        Ok(())
    }
}

/// Strips a leading byte order mark, and the trailing Ctrl-Z or NUL characters that some editors add.
pub fn unmarked(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0'])
}

/// Parses every YAML document in `text`. `adjust` can change the parser's options.
///
/// # Errors
/// If the text is invalid, returns the line number and a message. The message has no snippet of the
/// surrounding text, which could hold credentials.
pub fn documents<T: DeserializeOwned>(
    text: &str,
    adjust: impl FnOnce(&mut Options),
) -> Result<Vec<T>, (Option<u64>, String)> {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    (options.budget, options.with_snippet) = (Some(budget), false);
    adjust(&mut options);
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line()).filter(|&line| line > 0);
        let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        let message = message.lines().next().unwrap_or_default();
        let message = message.rsplit_once(" at line ").map_or(message, |(before, _)| before);
        (line, message.chars().take(200).collect())
    })
}

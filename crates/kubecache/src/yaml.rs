//! Reads the YAML and JSON files that people write, within limits.

use std::{fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

const MAX_DEPTH: usize = 32;

/// A file as text, whether it was saved as UTF-8 or UTF-16, with a BOM or without.
pub(crate) fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("it cannot be read ({error}); check the path"))?;
    check_size(bytes.len(), limit)?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        // A comment in an old code page should not cost the whole file.
        _ => Some(String::from_utf8_lossy(&bytes).into_owned()),
    };
    text.ok_or_else(|| "it is not text; save it as UTF-8".into())
}

pub(crate) fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    if bytes > limit {
        Err(format!("it is larger than {} MiB; check that it is the right file", limit >> 20))
    } else {
        Ok(())
    }
}

/// Without the marks that editors put around the text.
pub(crate) fn unmarked(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0'])
}

/// Every document. An error gives the line, and quotes nothing around it.
pub(crate) fn documents<T: DeserializeOwned>(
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

use std::{fmt::Display, io, path::Path};

use kubecache_diagnostics::printable;

/// The reason why a state file cannot be read or written. The existing file is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StateFileError {
    kind: StateFileErrorKind,
    message: String,
}

/// The class of a [`StateFileError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StateFileErrorKind {
    /// There is no such file, or it is empty.
    Missing,
    /// The file is not a state file. It is never overwritten, so choose another path or remove it.
    Foreign,
    /// The file is truncated or corrupt. The next save replaces it.
    Damaged,
    /// A later release wrote the file, in a format that this one does not know. It is never overwritten, so
    /// upgrade or choose another path.
    Newer,
    /// The file has no entry with that key.
    NoSuchEntry,
    /// The file is sound, but an index or a relation that you asked for cannot be built on it.
    InvalidSettings,
    /// The cache has no state file, is stopped, or has not heard from the server yet.
    NothingToSave,
    /// The operating system reported an error, such as a full disk or missing permissions.
    Io,
}

/// A problem with a file. [`at`](Self::at) adds the path, to make a `StateFileError`.
#[derive(Debug)]
pub(crate) enum Problem {
    Missing,
    Foreign,
    Damaged(&'static str),
    Newer(u32),
    Unreadable(io::Error),
    Unwritable(io::Error),
}

impl Problem {
    pub(crate) fn of_reading(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::UnexpectedEof => Self::Damaged("it was cut short"),
            _ => Self::Unreadable(error),
        }
    }

    pub(crate) fn at(self, path: &Path) -> StateFileError {
        use StateFileErrorKind as Kind;
        let (kind, problem) = match self {
            Self::Missing => (Kind::Missing, "is missing or empty; check the path, or save one first".into()),
            Self::Foreign => (
                Kind::Foreign,
                "is something else, and is left alone; name another file, or remove this one".into(),
            ),
            Self::Damaged(how) => (Kind::Damaged, format!("is damaged ({how}); save it again")),
            Self::Newer(version) => (
                Kind::Newer,
                format!(
                    "is in format {version}, which is newer than this release, and is left alone; upgrade, or name another file"
                ),
            ),
            Self::Unreadable(error) => {
                (Kind::Io, format!("cannot be read: {error}; check the path and its permissions"))
            }
            Self::Unwritable(error) => (
                Kind::Io,
                format!(
                    "cannot be written: {error}; check that its folder exists, may be written to, and has room"
                ),
            ),
        };
        StateFileError::new(kind, format_args!("the state file {} {problem}", path.display()))
    }
}

impl StateFileError {
    pub(crate) fn new(kind: StateFileErrorKind, message: impl Display) -> Self {
        Self { kind, message: printable(&message.to_string()).into() }
    }

    /// Returns the class of failure. Match on this instead of on the message.
    pub fn kind(&self) -> StateFileErrorKind {
        self.kind
    }
}

/// Creates the error for a cache that has nothing to save.
pub fn nothing_to_save(reason: &str) -> StateFileError {
    StateFileError::new(StateFileErrorKind::NothingToSave, format_args!("nothing was saved: {reason}"))
}

/// Creates the error for an entry whose checksums are correct, but whose content is invalid.
pub fn unusable_entry(key: &str, problem: impl Display) -> StateFileError {
    let message = format_args!("`{key}` cannot be loaded from the state file ({problem}); save it again");
    StateFileError::new(StateFileErrorKind::Damaged, message)
}

/// The error for settings that do not fit a sound file. `problem` names the setting and the remedy.
pub fn invalid_settings(problem: impl Display) -> StateFileError {
    StateFileError::new(StateFileErrorKind::InvalidSettings, problem)
}

use std::{fmt::Display, io, path::Path};

use kubecache_diagnostics::printable;

/// Why a state file cannot be read or written. The file is as it was.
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
    /// It is no state file, and is never overwritten.
    Foreign,
    /// It was cut short or changed. The next save replaces it.
    Damaged,
    /// A later release has written it, in a format that this one does not know. It is never overwritten.
    Newer,
    /// It has no entry with that key.
    NoSuchEntry,
    /// The cache has no state file, is stopped, or has not heard from the server yet.
    NothingToSave,
    /// The operating system has refused, as when the disk is full.
    Io,
}

/// What is wrong with a file, before it is said which file.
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

    /// The class of failure.
    pub fn kind(&self) -> StateFileErrorKind {
        self.kind
    }
}

/// The error of a cache that has nothing to write, for this reason.
pub fn nothing_to_save(reason: &str) -> StateFileError {
    StateFileError::new(StateFileErrorKind::NothingToSave, format_args!("nothing was saved: {reason}"))
}

/// The error for an entry whose checksums are right, and whose content is not.
pub fn unusable_entry(key: &str, problem: impl Display) -> StateFileError {
    let message = format_args!("`{key}` cannot be loaded from the state file ({problem}); save it again");
    StateFileError::new(StateFileErrorKind::Damaged, message)
}

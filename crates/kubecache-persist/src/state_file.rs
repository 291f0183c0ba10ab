use std::{path::PathBuf, time::Duration};

use kubecache_diagnostics::Identity;

use crate::StateFileError;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Where a cache saves what it holds, and starts from. Give it to `CacheBuilder::state_file`.
///
/// The file holds ConfigMaps and pod specs as the server sent them, unencrypted. Only its owner may read it.
#[derive(Clone, Debug)]
#[must_use]
pub struct StateFile(Settings);

/// What a [`StateFile`] has been told.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "its methods say what each is")]
pub struct Settings {
    pub path: PathBuf,
    pub identity: Identity,
    pub includes_secrets: bool,
    pub interval: Duration,
    pub starts_cold: bool,
}

impl StateFile {
    /// The file at `path`, whose folder must exist. If another identity has saved it, it is ignored, and then replaced.
    pub fn new(path: impl Into<PathBuf>, identity: Identity) -> Self {
        Self(Settings {
            path: path.into(),
            identity,
            includes_secrets: false,
            interval: DEFAULT_INTERVAL,
            starts_cold: false,
        })
    }

    /// Saves and loads Secrets and other sensitive entries too.
    pub fn include_secrets(mut self) -> Self {
        self.0.includes_secrets = true;
        self
    }

    /// How long the cache waits between saves, which is a second at least. Default: 1 min.
    pub fn save_every(mut self, interval: Duration) -> Self {
        self.0.interval = interval.max(SHORTEST_INTERVAL);
        self
    }

    /// Loads nothing: the cache lists afresh, and only writes the file.
    pub fn start_cold(mut self) -> Self {
        self.0.starts_cold = true;
        self
    }

    /// Checks that the file could be saved now, and changes nothing. A cache that cannot save only warns.
    ///
    /// # Errors
    /// If its folder cannot be written to, or what is at its path may not be overwritten.
    pub fn check(&self) -> Result<(), StateFileError> {
        crate::replace::check(&self.0.path).map_err(|problem| problem.at(&self.0.path))
    }
}

/// What `file` has been told.
pub fn settings_of(file: StateFile) -> Settings {
    file.0
}

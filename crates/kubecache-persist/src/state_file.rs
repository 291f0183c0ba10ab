use std::{path::PathBuf, time::Duration};

use kubecache_diagnostics::Identity;

use crate::StateFileError;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// The file that a cache saves its objects to, and loads them from at its next start. Pass it to
/// `CacheBuilder::state_file`.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kubecache::persist::{Identity, StateFile};
/// use kubecache::{Cache, Entry};
/// use kubecache_testkit::Fault;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
/// # let folder = tempfile::tempdir()?;
/// let file = StateFile::new(folder.path().join("state"), Identity::new("https://example.com", "", "me"));
/// file.check()?;
/// let build = || Cache::builder(api.client()).entry(Entry::of::<Pod>()).state_file(file.clone()).build();
///
/// let first = build()?;
/// first.start();
/// first.all_synced().await?;
/// first.shutdown().await;
///
/// // The next run can show the pods, marked as stale, even though the server is down.
/// api.inject(Fault::refuse());
/// let second = build()?;
/// second.start();
/// second.all_synced().await?;
/// let pods = second.store::<Pod>()?.list()?;
/// assert_eq!(pods.len(), 5);
/// assert!(pods.stale().is_some());
/// # Ok(())
/// # }
/// ```
///
/// # What to watch out for
///
/// - The file is not encrypted, and holds ConfigMaps and pod specs as the server sent them. It is created so
///   that only its owner can read it. Secrets are left out unless you [include](Self::include_secrets) them.
/// - A cache that cannot write the file only logs a warning. Call [`check`](Self::check) at start-up to get
///   an error instead.
/// - Dropping a cache does not save it. Await `Cache::shutdown` to save the latest changes.
/// - An entry whose selectors or transform versions have changed is listed from the server instead. An entry
///   with a transform that has no version is never saved.
#[derive(Clone, Debug)]
#[must_use]
pub struct StateFile(Settings);

/// The settings of a [`StateFile`].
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
    /// Uses the file at `path`, whose directory must exist. `identity` names the cluster and the user. A file
    /// that was saved for another identity is not loaded, and is replaced at the next save.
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

    /// Sets the time between background saves. The minimum is one second. Default: 1 min.
    pub fn save_every(mut self, interval: Duration) -> Self {
        self.0.interval = interval.max(SHORTEST_INTERVAL);
        self
    }

    /// Does not load the file. The cache lists everything from the server, and only writes the file.
    pub fn start_cold(mut self) -> Self {
        self.0.starts_cold = true;
        self
    }

    /// Checks that the file could be saved now, without changing it. A running cache that cannot save only
    /// logs a warning.
    ///
    /// # Errors
    /// If the directory is not writable, or the existing file is not one that may be overwritten.
    pub fn check(&self) -> Result<(), StateFileError> {
        crate::replace::check(&self.0.path).map_err(|problem| problem.at(&self.0.path))
    }
}

/// Returns the settings of `file`.
pub fn settings_of(file: StateFile) -> Settings {
    file.0
}

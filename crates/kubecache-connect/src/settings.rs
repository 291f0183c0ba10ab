//! What a client is built from.

use std::{path::PathBuf, time::Duration};

use kube_client::Config;

/// kube's `Config`, plus the settings that it has no field for.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) user_entry: Option<UserEntry>,
}

/// The kubeconfig file that defines a user, and the user's name in it.
#[derive(Clone, Debug)]
pub(crate) struct UserEntry {
    pub(crate) file: PathBuf,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) response: Option<Duration>,
    pub(crate) credential: Duration,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, user_entry: None }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { response: None, credential: Duration::from_secs(300) }
    }
}

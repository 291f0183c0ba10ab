//! Entries from a YAML or JSON file.

mod entries;
mod node;
mod selector;

use std::{fmt, path::Path};

use kubecache_diagnostics::printable;
use node::Node;

use kubecache_yaml::internal as yaml;

use crate::{CacheBuilder, Entry};

const MAX_BYTES: usize = 4 << 20;

/// What an operator wants watched, checked and ready for [`CacheBuilder::config`]. It also deserializes with
/// serde, as part of a larger configuration.
///
/// ```
/// let config: kubecache::Config = "
/// watchedResources:
///   slices:
///     apiVersion: discovery.k8s.io/v1
///     resources: endpointslices
///     indexBy: [metadata.namespace, 'metadata.labels.kubernetes\\.io/service-name']
/// ".parse()?;
/// assert_eq!(config.entries()[0].key(), "slices");
/// # Ok::<(), kubecache::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    entries: Vec<Entry>,
    selected_pods: Option<Entry>,
}

/// What is wrong with a configuration, where, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    file: Option<String>,
    line: Option<u64>,
    entry: Option<String>,
    problem: String,
}

impl Config {
    /// The name of the index that `indexBy` makes.
    pub const INDEX: &str = "indexBy";

    /// Reads a file of up to 4 MiB, which holds the configuration bare or under `spec`.
    ///
    /// # Errors
    /// If it cannot be read, or anything in it is wrong.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        yaml::read_text(path, MAX_BYTES)
            .map_err(|problem| ConfigError::new(None, problem))
            .and_then(|text| text.parse())
            .map_err(|error| ConfigError { file: Some(path.display().to_string()), ..error })
    }

    /// Gives the entry that `podSelector` adds another key.
    #[must_use]
    pub fn with_selected_pods_key(mut self, key: impl Into<String>) -> Self {
        self.selected_pods = self.selected_pods.map(|entry| entry.with_key(key));
        self
    }

    /// Its entries, in the file's order. That of `podSelector` comes last, in place of any with its key.
    pub fn entries(&self) -> Vec<Entry> {
        let is_replaced =
            |entry: &&Entry| self.selected_pods.as_ref().is_some_and(|pods| pods.key == entry.key);
        if let Some(replaced) = self.entries.iter().find(is_replaced) {
            tracing::warn!(
                key = replaced.key,
                "`podSelector` replaces the entry of this name; rename the entry to keep it"
            );
        }
        self.entries.iter().filter(|entry| !is_replaced(entry)).chain(&self.selected_pods).cloned().collect()
    }
}

impl std::str::FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        yaml::check_size(text.len(), MAX_BYTES).map_err(|problem| ConfigError::new(None, problem))?;
        let mut documents = Node::parse(yaml::unmarked(text))?;
        if documents.len() > 1 {
            // A manifest may hold other objects beside the configuration.
            documents.retain(entries::is_configuration);
        }
        match &documents[..] {
            [only] => entries::read(only),
            [] => Err(ConfigError::new(None, entries::NOTHING_TO_WATCH)),
            [_, second, ..] => {
                Err(second.error("this is a second configuration; merge the two, or split the file"))
            }
        }
    }
}

impl<'de> serde::Deserialize<'de> for Config {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        entries::read(&serde_json::Value::deserialize(deserializer)?.into()).map_err(serde::de::Error::custom)
    }
}

impl CacheBuilder {
    /// Watches the entries of a configuration. Those without `namespaces` take the cache's scope, except that
    /// a 403 never narrows them.
    pub fn config(self, config: &Config) -> Self {
        self.entries(config.entries())
    }
}

impl ConfigError {
    fn new(line: Option<u64>, problem: impl fmt::Display) -> Self {
        Self { file: None, line, entry: None, problem: problem.to_string() }
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// The name of the entry.
    pub fn entry(&self) -> Option<&str> {
        self.entry.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: "),
            (Some(file), None) => format!("{file}: "),
            (None, Some(line)) => format!("line {line}: "),
            (None, None) => String::new(),
        };
        let entry =
            self.entry.as_ref().map(|entry| format!("entry `{}`: ", node::short(entry))).unwrap_or_default();
        f.write_str(&printable(&format!("{place}{entry}{}", self.problem)))
    }
}

impl std::error::Error for ConfigError {}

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

/// A validated list of entries from a YAML or JSON file, for [`CacheBuilder::config`]. It can also be
/// deserialized with serde, as part of a larger configuration.
///
/// ```
/// use kubecache::{Cache, Config};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let config: Config = "
/// watchedResources:
///   web:
///     apiVersion: v1
///     resources: pods
///     labelSelector: app=web
///     indexBy: [spec.nodeName]
/// ".parse()?;
///
/// let cache = Cache::builder(api.client()).config(&config).build()?;
/// cache.start();
/// cache.all_synced().await?;
/// assert_eq!(cache.store_named("web")?.query().index(Config::INDEX, "n1").count()?, 2);
///
/// let error = "watchedResources:\n  web:\n    resorces: pods".parse::<Config>().unwrap_err();
/// assert_eq!((error.line(), error.entry()), (Some(3), Some("web")));
/// assert!(error.to_string().contains("did you mean `resources`?"));
/// # Ok(())
/// # }
/// ```
///
/// Parsing does not contact the server, so a misspelt resource name passes here. Its entry later has the
/// state `not_served`, which [`Cache::all_synced`](crate::Cache::all_synced) reports.
#[derive(Clone, Debug)]
pub struct Config {
    entries: Vec<Entry>,
    selected_pods: Option<Entry>,
}

/// An error in a configuration. Its message names the file, the line and the entry where known, and says how
/// to fix it.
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

    /// Reads a file of up to 4 MiB. The configuration may be at the top level, or under `spec` as in a custom
    /// resource.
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

    /// Changes the key of the entry that `podSelector` adds.
    #[must_use]
    pub fn with_selected_pods_key(mut self, key: impl Into<String>) -> Self {
        self.selected_pods = self.selected_pods.map(|entry| entry.with_key(key));
        self
    }

    /// Returns the entries in the order of the file. The entry for `podSelector` comes last, and replaces any
    /// other with the same key.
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
    /// Adds the entries of a configuration. An entry without `namespaces` uses the cache's scope. If that is
    /// [`Scope::widest_allowed`](crate::Scope::widest_allowed), the entry watches the whole cluster, and does
    /// not fall back to single namespaces after a 403.
    pub fn config(self, config: &Config) -> Self {
        self.entries(config.entries())
    }
}

impl ConfigError {
    fn new(line: Option<u64>, problem: impl fmt::Display) -> Self {
        Self { file: None, line, entry: None, problem: problem.to_string() }
    }

    /// Returns the line of the error, counted from 1, if it is known.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// Returns the name of the entry that has the error, if it is in one.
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

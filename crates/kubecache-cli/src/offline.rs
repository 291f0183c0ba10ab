//! `--offline`: loads a cache from a state file with no server, and reports what the file does not cover.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use kubecache::{
    Cache, CauseKind, Config, Discovery, FieldSelector, Resource, Selector, Store,
    graph::Relations,
    persist::{Offline, SavedState},
    table::Cell,
};
use kubecache_store::internal::has_requirements_of;

use crate::{Failure, args::Common, output};

/// A kind gets its own warning if it was last current more than this long before the file was saved.
const NOTEWORTHY_LAG: Duration = Duration::from_secs(60);

pub(crate) struct SavedCluster {
    pub(crate) cache: Cache,
    /// The first namespace given with `-n`, or else the context's namespace when the file was saved.
    pub(crate) namespace: String,
    pub(crate) server_url: String,
    kinds: Discovery,
    saved_at: SystemTime,
}

impl SavedCluster {
    /// Loads the state file, and prints its age on stderr.
    pub(crate) async fn load(
        path: &Path,
        common: &Common,
        relations: Option<Relations>,
    ) -> Result<Self, Failure> {
        common.check_namespaces()?;
        if common.as_user.is_some() || !common.as_groups.is_empty() {
            return Err(Failure::usage(
                "a state file has the view of the user who saved it; leave out --as and --as-group",
            ));
        }
        let configured =
            common.config.as_ref().map(Config::from_file).transpose()?.map(|config| config.entries());
        let saved = SavedState::read(path).map_err(Failure::usage)?;
        let (saved_at, identity) = (saved.saved_at(), saved.identity());
        let namespace =
            common.namespaces.first().map_or(saved.default_namespace(), String::as_str).to_owned();
        let offline = relations.into_iter().fold(Cache::offline(saved), Offline::relations);
        let cache = configured
            .into_iter()
            .flatten()
            .fold(offline, Offline::indexes_of)
            .load()
            .await
            .map_err(Failure::usage)?;
        output::note(format_args!(
            "offline: the state file of {} was saved {}",
            identity.server(),
            when(saved_at)
        ));
        Ok(Self {
            kinds: cache.kinds().await.map_err(Failure::general)?,
            cache,
            namespace,
            server_url: identity.server().into(),
            saved_at,
        })
    }

    /// The stores that `name` refers to: an entry's key, a kind, or a category of kinds.
    pub(crate) fn stores_named(&self, name: &str) -> Result<Vec<Store>, Failure> {
        if name.is_empty() {
            return Err(Failure::usage("a kind is empty; name one, such as pods"));
        }
        let with_key = self.cache.stores().iter().find(|store| store.key() == name).cloned();
        let stores = match (with_key, self.kinds.in_category(name)) {
            (Some(store), _) => vec![store],
            (None, members) if !members.is_empty() => members
                .into_iter()
                .map(|kind| self.store_of(kind, &kind.to_string()))
                .collect::<Result<_, _>>()?,
            (None, _) => match self.kinds.resolve_like_kubectl(name) {
                Ok(kind) if !kubecache_lister::internal::names_a_version(name, kind) => {
                    vec![self.store_of(kind, &kind.to_string())?]
                }
                Ok(kind) => vec![self.store_of(kind, name)?],
                // `kinds` has only each kind's preferred version, so the cache may still know this name.
                Err(cause) => {
                    let remedy = match cause.kind() {
                        CauseKind::NotServed => {
                            "it has no kind of that name in that version; check the name, or leave the version out".into()
                        }
                        _ => cause.to_string(),
                    };
                    vec![self.cache.store_named(name).map_err(|_| lacks(name, remedy))?]
                }
            },
        };
        stores.iter().for_each(|store| self.warn_if_older(store));
        Ok(stores)
    }

    fn store_of(&self, kind: &Resource, name: &str) -> Result<Store, Failure> {
        let flag = if kind.is_secret() { " --include-secrets" } else { "" };
        let is_it = |store: &Store| store.collection().resource().to_string() == kind.to_string();
        let store = self.cache.store_named(name).ok().filter(is_it);
        store.ok_or_else(|| {
            lacks(name, format_args!("save another with `kubecache sync {name}{flag} --state-file NEW_FILE`"))
        })
    }

    fn warn_if_older(&self, store: &Store) {
        let oldest = store.reader().partitions().iter().filter_map(|partition| partition.saved_at).min();
        if let Some(oldest) = oldest
            .filter(|&oldest| self.saved_at.duration_since(oldest).is_ok_and(|lag| lag > NOTEWORTHY_LAG))
        {
            output::note(format_args!("warning: {} were last current {}", store.key(), when(oldest)));
        }
    }
}

/// Fails if the file may lack objects that have these labels and fields.
pub(crate) fn check_selection(
    store: &Store,
    labels: &Selector,
    fields: &FieldSelector,
) -> Result<(), Failure> {
    let held = store.coverage();
    let remedy = if !has_requirements_of(labels, &held.labels) {
        format!("it has only those with the labels `{}`; ask for those with -l", held.labels)
    } else if !held.fields.terms().all(|term| fields.terms().any(|asked| asked == term)) {
        format!("it has only those with the fields `{}`; ask for those with --field-selector", held.fields)
    } else if let Some(shard) = held.shard {
        format!("it has only shard {shard}; name an object of that, or save a file without --shard")
    } else {
        return Ok(());
    };
    Err(lacks(&format!("all {}", store.key()), remedy))
}

/// Fails unless the file covers these namespaces. An empty slice means all namespaces.
pub(crate) fn check_namespaces(store: &Store, namespaces: &[String]) -> Result<(), Failure> {
    let held = store.coverage();
    // A kind that was not served covers no namespace. Reading it gives a better error.
    if held.cluster_wide || held.namespaces.is_empty() {
        return Ok(());
    }
    let place = match namespaces.iter().find(|name| !held.namespaces.contains(*name)) {
        Some(name) => format!("namespace {name}"),
        None if namespaces.is_empty() => "all namespaces".into(),
        None => return Ok(()),
    };
    let covered = Vec::from_iter(held.namespaces).join(",");
    Err(lacks(&format!("{} in {place}", store.key()), format_args!("ask for what it has with -n {covered}")))
}

fn lacks(what: &str, remedy: impl std::fmt::Display) -> Failure {
    Failure::not_ready([format_args!("not watched: the state file does not cover {what}; {remedy}")])
}

/// Formats a time like `5m ago, at 2026-01-02T03:04:05Z`.
fn when(time: SystemTime) -> String {
    let moment = jiff::Timestamp::try_from(time).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%SZ");
    format!("{} ago, at {moment}", Cell::Age(time).text_at(SystemTime::now().max(time)))
}

//! Implements `all_kinds`: keeps an entry for every kind that the server has, as CRDs are installed and
//! removed.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use kubecache_informer::internal::{Context, ResourceRef};
use wildmatch::WildMatch;

use super::{OnDemand, Shared};
use crate::{
    Cache, CauseKind, Discovery, Entry, Resource, ServedResource, Tier,
    catalogue::{self, UNDISCOVERED},
};

/// Whether every kind is watched, and which are left out.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllKinds {
    pub(crate) is_on: bool,
    pub(crate) exclusions: Vec<String>,
}

/// By [qualified name](catalogue::qualified_name).
type Kinds = BTreeMap<String, Resource>;

impl AllKinds {
    fn wanted_in(&self, discovery: &Discovery) -> Kinds {
        let patterns: Vec<_> =
            self.exclusions.iter().map(|text| WildMatch::new(&text.trim().to_lowercase())).collect();
        let named: Vec<_> = self.exclusions.iter().flat_map(|name| kinds_called(name, discovery)).collect();
        let is_excluded = |served: &ServedResource| {
            patterns.iter().any(|pattern| pattern.matches(&served.resource.to_string()))
                || named.iter().any(|named| catalogue::is_same_kind(named, &served.resource))
        };
        // Leave out `events.k8s.io`, because the core group serves the same Events.
        let is_duplicate =
            |resource: &Resource| (resource.group(), resource.plural()) == ("events.k8s.io", "events");
        let is_wanted = |served: &&ServedResource| {
            served.can_be_watched() && !is_duplicate(&served.resource) && !is_excluded(served)
        };
        let preferred = discovery.preferred();
        let wanted = preferred.resources().iter().filter(is_wanted).map(|served| &served.resource);
        wanted.map(|resource| (catalogue::qualified_name(resource), resource.clone())).collect()
    }
}

/// The kinds that `name` refers to. If several API groups have a kind of that name, this returns all of them.
fn kinds_called<'d>(name: &str, discovery: &'d Discovery) -> Vec<&'d Resource> {
    match discovery.resolve(name) {
        Err(cause) if cause.kind() == CauseKind::Ambiguous => {
            let is_called =
                |served: &&ServedResource| Discovery::from_iter([(*served).clone()]).resolve(name).is_ok();
            discovery.resources().iter().filter(is_called).map(|served| &served.resource).collect()
        }
        found => found.into_iter().collect(),
    }
}

impl OnDemand {
    /// The entries that `all_kinds` starts with: the built-in kinds, and the placeholder for the undiscovered
    /// ones.
    pub(crate) fn first_entries(&self) -> Vec<Entry> {
        if !self.all_kinds.is_on {
            return Vec::new();
        }
        let wanted = self.all_kinds.wanted_in(Discovery::builtin());
        let builtin = catalogue::builtin().map(|resource| (catalogue::qualified_name(resource), resource));
        let undiscovered = Entry::new(UNDISCOVERED.into(), ResourceRef::Undiscovered).tier(Tier::Background);
        let entries = builtin.filter(|(name, _)| wanted.contains_key(name));
        entries.map(|(name, resource)| self.entry(&name, resource)).chain([undiscovered]).collect()
    }
}

impl Cache {
    pub(super) fn follow_all_kinds(&self) {
        let _changing = self.0.changing.lock();
        if self.0.on_demand.all_kinds.is_on && self.0.is_running() {
            let follow = follow_discovery(Arc::downgrade(&self.0), self.0.context.clone());
            *self.0.all_kinds_task.lock() = Some(self.0.context.tasks.spawn(follow));
        }
    }

    fn watch_new_kinds(&self, now: &Kinds, before: &Kinds) {
        let _changing = self.0.changing.lock();
        for (name, resource) in
            now.iter().filter(|(name, kind)| !before.contains_key(*name) && !catalogue::is_builtin(kind))
        {
            // This runs the user's `refine_kinds` closure, whose panic must not stop the other kinds from
            // being added.
            if catch_unwind(AssertUnwindSafe(|| self.watch_kind(name, resource))).is_err() {
                tracing::error!(
                    kind = name,
                    "the closure given to `refine_kinds` panicked; the kind is left out"
                );
            }
        }
    }

    /// Adds and removes entries to match `discovery`, and returns the kinds that are now wanted. It acts only
    /// on the differences from `before`, so that an entry which the program has removed is not added again.
    fn watch_kinds(&self, discovery: &Discovery, before: &Kinds) -> Kinds {
        let mut now = self.0.on_demand.all_kinds.wanted_in(discovery);
        let _changing = self.0.changing.lock();
        self.watch_new_kinds(&now, before);
        let gone: Vec<_> = before.iter().filter(|(name, _)| !now.contains_key(*name)).collect();
        for (name, resource) in gone {
            // An API server that has just started may briefly omit a group from discovery, so an entry that
            // is still synced is kept. If the kind is really gone, the entry's own requests fail and trigger
            // discovery again.
            if self.stores().with_key(name).is_some_and(|store| store.state().is_synced()) {
                now.insert(name.clone(), resource.clone());
            } else if self.mark_discovered(name, false) && self.is_transient_without_handles(name) {
                // This fails only after shutdown.
                let _ = self.remove(name);
            }
        }
        // The placeholder entry exists only until the first discovery has answered.
        if self.stores().with_key(UNDISCOVERED).is_some() && self.remove(UNDISCOVERED).is_ok() {
            for (api_version, cause) in discovery.broken() {
                tracing::warn!(api_version, %cause, "its kinds are left out until it answers");
            }
        }
        now
    }

    fn watch_kind(&self, name: &str, resource: &Resource) {
        if let Some(store) = self.stores().main_entry_of(resource, name) {
            self.mark_discovered(store.key(), true);
            return;
        }
        let mut entry = self.0.on_demand.entry(name, resource);
        entry.tier.get_or_insert(Tier::Background);
        match (self.0.defaults.spec_of(entry), self.find(name)) {
            (Ok(spec), Ok(None)) => {
                self.mark_transient(&spec.key, true);
                self.insert(spec);
            }
            (Ok(_), Ok(Some(_))) => {
                tracing::warn!(kind = name, "another entry has its key; the kind is left out")
            }
            (Err(error), _) => tracing::error!(%error, "the kind is left out"),
            // The cache was shut down.
            (_, Err(_)) => {}
        }
    }
}

async fn follow_discovery(cache: Weak<Shared>, context: Arc<Context>) {
    let _current = context.discovery.keep_current();
    #[cfg(feature = "persist")]
    let mut kinds = watch_saved_kinds(&cache, &context).await.unwrap_or_default();
    #[cfg(not(feature = "persist"))]
    let mut kinds = Kinds::new();
    let mut answer = context.discovery.refreshed().await;
    while !context.discovery.is_stopped() {
        if let (Ok(discovery), Some(cache)) = (answer.result, cache.upgrade().map(Cache)) {
            // Removing an entry visits all its objects, so this runs on a blocking thread.
            let watched = context.tasks.spawn_blocking(move || cache.watch_kinds(&discovery, &kinds));
            kinds = watched.await.unwrap_or_default();
        }
        answer = context.discovery.after(answer.run).await;
    }
}

/// Adds entries for the kinds in the state file, so that they can be read even while the server is
/// unreachable and discovery cannot run.
#[cfg(feature = "persist")]
async fn watch_saved_kinds(cache: &Weak<Shared>, context: &Context) -> Option<Kinds> {
    let persistence = cache.upgrade()?.defaults.persistence.clone()?;
    let saved = persistence.unclaimed_kinds(&context.tasks).await;
    let cache = Cache(cache.upgrade()?);
    let kinds = cache.0.on_demand.all_kinds.wanted_in(&saved);
    cache.watch_new_kinds(&kinds, &Kinds::new());
    Some(kinds)
}

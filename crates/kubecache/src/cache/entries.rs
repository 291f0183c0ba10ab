//! Entries and namespaces that come and go at run time.

use std::sync::Arc;

use kubecache_informer::internal::{EntrySpec, ResolvedScope, ResourceRef, Selection};

use crate::{Cache, Entry, Scope, SetupError, SetupErrorKind, Store, store::LiveEntry};

impl Cache {
    /// Watches one more entry, which starts as soon as its tier has. No other entry lists again.
    ///
    /// Asking again for an entry with the same key and rules shares its watches, and adds any namespaces and
    /// indexes that are new. If that widens it to the cluster and the server refuses, it falls back to the namespaces
    /// that it had, as with [`Scope::widest_allowed`]. An entry that [`open`](Self::open) or `all_kinds` has made is shared
    /// under any spelling of its kind, and keeps its key and tier.
    ///
    /// What is added stays until one [`remove`](Self::remove) ends it for all. For kinds that several users come to and
    /// leave, see [`open`](Self::open).
    ///
    /// # Errors
    /// If the entry is bad, its key is taken by one with other rules, or the cache was shut down.
    pub fn add(&self, entry: Entry) -> Result<Store, SetupError> {
        let spec = self.0.defaults.spec_of(entry)?;
        self.check_online(&spec.key)?;
        let _changing = self.0.changing.lock();
        let Some(existing) = self.find(&spec.key)?.or_else(|| self.spelt_otherwise(&spec)) else {
            return Ok(self.insert(spec));
        };
        let key = &existing.informer.spec().key;
        if !self.selects_the_same(&existing, &spec.selection) {
            if self.is_transient_without_handles(key) {
                self.remove(key)?;
                return Ok(self.insert(spec));
            }
            let problem =
                "it is watched already, with another resource or other rules; give this one another key";
            return Err(SetupError::of_entry(SetupErrorKind::KeyTaken, &spec.key, problem));
        }
        existing.check_indexes(&spec.indexes)?;
        self.change_scope(&existing, |scope| {
            let problem = "it is watched already, and a namespace selector cannot be joined with other namespaces; give this one another key";
            let joined = scope.joined(spec.scope).map(|joined| Scope(Some(joined)));
            joined.ok_or_else(|| SetupError::of_entry(SetupErrorKind::KeyTaken, key, problem))
        })?;
        if let ResourceRef::Known(resource) = spec.selection.resource {
            existing.informer.stay_on(resource);
        }
        spec.indexes.into_iter().try_for_each(|index| existing.add_index(index))?;
        spec.keep_deleted.into_iter().for_each(|retention| existing.informer.keep_deleted(retention));
        self.0.transient.lock().remove(key);
        Ok(Store::live(existing))
    }

    /// The entry that `open` or `all_kinds` has made for the kind that `spec` spells otherwise. The program's own
    /// entries keep the keys that it gave them.
    fn spelt_otherwise(&self, spec: &EntrySpec) -> Option<Arc<LiveEntry>> {
        let ResourceRef::Named(name) = &spec.selection.resource else { return None };
        let stores = Some(self.stores()).filter(|_| name.eq_ignore_ascii_case(&spec.key))?;
        let store = stores.entry_to_share(&stores.kind_called(name)?, name)?;
        let entry = store.live_entry().filter(|_| self.is_transient(store.key()))?;
        self.selects_the_same(entry, &spec.selection).then(|| entry.clone())
    }

    fn selects_the_same(&self, entry: &LiveEntry, wanted: &Selection) -> bool {
        let (key, held) = (&entry.informer.spec().key, &entry.informer.spec().selection);
        let resource = || match &wanted.resource {
            ResourceRef::Named(name) => self.stores().kind_called(name),
            // This would keep the entry on one version, which another caller of `add` may not want.
            ResourceRef::Known(_) if entry.informer.follows_versions() && !self.is_transient(key) => None,
            ResourceRef::Known(resource) => Some(resource.clone()),
            _ => None,
        };
        (held.resource == wanted.resource || resource() == Some(entry.informer.resource()))
            && *held == Selection { resource: held.resource.clone(), ..wanted.clone() }
    }

    /// Stops watching an entry, for all who use it. Subscribers get its objects as deletes with the reason
    /// `unwatched`, and its stores read as stopped. Like the calls below, it takes a key, or any spelling of the kind
    /// of an entry that was given no key of its own.
    ///
    /// This visits every object before it returns. For a very large kind, call it from `spawn_blocking`.
    ///
    /// # Errors
    /// If there is no entry with this key, or the cache was shut down.
    pub fn remove(&self, key: &str) -> Result<(), SetupError> {
        let _changing = self.0.changing.lock();
        let entry = self.require(key)?;
        let key = &*entry.informer.spec().key;
        self.0.transient.lock().remove(key);
        let rest = self.stores().iter().filter(|store| store.key() != key).cloned().collect();
        *self.0.stores.write() = rest;
        self.0.orchestrator.remove(key);
        entry.informer.remove();
        Ok(())
    }

    /// Changes where an entry looks. Namespaces that stay keep their watches, and the rest lands as one
    /// relist against what was held.
    ///
    /// This visits the objects that move or go before it returns. For a very large kind, call it from
    /// `spawn_blocking`.
    ///
    /// # Errors
    /// If there is no entry with this key, the scope is bad, or the cache was shut down.
    pub fn set_scope(&self, key: &str, scope: Scope) -> Result<(), SetupError> {
        self.change_scope(&*self.require(key)?, |_| Ok(scope))
    }

    /// Adds a namespace to an entry's scope, or to its candidates. If it is there already, nothing happens.
    ///
    /// # Errors
    /// As [`set_scope`](Self::set_scope), or if the entry is cluster-wide.
    pub fn add_namespace(&self, key: &str, namespace: &str) -> Result<(), SetupError> {
        self.change_namespaces(key, |names| {
            names.insert(namespace.into());
        })
    }

    /// Takes a namespace out of an entry's scope, or out of the candidates that it was given.
    ///
    /// # Errors
    /// As [`add_namespace`](Self::add_namespace), or if it is the last one.
    pub fn remove_namespace(&self, key: &str, namespace: &str) -> Result<(), SetupError> {
        self.change_namespaces(key, |names| {
            names.remove(namespace);
        })
    }

    fn change_namespaces(
        &self,
        key: &str,
        change: impl FnOnce(&mut std::collections::BTreeSet<String>),
    ) -> Result<(), SetupError> {
        let entry = self.require(key)?;
        let is_namespaced = entry.informer.resource().is_namespaced();
        self.change_scope(&entry, |mut scope| match &mut scope {
            ResolvedScope::Namespaces(names) | ResolvedScope::Widest(names) if is_namespaced => {
                change(names);
                Ok(Scope(Some(scope)))
            }
            ResolvedScope::Labelled(_) if is_namespaced => {
                let problem =
                    "its namespaces are chosen by their labels; label the namespace, or set another scope";
                Err(SetupError::of_entry(SetupErrorKind::InvalidScope, key, problem))
            }
            _ => Err(SetupError::cluster_wide(key)),
        })
    }

    fn change_scope(
        &self,
        entry: &LiveEntry,
        change: impl FnOnce(ResolvedScope) -> Result<Scope, SetupError>,
    ) -> Result<(), SetupError> {
        let key = &entry.informer.spec().key;
        self.check_online(key)?;
        entry.informer.change_scope(|scope| self.0.defaults.resolve_scope(key, change(scope)?))
    }

    pub(super) fn check_online(&self, key: &str) -> Result<(), SetupError> {
        let problem =
            "the cache is offline, and has only what its state file holds; save a file that has this too";
        match self.0.context.is_offline() {
            true => Err(SetupError::of_entry(SetupErrorKind::NotWatched, key, problem)),
            false => Ok(()),
        }
    }

    pub(crate) fn insert(&self, spec: EntrySpec) -> Store {
        let entry = Arc::new(LiveEntry::new(spec, &self.0));
        #[cfg(feature = "persist")]
        self.0.defaults.persistence.iter().for_each(|persistence| persistence.adopt(&entry));
        let store = Store::live(entry.clone());
        self.0.stores.write().push(store.clone());
        entry.informer.add_to(&self.0.orchestrator);
        store
    }

    pub(super) fn find(&self, key: &str) -> Result<Option<Arc<LiveEntry>>, SetupError> {
        if !self.0.is_running() {
            return Err(SetupError::stopped());
        }
        Ok(self.0.stores.read().with_key(key).and_then(Store::live_entry).cloned())
    }

    fn require(&self, key: &str) -> Result<Arc<LiveEntry>, SetupError> {
        self.find(&self.stores().key_meant_by(key))?.ok_or_else(|| SetupError::not_watched(key))
    }
}

//! Entries and namespaces that come and go at run time.

use std::sync::Arc;

use kubecache_informer::internal::{EntrySpec, ResolvedScope};

use crate::{Cache, Entry, Scope, SetupError, SetupErrorKind, Store, store::LiveEntry};

impl Cache {
    /// Watches one more entry, which starts as soon as its tier has. No other entry lists again.
    ///
    /// Asking again for an entry with the same key and rules shares its watches, and adds any namespaces and
    /// indexes that are new. If that widens it to the cluster and the server refuses, it falls back to the namespaces
    /// that it had, as with [`Scope::widest_allowed`]. Entries are not reference-counted: one [`remove`](Self::remove) ends it for all.
    ///
    /// # Errors
    /// If the entry is bad, its key is taken by one with other rules, or the cache was shut down.
    pub fn add(&self, entry: Entry) -> Result<Store, SetupError> {
        let spec = self.0.defaults.spec_of(entry)?;
        let _changing = self.0.changing.lock();
        let Some(existing) = self.find(&spec.key)? else { return Ok(self.insert(spec)) };
        if existing.informer.spec().selection != spec.selection {
            let problem =
                "it is watched already, with another resource or other rules; give this one another key";
            return Err(SetupError::of_entry(SetupErrorKind::KeyTaken, &spec.key, problem));
        }
        existing.check_indexes(&spec.indexes)?;
        self.change_scope(&existing, |scope| Ok(Scope(Some(scope.joined(spec.scope)))))?;
        spec.indexes.into_iter().try_for_each(|index| existing.add_index(index))?;
        Ok(Store::live(existing))
    }

    /// Stops watching an entry. Subscribers get its objects as deletes with the reason `unwatched`, and its
    /// stores read as stopped.
    ///
    /// This visits every object before it returns. For a very large kind, call it from `spawn_blocking`.
    ///
    /// # Errors
    /// If there is no entry with this key, or the cache was shut down.
    pub fn remove(&self, key: &str) -> Result<(), SetupError> {
        let _changing = self.0.changing.lock();
        let entry = self.require(key)?;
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
            _ => Err(SetupError::cluster_wide(key)),
        })
    }

    fn change_scope(
        &self,
        entry: &LiveEntry,
        change: impl FnOnce(ResolvedScope) -> Result<Scope, SetupError>,
    ) -> Result<(), SetupError> {
        let key = &entry.informer.spec().key;
        entry.informer.change_scope(|scope| self.0.defaults.resolve_scope(key, change(scope)?))
    }

    pub(super) fn insert(&self, spec: EntrySpec) -> Store {
        let entry =
            Arc::new(LiveEntry::new(spec, &self.0.context, &self.0.orchestrator, self.0.client.clone()));
        let store = Store::live(entry.clone());
        self.0.stores.write().push(store.clone());
        entry.informer.add_to(&self.0.orchestrator);
        store
    }

    fn find(&self, key: &str) -> Result<Option<Arc<LiveEntry>>, SetupError> {
        if !*self.0.running.read() {
            return Err(SetupError::stopped());
        }
        Ok(self.0.stores.read().with_key(key).and_then(Store::live_entry).cloned())
    }

    fn require(&self, key: &str) -> Result<Arc<LiveEntry>, SetupError> {
        self.find(key)?.ok_or_else(|| SetupError::not_watched(key))
    }
}

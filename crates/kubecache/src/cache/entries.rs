//! Entries and namespaces that come and go at run time.

use std::sync::Arc;

use crate::{
    Cache, Entry, Scope, SetupError, SetupErrorKind, Store,
    entry::Spec,
    scope::Reach,
    watched::{Watched, is_cluster_wide},
};

impl Cache {
    /// Watches one more entry, which starts as soon as its tier has. No other entry lists again.
    ///
    /// Asking again for an entry with the same key and rules shares its watches, and adds any namespaces and
    /// indexes that are new. Askers are not counted: one [`remove`](Self::remove) ends it for all.
    ///
    /// # Errors
    /// If the entry is bad, its key is taken by one with other rules, or the cache was shut down.
    pub fn add(&self, entry: Entry) -> Result<Store, SetupError> {
        let spec = Spec::new(entry, &self.0.context.settings)?;
        let _changing = self.0.changing.lock();
        let Some(existing) = self.find(&spec.key)? else { return Ok(self.insert(spec)) };
        if existing.spec.content != spec.content {
            let problem =
                "it is watched already, with another resource or other rules; give this one another key";
            return Err(SetupError::of_entry(SetupErrorKind::KeyTaken, &spec.key, problem));
        }
        existing.check_indexes(&spec.indexes)?;
        existing.change_reach(|reach| Ok(reach.joined(spec.reach)))?;
        spec.indexes.into_iter().try_for_each(|index| existing.add_index(index))?;
        Ok(Store::live(existing, self.0.orchestrator.clone()))
    }

    /// Stops watching an entry. Subscribers get its objects as deletes with the reason `unwatched`, and its
    /// stores read as stopped.
    ///
    /// # Errors
    /// If there is no entry with this key, or the cache was shut down.
    pub fn remove(&self, key: &str) -> Result<(), SetupError> {
        let _changing = self.0.changing.lock();
        let watched = self.require(key)?;
        let rest = self.stores().iter().filter(|store| store.key() != key).cloned().collect();
        *self.0.stores.write() = rest;
        self.0.orchestrator.remove(key);
        watched.remove();
        Ok(())
    }

    /// Changes where an entry looks. Namespaces that stay keep their watches, and the rest lands as one
    /// relist against what was held.
    ///
    /// # Errors
    /// If there is no entry with this key, the scope is bad, or the cache was shut down.
    pub fn set_scope(&self, key: &str, scope: Scope) -> Result<(), SetupError> {
        self.require(key)?.change_reach(|_| Ok(scope.0))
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
        let watched = self.require(key)?;
        let is_namespaced = watched.resource().is_namespaced();
        watched.change_reach(|mut reach| match &mut reach {
            Reach::Namespaces(names) | Reach::Widest(names) if is_namespaced => {
                change(names);
                Ok(reach)
            }
            _ => Err(is_cluster_wide(key)),
        })
    }

    pub(super) fn insert(&self, spec: Spec) -> Store {
        let watched = Watched::new(spec, self.0.context.clone());
        let store = Store::live(watched.clone(), self.0.orchestrator.clone());
        let all = self.stores().iter().cloned().chain([store.clone()]).collect();
        *self.0.stores.write() = all;
        self.0.orchestrator.add(watched);
        store
    }

    fn find(&self, key: &str) -> Result<Option<Arc<Watched>>, SetupError> {
        if !*self.0.running.read() {
            return Err(SetupError::stopped());
        }
        Ok(self.0.watched().into_iter().find(|watched| watched.spec.key == key))
    }

    fn require(&self, key: &str) -> Result<Arc<Watched>, SetupError> {
        self.find(key)?.ok_or_else(|| SetupError::not_watched(key))
    }
}

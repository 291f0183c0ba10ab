//! Adding and removing entries and namespaces while the cache runs.

use std::sync::Arc;

use kubecache_informer::internal::{EntrySpec, ResolvedScope, ResourceRef, Selection};

use crate::{Cache, Entry, Scope, SetupError, SetupErrorKind, Store, store::LiveEntry};

impl Cache {
    /// Adds an entry to the cache and returns its store. The entry starts as soon as its tier has started.
    /// Other entries are not affected.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubecache::{Cache, Entry};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let api = kubecache_testkit::FakeApi::new();
    /// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
    /// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
    /// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
    /// # });
    /// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
    /// let cache = Cache::builder(api.client()).build()?;
    /// cache.start();
    ///
    /// let pods = cache.add(Entry::of::<Pod>())?;
    /// pods.synced().await?;
    /// assert_eq!(pods.count()?, 3);
    ///
    /// cache.remove("pods")?;
    /// assert!(pods.count().is_err());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// If an entry with the same key, selectors and transforms exists, it is shared, and gains any new
    /// namespaces and indexes. If that widens it to the whole cluster and the server forbids that, it falls
    /// back to the namespaces that it had, as with [`Scope::widest_allowed`]. An entry that
    /// [`open`](Self::open) or `all_kinds` created is shared under any spelling of its kind, and keeps its
    /// key and tier.
    ///
    /// Entries are not reference-counted: one call to [`remove`](Self::remove) stops the entry for all its
    /// users. For a kind that should be watched only while somebody uses it, see [`open`](Self::open).
    ///
    /// # Errors
    /// If the entry is invalid, its key belongs to an entry with other selectors or transforms, or the cache
    /// was shut down.
    pub fn add(&self, entry: Entry) -> Result<Store, SetupError> {
        let spec = self.0.defaults.spec_of(entry)?;
        self.check_online(&spec.key)?;
        let _changing = self.0.changing.lock();
        let Some(existing) = self.find(&spec.key)?.or_else(|| self.entry_under_other_name(&spec)) else {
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

    /// Finds an entry that `open` or `all_kinds` created for the same kind under another spelling. Entries
    /// that the program added itself are not considered, because they must keep the keys that it gave them.
    fn entry_under_other_name(&self, spec: &EntrySpec) -> Option<Arc<LiveEntry>> {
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
            // Sharing would pin the entry to one API version, which an earlier caller of `add` may not want.
            ResourceRef::Known(_) if entry.informer.follows_versions() && !self.is_transient(key) => None,
            ResourceRef::Known(resource) => Some(resource.clone()),
            _ => None,
        };
        (held.resource == wanted.resource || resource() == Some(entry.informer.resource()))
            && *held == Selection { resource: held.resource.clone(), ..wanted.clone() }
    }

    /// Stops watching an entry, for all its users. Subscribers receive a delete with the reason `unwatched`
    /// for each object, and reads of its stores fail as stopped.
    ///
    /// `key` is the entry's key. If the entry has its default key, any spelling of its kind works too. The
    /// same holds for [`set_scope`](Self::set_scope) and the methods that add or remove a namespace.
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
        #[cfg(feature = "graph")]
        self.0.defaults.relations.iter().for_each(kubecache_graph::internal::forget_answers);
        Ok(())
    }

    /// Changes the namespaces that an entry watches. Namespaces that stay keep their watches. The others are
    /// listed and compared with the objects that the entry held, so subscribers see only the differences.
    ///
    /// This visits the objects that move or go before it returns. For a very large kind, call it from
    /// `spawn_blocking`.
    ///
    /// # Errors
    /// If there is no entry with this key, the scope is bad, or the cache was shut down.
    pub fn set_scope(&self, key: &str, scope: Scope) -> Result<(), SetupError> {
        self.change_scope(&*self.require(key)?, |_| Ok(scope))
    }

    /// Adds a namespace to an entry's scope, or to the candidates of [`Scope::widest_allowed`]. If it is
    /// already there, nothing happens.
    ///
    /// # Errors
    /// As [`set_scope`](Self::set_scope), or if the entry is cluster-wide.
    pub fn add_namespace(&self, key: &str, namespace: &str) -> Result<(), SetupError> {
        self.change_namespaces(key, |names| {
            names.insert(namespace.into());
        })
    }

    /// Removes a namespace from an entry's scope, or from the candidates given to [`Scope::widest_allowed`].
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

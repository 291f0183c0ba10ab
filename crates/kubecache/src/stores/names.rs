//! Finding an entry by its key, or by any spelling of its kind.

use kubecache_informer::internal::ResourceRef;
use kubecache_lister::internal::names_a_version;

use crate::{
    Discovery, ReadError, ReadErrorKind, Resource, ServedResource, Store, Stores,
    catalogue::{UNDISCOVERED, default_key, is_same_kind, versioned_name},
};

impl Stores {
    /// Returns the store with this key, or else a store of the kind that `name` refers to in any spelling
    /// that kubectl accepts: `Pod`, `po`, `deployments.apps`. If several entries watch the kind, pass the key
    /// of the one you want.
    ///
    /// Outside the 28 built-in kinds, short names are known once the cache has run discovery.
    ///
    /// # Errors
    /// If there is none, or `all_kinds` is still waiting for discovery.
    pub fn store_named(&self, name: &str) -> Result<Store, ReadError> {
        let is_called = |store: &&Store| {
            let collection = store.collection();
            collection.resource().kind() == name || collection.resource().plural() == name
        };
        let found = self.with_key(name).or_else(|| self.iter().find(is_called)).or_else(|| {
            let kind = self.kind_called(name)?;
            self.main_entry_of(&kind, name)
                .or_else(|| self.iter().find(|store| self.holds(store, &kind, name)))
        });
        found.cloned().ok_or_else(|| match self.may_be_undiscovered(name) {
            true => ReadError::new(
                ReadErrorKind::Loading,
                name,
                "discovery has not answered yet; wait for it, or try again shortly",
            ),
            false => ReadError::kind_not_watched(name),
        })
    }

    /// Whether `all_kinds` may yet add an entry for `name`, once discovery has answered.
    pub(crate) fn may_be_undiscovered(&self, name: &str) -> bool {
        self.with_key(UNDISCOVERED).is_some() && Discovery::builtin().resolve(name).is_err()
    }

    /// Resolves `name` to an entry's key, for calls that change or subscribe to entries. The entry need not
    /// exist yet. An entry with a custom key never matches the name of its kind, so that `remove("pods")`
    /// cannot remove it by accident.
    pub(crate) fn key_meant_by(&self, name: &str) -> String {
        let main_key = || {
            let kind = self.kind_called(name)?;
            match self.main_entry_of(&kind, name) {
                Some(store) => Some(store.key().into()),
                None => (!names_a_version(name, &kind)).then(|| default_key(&kind)),
            }
        };
        self.with_key(name).map(|store| store.key().into()).or_else(main_key).unwrap_or_else(|| name.into())
    }

    /// Finds the entry of `kind` that has no custom key. If `name` includes a version, the entry must have
    /// that version.
    pub(crate) fn main_entry_of(&self, kind: &Resource, name: &str) -> Option<&Store> {
        self.main_entries_of(kind, name).next()
    }

    fn main_entries_of(&self, kind: &Resource, name: &str) -> impl Iterator<Item = &Store> {
        let is_keyed_by_its_name = move |store: &&Store| {
            let resource = store.entry_behind().map(|entry| &entry.informer.spec().selection.resource);
            let Some(ResourceRef::Named(given)) = resource else { return false };
            // An entry that was requested in a specific version does not match a name without a version.
            given.eq_ignore_ascii_case(store.key())
                && (names_a_version(name, kind) || !names_a_version(given, &self.resource_of(store)))
        };
        let candidates =
            self.with_key(&default_key(kind)).into_iter().chain(self.iter().filter(is_keyed_by_its_name));
        candidates.filter(move |store| self.holds(store, kind, name))
    }

    /// Like `main_entry_of`, for a caller that will keep using the entry. If `name` includes a version, an
    /// entry that may move to another version does not match.
    pub(crate) fn entry_to_share(&self, kind: &Resource, name: &str) -> Option<&Store> {
        let may_move = |store: &Store| {
            store
                .entry_behind()
                .is_some_and(|entry| !entry.informer.is_resolved() || entry.informer.follows_versions())
        };
        match names_a_version(name, kind) {
            true => self
                .main_entries_of(kind, name)
                .find(|store| !may_move(store) || store.key() == versioned_name(kind)),
            false => self.main_entry_of(kind, name),
        }
    }

    /// Resolves `name` to a resource, as far as that is possible without a request.
    pub(crate) fn kind_called(&self, name: &str) -> Option<Resource> {
        let resolve = |discovery: &Discovery| discovery.resolve(name).ok().cloned();
        let watched = |store: &Store| ServedResource::new(store.collection().resource().clone(), &[]);
        resolve(Discovery::builtin())
            .or_else(|| resolve(self.discovery.as_ref()?))
            .or_else(|| resolve(&self.iter().map(watched).collect()))
    }

    fn holds(&self, store: &Store, kind: &Resource, name: &str) -> bool {
        let held = self.resource_of(store);
        is_same_kind(&held, kind) && (held.version() == kind.version() || !names_a_version(name, kind))
    }

    /// The resource that the store holds, or will hold once its entry has resolved its name.
    fn resource_of(&self, store: &Store) -> Resource {
        let unresolved =
            store.entry_behind().map(|entry| &entry.informer).filter(|informer| !informer.is_resolved());
        let to_be_held = unresolved.and_then(|informer| match &informer.spec().selection.resource {
            ResourceRef::Named(given) => self.discovery.as_ref()?.resolve(given).ok().cloned(),
            _ => None,
        });
        to_be_held.unwrap_or_else(|| store.collection().resource().clone())
    }
}

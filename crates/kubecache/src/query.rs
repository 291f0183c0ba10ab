use std::{fmt, marker::PhantomData};

use k8s_openapi::api::core::v1::Service;
use kubecache_store::{Filter, internal::namespaces_of};
use serde_json::Value;

use crate::{
    IndexKey, IntoSelector, Listing, Object, ObjectKey, ReadError, ReadErrorKind, Selector, SelectorError,
    Store, WaitError, store::cannot_wait_for_writes,
};

/// A question to one store, answered from its indexes. Conditions add up.
#[must_use = "end a query with `list`, `exact`, `partial`, `count` or `keys`"]
pub struct Query<K = Value> {
    store: Store,
    filter: Result<Filter, SelectorError>,
    decodes_to: PhantomData<fn() -> K>,
}

impl<K> Query<K> {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, filter: Ok(Filter::default()), decodes_to: PhantomData }
    }

    fn with(mut self, change: impl FnOnce(Filter) -> Filter) -> Self {
        self.filter = self.filter.map(change);
        self
    }

    /// Only this namespace, and any given before. See [`namespaces`](Self::namespaces).
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespaces([namespace])
    }

    /// Only these namespaces, and any given before. An empty set finds nothing.
    ///
    /// This is no way to hold a viewer to their rights: a later call widens the query, and a cluster-scoped kind
    /// ignores it, so that `namespaces([])` finds every node. Use [`Cache::restricted`](crate::Cache::restricted).
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|filter| filter.namespaces(namespaces))
    }

    /// Only objects whose labels match.
    pub fn labels(mut self, selector: impl IntoSelector) -> Self {
        self.filter = self.filter.and_then(|filter| Ok(filter.labels(selector.into_selector()?)));
        self
    }

    /// Only the pods that `service` selects, which are in its namespace. Without a selector it selects none.
    pub fn selected_by(mut self, service: &Service) -> Self {
        let labels = Selector::of_service(service.spec.iter().flat_map(|spec| &spec.selector).flatten());
        self.filter = self.filter.and_then(|filter| Ok(filter.labels(labels?)));
        self.namespace(service.metadata.namespace.as_deref().unwrap_or_default())
    }

    /// Only objects whose fields match, as in `status.phase=Running,spec.nodeName!=node-1`. Any
    /// [`FieldPath`](crate::FieldPath) will do. A missing field is empty, or `false` or `0` where a built-in kind leaves
    /// those out.
    ///
    /// This reads each object that meets the other conditions; for a frequent question, add an index.
    pub fn fields(mut self, selector: &str) -> Self {
        self.filter = self.filter.and_then(|filter| Ok(filter.fields(selector.parse()?)));
        self
    }

    /// Only the object with this uid. An empty uid finds nothing.
    pub fn uid(self, uid: &str) -> Self {
        self.with(|filter| filter.uid(uid))
    }

    /// Only objects that name this uid as an owner.
    pub fn owner(self, uid: &str) -> Self {
        self.with(|filter| filter.owner(uid))
    }

    /// Only objects with a key in `index` that starts with these components.
    pub fn index(self, index: &str, leading: impl Into<IndexKey>) -> Self {
        self.with(|filter| filter.index(index, leading))
    }

    /// Only objects that have a key in `index` in common with `object`.
    pub fn sharing(self, index: &str, object: &Object<K>) -> Self {
        self.with(|filter| filter.sharing(index, object))
    }

    /// Starts the page after this key, such as a listing's [`next_page`](Listing::next_page).
    pub fn after(self, key: impl Into<ObjectKey>) -> Self {
        self.with(|filter| filter.after(key))
    }

    /// Ends the page after so many objects.
    pub fn limit(self, limit: usize) -> Self {
        self.with(|filter| filter.limit(limit))
    }

    /// The same query, once the store holds every write to its namespaces that has gone through the
    /// [cached client](crate::Cache::cached_client), however long ago. With no such write outstanding it returns at
    /// once, and asks the server nothing. If the objects go back to a state file, it first waits for a real list.
    ///
    /// A write whose outcome is unknown is waited out for the [write timeout](crate::CacheBuilder::write_timeout),
    /// since it may take effect until then. Name the namespace first, so that writes elsewhere do not hold this up.
    ///
    /// # Errors
    /// If it cannot be sure within 30 s more. The writes stay remembered, so a later read waits for them too.
    /// On a restricted view it always fails.
    pub async fn consistent(self) -> Result<Self, WaitError> {
        if self.store.is_restricted() {
            return Err(cannot_wait_for_writes(self.store.key()));
        }
        let (Some(entry), Ok(filter)) = (self.store.live_entry(), &self.filter) else { return Ok(self) };
        match namespaces_of(filter).filter(|_| self.store.reader().collection().resource().is_namespaced()) {
            Some(namespaces) => {
                for namespace in namespaces {
                    entry.until_own_writes_show(Some(namespace), None).await?;
                }
            }
            None => entry.until_own_writes_show(None, None).await?,
        }
        Ok(self)
    }

    /// The objects, by namespace and then name. An object that the query's index has failed on is left out, and
    /// named among the [gaps](Listing::gaps); [`exact`](Self::exact) fails instead.
    ///
    /// # Errors
    /// If the query is wrong, or a namespace that it is about cannot be read now.
    pub fn list(&self) -> Result<Listing<K>, ReadError> {
        self.partial()?.complete()
    }

    /// The objects, with no gap of any kind.
    ///
    /// # Errors
    /// As [`list`](Self::list), or if the query's index has failed on an object, which might have matched.
    pub fn exact(&self) -> Result<Listing<K>, ReadError> {
        self.partial()?.exact()
    }

    /// The objects that can be read now, with the [gaps](Listing::gaps).
    ///
    /// # Errors
    /// Only if the query is wrong.
    pub fn partial(&self) -> Result<Listing<K>, ReadError> {
        let invalid = |error| {
            ReadError::new(ReadErrorKind::InvalidQuery, self.store.reader().collection().key(), error)
        };
        Ok(self.store.reader().select(self.filter.as_ref().map_err(invalid)?)?.cast())
    }

    /// How many objects match, on all pages.
    ///
    /// # Errors
    /// As [`exact`](Self::exact).
    pub fn count(&self) -> Result<usize, ReadError> {
        Ok(self.clone().limit(0).exact()?.total())
    }

    /// The objects' keys.
    ///
    /// # Errors
    /// As [`exact`](Self::exact).
    pub fn keys(&self) -> Result<Vec<ObjectKey>, ReadError> {
        Ok(self.exact()?.iter().map(Object::key).collect())
    }
}

impl<K> Clone for Query<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), filter: self.filter.clone(), decodes_to: PhantomData }
    }
}

impl<K> fmt::Debug for Query<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("filter", &self.filter).finish_non_exhaustive()
    }
}

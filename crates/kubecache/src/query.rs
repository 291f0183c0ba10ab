use std::{fmt, marker::PhantomData};

use kubecache_store::{Filter, internal::namespaces_of};
use serde_json::Value;

use crate::{
    IndexKey, IntoSelector, Listing, Object, ObjectKey, ReadError, ReadErrorKind, SelectorError, Store,
    WaitError, store::cannot_wait_for_writes,
};

/// A query of one store, answered from its indexes. Get one from [`Store::query`]. An object must meet all
/// the conditions.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use kubecache::ReadErrorKind;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
/// # cache.start();
/// # cache.all_synced().await?;
/// let pods = cache.store::<Pod>()?;
/// let web = pods.query().namespace("shop").labels("app=web");
/// assert_eq!(web.clone().fields("spec.nodeName=n2").count()?, 1);
///
/// let first = web.clone().limit(1).list()?;
/// let second = web.after(first.next_page().unwrap()).limit(1).list()?;
/// assert_eq!((first[0].name(), second[0].name(), first.total()), ("web-0", "web-1", 2));
///
/// assert_eq!(pods.query().labels("app in web").list().unwrap_err().kind(), ReadErrorKind::InvalidQuery);
/// # Ok(())
/// # }
/// ```
///
/// An invalid selector or an unknown index is reported when the query runs. The method that runs it also
/// decides what happens if a part of the answer is missing:
///
/// | Method | A namespace cannot be read | The index has failed on an object |
/// |---|---|---|
/// | [`partial`](Self::partial) | Reports a gap | Reports a gap |
/// | [`list`](Self::list) | Fails | Reports a gap |
/// | [`exact`](Self::exact), [`count`](Self::count), [`keys`](Self::keys) | Fails | Fails |
///
/// Use `exact` before you act on an absence, such as by deleting what seems unused. Each run reads the store
/// as it is then, so query a [frozen](Store::freeze) store if several pages must agree.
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

    /// Searches this namespace, in addition to any given before. See [`namespaces`](Self::namespaces).
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespaces([namespace])
    }

    /// Searches only these namespaces, in addition to any given before. An empty set finds nothing.
    ///
    /// Do not use this for access control. A later call widens the query, and a cluster-scoped kind ignores
    /// it, so that `namespaces([])` finds every node. Use `Cache::restricted` instead, with the feature
    /// `restricted`.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|filter| filter.namespaces(namespaces))
    }

    /// Keeps only the objects that match a label selector.
    pub fn labels(mut self, selector: impl IntoSelector) -> Self {
        self.filter = self.filter.and_then(|filter| Ok(filter.labels(selector.into_selector()?)));
        self
    }

    /// Keeps only the objects whose fields match, as in `status.phase=Running,spec.nodeName!=node-1`. Any
    /// [`FieldPath`](crate::FieldPath) is allowed. A missing field counts as empty, or as `false` or `0`
    /// where a built-in kind omits those values.
    ///
    /// This has to read each object that meets the other conditions. For a frequent query, add an index
    /// instead.
    pub fn fields(mut self, selector: &str) -> Self {
        self.filter = self.filter.and_then(|filter| Ok(filter.fields(selector.parse()?)));
        self
    }

    /// Keeps only the object with this uid. An empty uid finds nothing.
    pub fn uid(self, uid: &str) -> Self {
        self.with(|filter| filter.uid(uid))
    }

    /// Keeps only the objects that have this uid in their owner references.
    pub fn owner(self, uid: &str) -> Self {
        self.with(|filter| filter.owner(uid))
    }

    /// Keeps only the objects whose key in `index` starts with these components.
    pub fn index(self, index: &str, leading: impl Into<IndexKey>) -> Self {
        self.with(|filter| filter.index(index, leading))
    }

    /// Keeps only the objects that share a key in `index` with `object`, such as the pods on the same node.
    pub fn sharing(self, index: &str, object: &Object<K>) -> Self {
        self.with(|filter| filter.sharing(index, object))
    }

    /// Starts the page after this key, such as a listing's [`next_page`](Listing::next_page).
    pub fn after(self, key: impl Into<ObjectKey>) -> Self {
        self.with(|filter| filter.after(key))
    }

    /// Returns at most `limit` objects. [`Listing::total`] still counts all matches.
    pub fn limit(self, limit: usize) -> Self {
        self.with(|filter| filter.limit(limit))
    }

    /// Waits until the store shows every write to the query's namespaces that was made through the cached
    /// client, and then returns the query. If no such write is outstanding,
    /// this returns at once and sends no request. If the objects came from a state file, it first waits for a
    /// real list.
    ///
    /// A write whose outcome is unknown may take effect until the write timeout has passed, so this waits
    /// that long after one. Set the namespace before you call this, so that writes to other namespaces do not
    /// delay it.
    ///
    /// # Errors
    /// If the writes cannot be confirmed within a further 30 s. They stay recorded, so a later call waits for
    /// them again. On a restricted view this always fails.
    pub async fn consistent(self) -> Result<Self, WaitError> {
        if self.store.is_restricted() {
            return Err(cannot_wait_for_writes(self.store.key()));
        }
        let (Some(entry), Ok(filter)) = (self.store.live_entry(), &self.filter) else { return Ok(self) };
        match namespaces_of(filter).filter(|_| self.store.reader().collection().resource().is_namespaced()) {
            Some(namespaces) => {
                // Wait for all at once, or their timeouts would add up.
                let waits =
                    namespaces.iter().map(|namespace| entry.until_own_writes_show(Some(namespace), None));
                futures::future::try_join_all(Vec::from_iter(waits)).await?;
            }
            None => entry.until_own_writes_show(None, None).await?,
        }
        Ok(self)
    }

    /// Returns the matching objects, sorted by namespace and name. If the query's index has failed on an
    /// object, that object is left out and named among the [gaps](Listing::gaps). Use [`exact`](Self::exact)
    /// to fail instead.
    ///
    /// # Errors
    /// If the query is invalid, or one of its namespaces cannot be read now.
    pub fn list(&self) -> Result<Listing<K>, ReadError> {
        self.partial()?.complete()
    }

    /// Returns the matching objects, but only if the answer has no gaps.
    ///
    /// # Errors
    /// As [`list`](Self::list), or if the query's index has failed on an object, which might have matched.
    pub fn exact(&self) -> Result<Listing<K>, ReadError> {
        self.partial()?.exact()
    }

    /// Returns the matching objects that can be read now. Check the [gaps](Listing::gaps) to see what is
    /// missing.
    ///
    /// # Errors
    /// Only if the query is invalid.
    pub fn partial(&self) -> Result<Listing<K>, ReadError> {
        let invalid = |error| {
            ReadError::new(ReadErrorKind::InvalidQuery, self.store.reader().collection().key(), error)
        };
        Ok(self.store.reader().select(self.filter.as_ref().map_err(invalid)?)?.cast())
    }

    /// Returns the number of matching objects, across all pages.
    ///
    /// # Errors
    /// As [`exact`](Self::exact).
    pub fn count(&self) -> Result<usize, ReadError> {
        Ok(self.clone().limit(0).exact()?.total())
    }

    /// Returns the namespaces and names of the matching objects.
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

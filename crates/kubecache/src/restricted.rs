//! The cache as one viewer may read it.

mod grants;
mod reviews;
mod rights;
mod viewer;

use std::{fmt, sync::Arc};

use kubecache_diagnostics::EntryStatus;
use kubecache_fanout::Subscribe;
pub use rights::Rights;
pub(crate) use viewer::Viewer;

use crate::{Cache, Kind, Object, Owned, ReadError, Status, Store, Stores};

/// The reading side of a [`Cache`], narrowed to one viewer's [`Rights`]. It shares the cache's stores and tables, and
/// starts no watch. Clones share the remembered reviews, so keep one for each viewer. Like a clone of the cache, it keeps
/// that running.
///
/// What is denied reads as forbidden, and what is not reviewed yet as loading: await [`Store::synced_in`] or
/// [`Store::synced`] first. A read that names no namespace gets the allowed ones, and is told nothing of the others.
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod};
/// use kubecache::{Cache, ReadErrorKind, Rights};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # for namespace in ["shop", "vault"] {
/// #     api.apply(serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": "web"}}))?;
/// # }
/// let cache = Cache::builder(api.client()).builtin_kinds().build()?;
/// cache.start();
/// cache.all_synced().await?;
///
/// let theirs = cache.restricted(Rights::none().allow(["pods"], ["shop"]));
/// assert_eq!((cache.store::<Pod>()?.count()?, theirs.store::<Pod>()?.count()?), (2, 1));
/// assert_eq!(theirs.store::<Pod>()?.get("vault", "web").unwrap_err().kind(), ReadErrorKind::Forbidden);
/// assert_eq!(theirs.store::<Node>()?.count().unwrap_err().kind(), ReadErrorKind::Forbidden);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Restricted {
    cache: Cache,
    viewer: Arc<Viewer>,
}

impl Cache {
    /// The same reads, narrowed to these rights. Nothing on the result leads back to this cache, or changes it.
    pub fn restricted(&self, rights: Rights) -> Restricted {
        Restricted { cache: self.clone(), viewer: Arc::new(Viewer::new(rights, self)) }
    }
}

impl Restricted {
    /// Every entry's store, also those that read as forbidden.
    pub fn stores(&self) -> Stores {
        self.narrow(&self.cache.stores())
    }

    /// As [`Cache::store`].
    ///
    /// # Errors
    /// If no entry watches `K`.
    pub fn store<K: Kind>(&self) -> Result<Store<K>, ReadError> {
        Ok(self.cache.store::<K>()?.for_viewer(&self.viewer))
    }

    /// As [`Cache::store_named`].
    ///
    /// # Errors
    /// If there is no such entry.
    pub fn store_named(&self, name: &str) -> Result<Store, ReadError> {
        Ok(self.cache.store_named(name)?.for_viewer(&self.viewer))
    }

    /// As [`Cache::freeze`]. The objects stand still, but the rights do not: what is revoked can no longer be read there.
    ///
    /// # Errors
    /// If an entry is not watched.
    pub fn freeze(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Stores, ReadError> {
        Ok(self.narrow(&self.cache.freeze(names)?))
    }

    /// See [`Stores::children_of`].
    ///
    /// # Errors
    /// If the viewer may not list one of the kinds there, or the cache cannot tell.
    pub fn children_of<K>(&self, owner: &Object<K>) -> Result<Vec<Object>, ReadError> {
        self.stores().children_of(owner)
    }

    /// See [`Stores::owned_by`].
    pub fn owned_by(&self, uid: &str) -> Owned {
        self.stores().owned_by(uid)
    }

    /// See [`Stores::owner_of`].
    ///
    /// # Errors
    /// If the viewer may not list the owner's kind there, or the cache cannot tell.
    pub fn owner_of<K>(&self, object: &Object<K>) -> Result<Option<Object>, ReadError> {
        self.stores().owner_of(object)
    }

    /// Begins a subscription to what the viewer may list and watch, in every entry. Objects to which the viewer loses
    /// those rights are deleted with the reason `unwatched`, and those to which they gain them are added.
    pub fn subscribe(&self) -> Subscribe {
        self.viewer.narrow(self.cache.subscribe())
    }

    /// The status as the viewer may see it: each entry's state and number of objects in the allowed namespaces. This
    /// asks for their rights to every kind.
    pub fn status(&self) -> Status {
        let (mut status, stores) = (self.cache.status(), self.stores());
        let narrowed = |full: EntryStatus| {
            let partitions = stores.with_key(&full.key)?.reader().partitions();
            let mut entry = EntryStatus::new(full.key, full.resource, full.tier, partitions);
            (entry.promoted, entry.optional, entry.encoding) = (full.promoted, full.optional, full.encoding);
            Some(entry)
        };
        status.entries = status.entries.into_iter().filter_map(narrowed).collect();
        status
    }

    /// Calls `read`, waits for the reviews that it has started, and calls it again, until it meets no right that is not
    /// reviewed yet. Use it for reads of many kinds, such as [`status`](Self::status). It does not wait for a kind to load.
    pub async fn once_reviewed<T>(&self, read: impl FnMut() -> T) -> T {
        self.viewer.once_reviewed(read).await
    }

    /// Has every right reviewed again before it is next used, as after a change to a RoleBinding.
    pub fn forget_reviews(&self) {
        self.viewer.forget_reviews();
    }

    fn narrow(&self, full: &Stores) -> Stores {
        let mut stores: Stores = full.iter().map(|store| store.for_viewer(&self.viewer)).collect();
        stores.discovery.clone_from(&full.discovery);
        stores
    }
}

impl fmt::Debug for Restricted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restricted").finish_non_exhaustive()
    }
}

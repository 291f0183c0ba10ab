//! The cache as one viewer may read it.

mod grants;
mod reviews;
mod rights;
mod viewer;

use std::{fmt, sync::Arc};

use kubecache_diagnostics::EntryStatus;
use kubecache_fanout::Subscribe;
pub(crate) use reviews::ReviewPermits;
pub use rights::Rights;
use viewer::AppliedRights;

use crate::{Cache, Kind, Object, Owned, ReadError, Status, Store, Stores, store::Viewer};

/// A read-only view of a [`Cache`] that shows only what one viewer's [`Rights`] allow. A viewer is a user of
/// your program, such as a person who is logged in to a dashboard.
///
/// The view shares the cache's stores and tables, and starts no watch. Its clones share the results of access
/// reviews, so keep one view for each viewer instead of creating one for each request. Like a clone of the
/// cache, it keeps the cache running.
///
/// A read that is denied fails as forbidden. A read whose access review has not been answered yet fails as
/// loading, so await [`Store::synced_in`] or [`Store::synced`] first. A read that names no namespace returns
/// the objects of the allowed namespaces, and reveals nothing about the others.
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod};
/// use kubecache::{Cache, ReadErrorKind, Rights};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let cache = Cache::builder(api.client()).builtin_kinds().build()?;
/// cache.start();
/// cache.all_synced().await?;
///
/// let theirs = cache.restricted(Rights::none().allow(["pods"], ["shop"]));
/// assert_eq!((cache.store::<Pod>()?.count()?, theirs.store::<Pod>()?.count()?), (3, 2));
/// assert_eq!(theirs.store::<Pod>()?.get("blog", "web-0").unwrap_err().kind(), ReadErrorKind::Forbidden);
/// assert_eq!(theirs.store::<Node>()?.count().unwrap_err().kind(), ReadErrorKind::Forbidden);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Restricted {
    cache: Cache,
    viewer: Arc<AppliedRights>,
}

impl Cache {
    /// Returns a view that can read only what `rights` allow. The view offers no way to reach the full cache
    /// or to change it.
    pub fn restricted(&self, rights: Rights) -> Restricted {
        Restricted { cache: self.clone(), viewer: Arc::new(AppliedRights::new(rights, self)) }
    }
}

impl Restricted {
    /// Returns the stores of all entries, including those that the viewer may not read.
    pub fn stores(&self) -> Stores {
        self.narrow(&self.cache.stores())
    }

    /// Returns the store of `K` as the viewer may read it. See [`Cache::store`].
    ///
    /// # Errors
    /// If no entry watches `K`.
    pub fn store<K: Kind>(&self) -> Result<Store<K>, ReadError> {
        Ok(self.cache.store::<K>()?.for_viewer(self.viewer.clone()))
    }

    /// Returns the store with this key or kind as the viewer may read it. See [`Cache::store_named`].
    ///
    /// # Errors
    /// If there is no such entry.
    pub fn store_named(&self, name: &str) -> Result<Store, ReadError> {
        Ok(self.cache.store_named(name)?.for_viewer(self.viewer.clone()))
    }

    /// Takes a snapshot, as [`Cache::freeze`] does. Only the objects are frozen: if a right is revoked later,
    /// the snapshot denies those reads too.
    ///
    /// # Errors
    /// If an entry is not watched.
    pub fn freeze(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Stores, ReadError> {
        Ok(self.narrow(&self.cache.freeze(names)?))
    }

    /// Returns the objects that `owner` owns. See [`Stores::children_of`].
    ///
    /// # Errors
    /// If the viewer may not list one of the kinds in the owner's namespace, or an entry cannot be searched.
    pub fn children_of<K>(&self, owner: &Object<K>) -> Result<Vec<Object>, ReadError> {
        self.stores().children_of(owner)
    }

    /// Returns the objects that name this uid as an owner, as far as the viewer may read them. See
    /// [`Stores::owned_by`].
    pub fn owned_by(&self, uid: &str) -> Owned {
        self.stores().owned_by(uid)
    }

    /// Returns the controller or first owner of `object`. See [`Stores::owner_of`].
    ///
    /// # Errors
    /// If the viewer may not list the owner's kind in that namespace, or the kind is not watched or cannot be
    /// read.
    pub fn owner_of<K>(&self, object: &Object<K>) -> Result<Option<Object>, ReadError> {
        self.stores().owner_of(object)
    }

    /// Returns a builder for a subscription to everything that the viewer may list and watch. When the viewer
    /// loses those rights to some objects, it delivers deletes with the reason `unwatched`. When they gain
    /// the rights, it delivers adds.
    pub fn subscribe(&self) -> Subscribe {
        self.viewer.clone().narrow(self.cache.subscribe())
    }

    /// Returns each entry's state and number of objects in the namespaces that the viewer may read. This
    /// checks the viewer's rights to every kind, which may start many access reviews.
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

    /// Calls `read`, waits for the access reviews that it has started, and repeats until a call finds no
    /// review pending. Use it for reads of many kinds, such as [`status`](Self::status). It does not wait for
    /// a kind to load.
    pub async fn once_reviewed<T>(&self, read: impl FnMut() -> T) -> T {
        self.viewer.once_reviewed(read).await
    }

    /// Discards the results of all access reviews, so that each right is reviewed again before its next use.
    /// Call it after a RoleBinding has changed, for example.
    pub fn forget_reviews(&self) {
        self.viewer.forget_reviews();
    }

    fn narrow(&self, full: &Stores) -> Stores {
        let mut stores: Stores = full.iter().map(|store| store.for_viewer(self.viewer.clone())).collect();
        stores.discovery.clone_from(&full.discovery);
        stores
    }
}

impl fmt::Debug for Restricted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restricted").finish_non_exhaustive()
    }
}

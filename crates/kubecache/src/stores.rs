//! Reads that span entries.

mod names;

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use kubecache_diagnostics::PartitionStatus;
use kubecache_store::internal::{EntryStore, check_absence, get_held};

use crate::{
    Discovery, Kind, Object, OwnerRef, ReadError, ReadErrorKind, Revision, State, Store, catalogue,
    kind::{is_owner_of_kind, resource_of},
};

/// The stores of several entries, for reads that span kinds. They are [live](crate::Cache::stores),
/// [frozen](crate::Cache::freeze) or [fresh](crate::Cache::fresh), and a test can also collect them from fake
/// stores. This is cheap to clone.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kubecache::Cache;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # api.load(kubecache_testkit::Generator::new(1, 5).objects())?;
/// let cache = Cache::builder(api.client()).builtin_kinds().build()?;
/// cache.start();
/// cache.all_synced().await?;
///
/// let stores = cache.stores().freeze();
/// let pods = stores.store::<Pod>()?.list()?;
/// let replica_set = stores.owner_of(&pods[0])?.unwrap();
/// assert_eq!(replica_set.kind(), "ReplicaSet");
/// assert!(stores.children_of(&replica_set)?.iter().any(|child| child.uid() == pods[0].uid()));
/// # Ok(())
/// # }
/// ```
///
/// The set of stores is fixed. To see an entry that was added later, ask the cache for its stores again.
#[derive(Clone, Default)]
pub struct Stores {
    list: Arc<StoreList>,
    /// Set if all were frozen at one moment of one cache.
    frozen_at: Option<Revision>,
    /// For the short names of kinds that are not built in.
    pub(crate) discovery: Option<Arc<Discovery>>,
}

impl std::fmt::Debug for Stores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stores").field("list", &self.list).field("frozen_at", &self.frozen_at).finish()
    }
}

#[derive(Clone, Default)]
struct StoreList {
    stores: Vec<Store>,
    /// Where the first store with each key is.
    positions: HashMap<String, usize>,
}

impl std::fmt::Debug for StoreList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stores.fmt(f)
    }
}

/// The result of [`Stores::owned_by`]: the owned objects without duplicates, and the places that could not be
/// searched. It dereferences to a slice of the objects.
#[derive(Clone, Debug)]
pub struct Owned {
    objects: Vec<Object>,
    gaps: Vec<ReadError>,
}

impl Stores {
    /// Iterates over the stores, in the order in which their entries were added.
    pub fn iter(&self) -> std::slice::Iter<'_, Store> {
        self.list.stores.iter()
    }

    pub(crate) fn push(&mut self, store: Store) {
        let list = Arc::make_mut(&mut self.list);
        list.positions.entry(store.key().into()).or_insert(list.stores.len());
        list.stores.push(store);
    }

    pub(crate) fn with_key(&self, key: &str) -> Option<&Store> {
        self.list.positions.get(key).map(|&position| &self.list.stores[position])
    }

    /// Returns the store of `K`. If several hold `K`, this prefers the one with the default key, and
    /// otherwise takes the first.
    ///
    /// # Errors
    /// If no store holds `K`.
    pub fn store<K: Kind>(&self) -> Result<Store<K>, ReadError> {
        let key = catalogue::default_key(&resource_of::<K>());
        match self.with_key(&key).map(Store::typed) {
            Some(Ok(store)) => Ok(store),
            default => self
                .iter()
                .find_map(|store| store.typed().ok())
                .map(Ok)
                .or(default)
                .unwrap_or_else(|| Err(ReadError::kind_not_watched(&key))),
        }
    }

    /// Takes a snapshot of every store. The live stores of one cache are all frozen at the same moment.
    #[must_use]
    pub fn freeze(&self) -> Self {
        let live: Vec<_> =
            self.iter().filter_map(Store::entry_behind).map(|entry| &**entry.informer.store()).collect();
        let (views, revision) = EntryStore::views_at_one_moment(&live);
        let mut views = views.into_iter();
        let frozen = self.iter().map(|store| match store.entry_behind().and_then(|_| views.next()) {
            Some(view) => store.copy_in(view),
            None => store.freeze(),
        });
        let revision = revision.filter(|_| self.iter().all(|store| store.live_entry().is_some()));
        Self { frozen_at: revision.or(self.frozen_at), discovery: self.discovery.clone(), ..frozen.collect() }
    }

    /// The revision at which they were [frozen](Self::freeze) together: they show every change to their
    /// entries up to that one, and none after. `None` for live, fresh, restricted and collected stores.
    pub fn revision(&self) -> Option<Revision> {
        self.frozen_at
    }

    /// Returns the objects of any kind that name `owner` in their owner references, without duplicates.
    /// Objects outside an entry's selectors are not searched.
    ///
    /// # Errors
    /// If an entry that could hold a child cannot be read, does not watch the owner's namespace, or is
    /// sharded so that a child could be in another shard. To search only some entries,
    /// [freeze](crate::Cache::freeze) those and ask the result.
    pub fn children_of<K>(&self, owner: &Object<K>) -> Result<Vec<Object>, ReadError> {
        let mut children = Vec::new();
        // A kind that the server does not have holds no children.
        let is_absent = |store: &Store| {
            let is_not_served = |partition: &PartitionStatus| partition.health.state() == State::NotServed;
            // On a restricted view, check only the owner's namespace, to avoid a review of every other one.
            let state = if owner.namespace().is_empty() || !store.is_restricted() {
                Some(store.state())
            } else {
                store.state_in(owner.namespace())
            };
            state == Some(State::NotServed)
                && (store.is_restricted() || store.reader().partitions().iter().all(is_not_served))
        };
        for store in self.iter().map(Store::freeze).filter(|store| !is_absent(store)) {
            let (collection, query) = (store.collection(), store.query().owner(owner.uid()));
            if owner.namespace().is_empty() {
                ReadError::of_shard(&collection).map_or(Ok(()), Err)?;
            } else if collection.resource().is_namespaced() {
                check_absence(&collection)?;
            }
            match owner.namespace() {
                "" => store
                    .check_every_partition()
                    .and_then(|()| query.list())
                    .map(|found| children.extend(found))?,
                // A namespaced object cannot own a cluster-scoped one.
                _ if !collection.resource().is_namespaced() => {}
                namespace => children.extend(query.namespace(namespace).list()?),
            }
        }
        Ok(each_uid_once(children))
    }

    /// Returns the objects of any kind that name this uid as an owner, from the stores that can be read now.
    /// While kinds are loading the result may be empty, so check its [gaps](Owned::gaps), or use
    /// [`children_of`](Self::children_of), which fails instead.
    pub fn owned_by(&self, uid: &str) -> Owned {
        let mut owned = Owned { objects: Vec::new(), gaps: Vec::new() };
        for store in self.iter() {
            owned.gaps.extend(ReadError::of_shard(&store.collection()));
            match store.query().owner(uid).partial() {
                Ok(listing) => {
                    owned.gaps.extend_from_slice(listing.gaps());
                    owned.objects.extend(listing);
                }
                Err(gap) => owned.gaps.push(gap),
            }
        }
        Owned { objects: each_uid_once(owned.objects), ..owned }
    }

    /// Returns an object's controller, or else its first owner. `None` if it has no owner reference, or the
    /// owner is gone. An object with the owner's name but another uid is not the owner.
    ///
    /// # Errors
    /// If the owner's kind is not watched or cannot be read there, or a selector might hide the owner.
    pub fn owner_of<K>(&self, object: &Object<K>) -> Result<Option<Object>, ReadError> {
        let owner = object.controller().or_else(|| object.owners().next());
        owner.map_or(Ok(None), |owner| self.owner(object.namespace(), owner))
    }

    /// Like [`owner_of`](Self::owner_of), for any owner reference of an object in `namespace`.
    ///
    /// # Errors
    /// As [`owner_of`](Self::owner_of).
    pub fn owner(&self, namespace: &str, owner: OwnerRef<'_>) -> Result<Option<Object>, ReadError> {
        let mut answer = Err(ReadError::kind_not_watched(owner.kind()));
        for store in self.iter() {
            let collection = store.collection();
            if !is_owner_of_kind(&owner, collection.resource()) {
                continue;
            }
            let holds_all = collection.labels().is_empty()
                && collection.fields().is_empty()
                && collection.local_fields().is_empty();
            let held = match collection.shard().is_some_and(|shard| shard.holds(namespace, owner.uid())) {
                true => get_held(&**store.reader(), namespace, owner.name()),
                false => store.get(namespace, owner.name()),
            };
            let this = match held {
                Ok(Some(found)) if found.uid() == owner.uid() => return Ok(Some(found)),
                Ok(None) if !holds_all => {
                    let problem = format!(
                        "`{}` is gone or outside its selectors; watch the kind without them",
                        owner.name()
                    );
                    Err(ReadError::new(ReadErrorKind::KindNotWatched, store.key(), problem))
                }
                other => other.map(|_| None),
            };
            answer = answer.or(this);
        }
        answer
    }
}

/// Removes duplicates, which arise when two entries hold the same object.
fn each_uid_once(mut objects: Vec<Object>) -> Vec<Object> {
    let mut seen = HashSet::new();
    objects.retain(|object| object.uid().is_empty() || seen.insert(object.uid().to_owned()));
    objects
}

impl FromIterator<Store> for Stores {
    fn from_iter<I: IntoIterator<Item = Store>>(stores: I) -> Self {
        let mut collected = Self::default();
        stores.into_iter().for_each(|store| collected.push(store));
        collected
    }
}

impl<'a> IntoIterator for &'a Stores {
    type Item = &'a Store;
    type IntoIter = std::slice::Iter<'a, Store>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Owned {
    /// Returns an error for each partition or shard that could not be searched.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }
}

impl Deref for Owned {
    type Target = [Object];

    fn deref(&self) -> &[Object] {
        &self.objects
    }
}

impl IntoIterator for Owned {
    type Item = Object;
    type IntoIter = std::vec::IntoIter<Object>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.into_iter()
    }
}

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Collection, Health, Index, IndexError, InvalidObject, Object, Partition, Resource, State, StoreReader,
    StoreWriter,
};

/// A store for tests, which you fill from JSON and can put in any state. It starts out loading, so reads fail
/// until you call [`sync`](Self::sync). Clones share the same store.
///
/// ```
/// use kubecache_store::{Resource, State};
/// use serde_json::json;
///
/// let pods = kubecache_store::FakeStore::new(Resource::namespaced("v1", "Pod", "pods"));
/// pods.sync([json!({"metadata": {"namespace": "shop", "name": "web-0"}})])?;
/// assert!(pods.reader().get("shop", "web-0")?.is_some());
///
/// pods.set_health(State::Forbidden);
/// assert_eq!(pods.reader().get("shop", "web-0").unwrap_err().http_hint(), 403);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FakeStore(Arc<Partition>);

impl FakeStore {
    /// Creates a store for all namespaces, with the resource's plural as its key.
    pub fn new(resource: Resource) -> Self {
        Partition::new(Collection::new(resource.plural().to_owned(), resource), None).into()
    }

    /// Adds indexes, such as those of the entry that this store stands in for.
    ///
    /// # Errors
    /// If a name is taken.
    pub fn with_indexes(self, indexes: impl IntoIterator<Item = Index>) -> Result<Self, IndexError> {
        indexes.into_iter().try_for_each(|index| self.0.add_index(index))?;
        self.0.fill_indexes();
        Ok(self)
    }

    /// Replaces the contents with these objects, as a completed list does, and makes the store ready.
    ///
    /// # Errors
    /// If one has no name.
    pub fn sync(&self, objects: impl IntoIterator<Item = Value>) -> Result<(), InvalidObject> {
        let mut list = self.0.stage();
        for object in objects {
            list.insert(self.object(&object)?);
        }
        self.0.replace(list, "1", State::Ready.into());
        Ok(())
    }

    /// Adds or updates one object.
    ///
    /// # Errors
    /// If it has no name.
    pub fn apply(&self, object: &Value) -> Result<(), InvalidObject> {
        self.object(object).map(|object| self.0.apply(object))
    }

    /// Deletes one object, if it is there.
    pub fn delete(&self, namespace: &str, name: &str) {
        self.0.get(namespace, name).into_iter().flatten().for_each(|object| self.0.delete(object));
    }

    /// Changes its state.
    pub fn set_health(&self, health: impl Into<Health>) {
        self.0.set_health(health.into());
    }

    /// Returns the reader to pass to the code under test.
    pub fn reader(&self) -> Arc<dyn StoreReader> {
        self.0.clone()
    }

    fn object(&self, json: &Value) -> Result<Object, InvalidObject> {
        Object::from_json_in(self.0.collection(), json)
    }
}

/// Wraps a partition that you have set up yourself, with indexes, a listener or a single namespace.
impl From<Partition> for FakeStore {
    fn from(partition: Partition) -> Self {
        Self(Arc::new(partition))
    }
}

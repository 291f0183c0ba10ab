//! A `get` that also reports whether the answer is stale.

use std::fmt;

use serde_json::Value;

use crate::{Health, Object, ReadError, Store};

/// The result of [`Store::lookup`]: an object or its absence, and whether that answer is stale.
#[non_exhaustive]
pub struct Lookup<K = Value> {
    /// The object, or `None` if the entry does not hold it.
    pub object: Option<Object<K>>,
    /// Since when and why the answer may be out of date. `None` if the namespace's watch was healthy.
    pub stale: Option<Health>,
}

impl<K> Store<K> {
    /// Like [`get`](Self::get), but also reports whether the answer is stale. An absence can be stale too.
    ///
    /// # Errors
    /// As [`get`](Self::get).
    pub fn lookup(&self, namespace: &str, name: &str) -> Result<Lookup<K>, ReadError> {
        let view = self.freeze();
        let object = view.get(namespace, name)?;
        let query = view.query().limit(0);
        let query =
            if view.collection().resource().is_namespaced() { query.namespace(namespace) } else { query };
        Ok(Lookup { object, stale: query.list()?.stale().cloned() })
    }
}

impl<K> Clone for Lookup<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), stale: self.stale.clone() }
    }
}

impl<K> fmt::Debug for Lookup<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").field("object", &self.object).field("stale", &self.stale).finish()
    }
}

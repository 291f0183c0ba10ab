//! Turns the contents of a store, a server and a subscription into one form, so that tests can compare them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use kubecache::{Change, Notice, Object, ObjectKey, Operation, ReadError, Store, changes::Subscription};
use serde_json::Value;

/// Each object's uid and resourceVersion.
pub type Versions = BTreeMap<ObjectKey, (String, String)>;

fn version(object: &Object) -> (String, String) {
    (object.uid().into(), object.resource_version().into())
}

/// The versions of the objects in a store.
///
/// # Errors
/// If it cannot be read.
pub fn versions_held<K>(store: &Store<K>) -> Result<Versions, ReadError> {
    Ok(store.untyped().list()?.iter().map(|object| (object.key(), version(object))).collect())
}

/// The versions of the objects in a store's readable namespaces.
pub(crate) fn versions_readable(store: &Store) -> Result<Versions, ReadError> {
    Ok(store.query().partial()?.iter().map(|object| (object.key(), version(object))).collect())
}

/// Applies a change, which must follow from the one before.
pub(crate) fn follow(versions: &mut Versions, change: &Change) -> Result<()> {
    let before = match change.operation() {
        Operation::Delete => versions.remove(&change.object().key()),
        _ => versions.insert(change.object().key(), version(change.object())),
    };
    ensure!(before == change.previous().map(version), "a subscriber with {before:?} got {change:?}");
    Ok(())
}

/// The versions of the objects that a server returned.
pub fn versions_served(objects: impl IntoIterator<Item = Value>) -> Versions {
    let entry = |object: Value| {
        let [namespace, name, uid, version] = ["namespace", "name", "uid", "resourceVersion"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned());
        (ObjectKey::new(namespace, name), (uid, version))
    };
    objects.into_iter().map(entry).collect()
}

/// The state rebuilt from a default subscription.
#[derive(Debug)]
pub struct Mirror {
    subscription: Subscription,
    versions: Versions,
}

impl Mirror {
    /// Subscribes now, with replay.
    pub fn of<K>(store: &Store<K>) -> Self {
        Self { subscription: store.untyped().subscribe().replay().start(), versions: Versions::new() }
    }

    /// Starts from the objects in `view`, for a subscription that resumes from that view.
    ///
    /// # Errors
    /// If the view cannot be searched.
    pub fn after(view: &Store, subscription: Subscription) -> Result<Self> {
        Ok(Self { subscription, versions: versions_readable(view)? })
    }

    /// Applies up to `most` of the waiting notices, and returns the resulting state.
    ///
    /// # Errors
    /// If a change does not follow from the one before.
    pub fn read(&mut self, most: usize) -> Result<&Versions> {
        let waiting = std::iter::from_fn(|| {
            tokio::task::unconstrained(self.subscription.next()).now_or_never().flatten()
        });
        for change in waiting.take(most).filter_map(Notice::into_change) {
            follow(&mut self.versions, &change)?;
        }
        Ok(&self.versions)
    }
}

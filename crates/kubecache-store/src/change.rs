use std::{
    fmt,
    num::NonZeroU64,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use serde_json::Value;

use crate::{Object, Revision};

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// The object was added to the store.
    Add,
    /// The object changed, and still has the same uid.
    Update,
    /// The object was removed from the store. The [`DeleteReason`] says whether it may still exist.
    Delete,
}

/// Why an object was removed from the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeleteReason {
    /// A watch event reported it: the object was deleted, or no longer matches a selector or filter.
    Deleted,
    /// A relist did not find the object, or another object with a different uid has taken its name. Its final
    /// state was never seen.
    Vanished,
    /// The cache stopped watching the object: its rights were revoked, or the kind or namespace was removed
    /// from the cache. The object may well still exist, so do not clean up after it.
    Unwatched,
}

/// One change to one object. If an object is replaced by another with the same name and a new uid, that is
/// two changes: a delete and then an add.
///
/// A delete does not always mean that the object is gone from the cluster. Check its [`reason`](Self::reason)
/// before you clean up after the object.
pub struct Change<K = Value> {
    object: Object<K>,
    previous: Option<Object<K>>,
    reason: Option<DeleteReason>,
    initial: bool,
    /// Whether the partition's objects had been loaded from a state file, and not listed since, when this
    /// change happened.
    pub(crate) follows_state_file: bool,
    /// Whether the change was found by a list, rather than reported by a watch.
    pub(crate) is_from_list: bool,
    pub(crate) stamp: Option<Stamp>,
}

/// A revision, and the time at which the cache assigned it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) revision: NonZeroU64,
    /// Nanoseconds since 1970. This is half the size of a `SystemTime`, which matters because a list produces
    /// a change for each object.
    pub(crate) seen_at: u64,
}

impl<K> Change<K> {
    /// Creates an add. `initial` says whether it comes from a first list or a replay.
    pub fn add(object: Object<K>, initial: bool) -> Self {
        Self {
            object,
            previous: None,
            reason: None,
            initial,
            follows_state_file: false,
            is_from_list: false,
            stamp: None,
        }
    }

    /// Creates an update. If both arguments are the same stored object, the update is a resync.
    pub fn update(previous: Object<K>, object: Object<K>) -> Self {
        Self {
            object,
            previous: Some(previous),
            reason: None,
            initial: false,
            follows_state_file: false,
            is_from_list: false,
            stamp: None,
        }
    }

    /// Creates a delete. `previous` is the version that the store held, and `last` is the object's last known
    /// state.
    pub fn delete(previous: Object<K>, last: Object<K>, reason: DeleteReason) -> Self {
        Self {
            object: last,
            previous: Some(previous),
            reason: Some(reason),
            initial: false,
            follows_state_file: false,
            is_from_list: false,
            stamp: None,
        }
    }

    /// What happened.
    pub fn operation(&self) -> Operation {
        match (&self.previous, self.reason) {
            (_, Some(_)) => Operation::Delete,
            (Some(_), None) => Operation::Update,
            (None, None) => Operation::Add,
        }
    }

    /// The object after the change, or its last known state if it was deleted. The entry, kind, namespace,
    /// name and uid can all be read from it.
    pub fn object(&self) -> &Object<K> {
        &self.object
    }

    /// The object before the change. `None` for an add.
    pub fn previous(&self) -> Option<&Object<K>> {
        self.previous.as_ref()
    }

    /// Why the object was removed, if this is a delete.
    pub fn reason(&self) -> Option<DeleteReason> {
        self.reason
    }

    /// Whether this is an add from a partition's first list, or from a replay.
    pub fn is_initial(&self) -> bool {
        self.initial
    }

    /// Whether this is a periodic resync, in which nothing changed.
    pub fn is_resync(&self) -> bool {
        self.reason.is_none() && self.previous.as_ref().is_some_and(|previous| previous.is_same(&self.object))
    }

    /// The position of this change among all changes to its cache. A subscription delivers changes in this
    /// order.
    ///
    /// If several changes were coalesced into this one, it has the revision of the first. Changes that are
    /// made from a view instead of read from the log have none: those of a replay, of a resync, and of a
    /// comparison with an old view.
    pub fn revision(&self) -> Option<Revision> {
        self.stamp.map(|stamp| stamp.revision.get().into())
    }

    /// When the cache stored the change. `None` if it has no [`revision`](Self::revision).
    pub fn seen_at(&self) -> Option<SystemTime> {
        self.stamp.map(|stamp| SystemTime::UNIX_EPOCH + Duration::from_nanos(stamp.seen_at))
    }

    /// The same change, with objects that decode to `T`.
    pub fn cast<T>(self) -> Change<T> {
        Change {
            object: self.object.cast(),
            previous: self.previous.map(Object::cast),
            reason: self.reason,
            initial: self.initial,
            follows_state_file: self.follows_state_file,
            is_from_list: self.is_from_list,
            stamp: self.stamp,
        }
    }
}

impl Change {
    pub(crate) fn gone(object: Object, reason: DeleteReason) -> Self {
        Self::delete(object.clone(), object, reason)
    }

    /// Appends the changes that turn `previous` into `object`. Both have the same namespace and name.
    pub(crate) fn push_between(
        changes: &mut Vec<Self>,
        previous: Option<Object>,
        object: Object,
        initial: bool,
    ) {
        match previous {
            None => changes.push(Self::add(object, initial)),
            Some(previous) if previous.is_same(&object) => {}
            Some(previous) if previous.uid() != object.uid() => {
                changes.extend([Self::gone(previous, DeleteReason::Vanished), Self::add(object, false)])
            }
            Some(previous) => changes.push(Self::update(previous, object)),
        }
    }
}

impl<K> Clone for Change<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), previous: self.previous.clone(), ..*self }
    }
}

impl<K> fmt::Debug for Change<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change")
            .field("operation", &self.operation())
            .field("object", &self.object)
            .field("reason", &self.reason)
            .field("initial", &self.initial)
            .field("revision", &self.revision())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for DeleteReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

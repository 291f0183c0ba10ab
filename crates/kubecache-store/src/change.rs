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
    /// It appeared.
    Add,
    /// It changed, and has the same uid.
    Update,
    /// It is no longer held.
    Delete,
}

/// Why an object is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeleteReason {
    /// The watch said so: it was deleted, or no longer matches a selector or filter.
    Deleted,
    /// A relist did not find it, or found another object under its name.
    Vanished,
    /// The cache stopped looking: rights were revoked, or its kind or namespace was removed. The object may
    /// well still exist, so do not clean up after it.
    Unwatched,
}

/// One change to one object. A new uid under an old name is a delete and then an add.
pub struct Change<K = Value> {
    object: Object<K>,
    previous: Option<Object<K>>,
    reason: Option<DeleteReason>,
    initial: bool,
    /// Whether it happened to a partition whose objects went back to a state file.
    pub(crate) follows_state_file: bool,
    /// Whether a list has brought it, and not a watch.
    pub(crate) is_from_list: bool,
    pub(crate) stamp: Option<Stamp>,
}

/// A revision, and when the cache took it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) revision: NonZeroU64,
    /// Nanoseconds since 1970, which take half the room of a `SystemTime`. A list has a change for each object.
    pub(crate) seen_at: u64,
}

impl<K> Change<K> {
    /// An add. `initial` says that it comes from a first list or a replay.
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

    /// An update. From an object to itself, it is a resync.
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

    /// A delete of what was held as `previous`, and whose last known state is `last`.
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

    /// The object now, or its last known state if it is gone. It tells the entry, kind, namespace, name and uid.
    pub fn object(&self) -> &Object<K> {
        &self.object
    }

    /// The object before, unless this is an add.
    pub fn previous(&self) -> Option<&Object<K>> {
        self.previous.as_ref()
    }

    /// Why it is gone, if this is a delete.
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

    /// Its place among all changes to its cache. A subscription delivers changes in this order.
    ///
    /// A change that stands for several, because they coalesced, has the place of the first. `None` for what
    /// is read from a view instead of the log: a replay, a resync, or the differences to an old view.
    pub fn revision(&self) -> Option<Revision> {
        self.stamp.map(|stamp| stamp.revision.get().into())
    }

    /// When the cache stored it, if it has a [`revision`](Self::revision).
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

    /// The changes that lead from `previous` to `object`, which have one name.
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

//! What the other kubecache crates need, and users do not. It may change in any release.

use std::{
    collections::BTreeSet,
    num::NonZeroU64,
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::SystemTime,
};

pub use kubecache_codec::internal::{PROTOBUF_TABLE, why_never_found};
use kubecache_codec::{Encoding, RawObject};
use kubecache_diagnostics::internal::{health_of_saved, short_line};
use serde_json::Value;

use crate::{
    CallbackError, Change, Collection, Commit, DecodeError, FieldPath, FieldSelector, Filter, Index,
    IndexKey, Object, Packer, Partition, ReadError, ReadErrorKind, Resource, Revision, Rules, Selector,
    ShardBy, Staged, StoreReader,
    change::Stamp,
    filter::{Lookup, LookupBy},
    object::SharedMeta,
    tables::IndexId,
};
pub use crate::{
    answer_json::{gaps_as_json, stale_as_json},
    entry::{EntryStore, EntryView, PartitionSet, PastCounters, Rearrangement, WriteCounts, WriteMark},
    listing::worst_partition_gap,
    packer::{Block, BlockReader},
    partition::PartitionId,
    persistent::{Iter, SortedList},
    reclaim::{MOST_FREED_IN_PLACE, drop_elsewhere_if_large},
    restricted::{
        Authorizer, Decision, KnownNamespaces, Permission, Place, RestrictedReader, censored_cause,
        censored_health,
    },
    revision::RevisionCounter,
    selector::reverse::selector_keys,
};

/// The namespace of a placeholder partition, which an entry has while its namespace selector matches no
/// namespace. That partition is ready and empty, covers no namespace, and is never filled.
pub const NO_NAMESPACE: &str = "";

/// The start of the cause's message when an entry cannot find out which namespaces match its namespace
/// selector.
pub const NAMESPACES_UNKNOWN: &str = "the namespaces cannot be listed, to choose among them by label";

/// Returns the `shardSelector` parameter for a collection's requests. `None` unless it is sharded by uid,
/// because the server cannot compute our shards by namespace.
pub fn shard_selector(collection: &Collection) -> Option<String> {
    collection.shard()?.selector()
}

/// Checks that a name which is not in the store can be reported as not existing. It cannot if the collection
/// is sharded by uid, because the object could then be in any shard.
///
/// # Errors
/// [`ShardNotWatched`](crate::ReadErrorKind::ShardNotWatched) if the collection is sharded by uid.
#[inline]
pub fn check_absence(collection: &Collection) -> Result<(), ReadError> {
    let is_by_uid = collection.shard().is_some_and(|shard| shard.by() == ShardBy::Uid);
    is_by_uid.then(|| ReadError::of_shard(collection)).flatten().map_or(Ok(()), Err)
}

/// Like [`StoreReader::get`], but returns `None` instead of an error if the object may be in another shard.
///
/// # Errors
/// If the namespace is not watched, or cannot be read now.
pub fn get_held(reader: &dyn StoreReader, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
    match reader.get(namespace, name) {
        Err(error) if error.kind() == ReadErrorKind::ShardNotWatched => Ok(None),
        other => other,
    }
}

/// Assigns a commit its revisions, unless it already has them: one for each change, and one for all its
/// states together. Returns their range, or `None` if the commit is empty.
pub fn assign_revisions(commit: &mut Commit, counter: &RevisionCounter) -> Option<RangeInclusive<Revision>> {
    let count = commit.changes.len() as u64 + u64::from(!commit.states.is_empty());
    if count == 0 {
        return None;
    }
    let stamp = commit.stamp.get_or_insert_with(|| Stamp {
        revision: counter.take(count),
        seen_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
    });
    let first = stamp.revision.get();
    Some(first.into()..=(first + count - 1).into())
}

/// Returns the commit's change at `position`, with its revision and time filled in. The commit stores those
/// only once, and not in each change, so that applying a large list takes constant time under the lock.
pub fn stamped_change(commit: &Commit, position: usize) -> Change {
    let mut change = commit.changes[position].clone();
    change.is_from_list = commit.from_list;
    change.stamp =
        commit.stamp.map(|first| Stamp { revision: first.revision.saturating_add(position as u64), ..first });
    change
}

/// Returns `change` with the revision and time of `original`.
pub fn in_place_of(original: &Change, mut change: Change) -> Change {
    change.stamp = original.stamp;
    change
}

/// Returns `change` without its revision and time.
pub fn without_revision(mut change: Change) -> Change {
    change.stamp = None;
    change
}

/// Returns `change` with its revision lowered, if necessary, so that it is less than `limit`.
pub fn placed_before(limit: Revision, mut change: Change) -> Change {
    let latest = NonZeroU64::new(u64::from(limit).saturating_sub(1));
    change.stamp = change
        .stamp
        .zip(latest)
        .map(|(stamp, latest)| Stamp { revision: stamp.revision.min(latest), ..stamp });
    change
}

/// Whether applying this list to the store may take more than about a millisecond.
pub fn is_slow_to_land(list: &Staged) -> bool {
    // Removals have a lower limit, because removing an object from every index takes several times as long as
    // reporting a change.
    list.len() > MOST_FREED_IN_PLACE || list.unlisted() > MOST_FREED_IN_PLACE / 16
}

/// Returns the id that distinguishes a partition from earlier ones for the same namespace.
pub fn partition_id(partition: &Partition) -> PartitionId {
    partition.id()
}

/// Whether [`Partition::fill_indexes`] has anything to do.
pub fn has_unfilled_indexes(partition: &Partition) -> bool {
    partition.view().tables.first_building().is_some()
}

/// Whether a reflector should fill this partition. It should not if the partition ignores writes, or is only
/// a placeholder for namespaces that cannot be read or for a selector that matches no namespace.
pub fn is_to_be_filled(partition: &Partition) -> bool {
    let view = partition.view();
    !view.is_sealed && !view.is_refusal && view.namespace() != Some(NO_NAMESPACE)
}

/// What the store held when `list` began, in no useful order.
pub fn stored_objects(list: &Staged) -> impl Iterator<Item = &Object> {
    list.stored()
}

/// Returns the requirements of `selector` for whose paths `is_wanted` returns `true`.
pub fn terms_where(selector: &FieldSelector, is_wanted: impl Fn(&FieldPath) -> bool) -> FieldSelector {
    selector.terms_where(is_wanted)
}

/// Tells `packer` which requirements of the collection's local field selector were also sent to the server.
/// It checks those more leniently, because the server has already applied them.
pub fn set_applied_by_server(packer: &mut Packer, applied: FieldSelector) {
    packer.applied_by_server = applied;
}

/// Whether the server accepts `path` in field selectors although objects have no such field, as with a pod's
/// `spec.host`.
pub fn is_server_alias(path: &FieldPath) -> bool {
    crate::field_selector::is_server_alias(path)
}

/// The namespaces that `filter` is limited to, or `None` for all of them.
pub fn namespaces_of(filter: &Filter) -> Option<&BTreeSet<String>> {
    filter.namespaces.as_ref()
}

/// Returns `whole` as a store with these rules would hold it. `None` if it is not a valid object or a
/// transform fails on it.
pub fn trimmed(whole: &Value, resource: Resource, rules: &Rules) -> Option<Value> {
    let (bytes, collection) = (serde_json::to_vec(whole).ok()?, Collection::new("", resource));
    let scanned = RawObject::new(Encoding::Json, &bytes).scan().ok()?;
    Packer::new(collection.into(), rules.clone()).pack(&scanned).ok()?.into_object().held_json().ok()
}

/// Creates the gap for an object whose table row could not be computed. `error` is `None` if the callback
/// panicked.
pub fn row_failed(object: &Object, error: Option<CallbackError>) -> ReadError {
    let problem = |detail: &str| {
        format!("the row of {} cannot be made ({detail}); mend the object or the column", object.key())
    };
    object_failed(object, problem, error)
}

/// Narrows `filter` to the objects whose label selector matches `object`. Their selectors must be in `index`,
/// encoded by [`selector_keys`] with the same `leading` components.
pub fn selecting(mut filter: Filter, index: &str, leading: IndexKey, object: &Object) -> Filter {
    filter.lookups.push(Lookup { index: index.into(), by: LookupBy::Selecting(leading, object.clone()) });
    filter
}

/// Creates the gap for an object on which a callback failed. `error` is `None` if the callback panicked.
/// `problem` builds the message from the error's text, which is withheld for sensitive objects.
pub fn object_failed(
    object: &Object,
    problem: impl FnOnce(&str) -> String,
    error: Option<CallbackError>,
) -> ReadError {
    let detail = error.map_or("it panicked".into(), |error| short_line(&object.collection().redact(error)));
    ReadError::object_failed(object, problem(&detail))
}

/// Whether the stored objects of `collection` include the field at `path`. They may not if it is
/// metadata-only.
pub fn holds_path(collection: &Collection, path: &FieldPath) -> bool {
    collection.holds(path)
}

/// Computes the keys of `object` for the index called `name`, which is either built in or one of `indexes`.
/// The object need not be in a store. This may run the user's index closure.
///
/// # Errors
/// If the index fails on this object, or there is no such index.
pub fn index_keys(indexes: &[Index], name: &str, object: &Object) -> Result<Vec<IndexKey>, ReadError> {
    let keys = IndexId::find(indexes, name).and_then(|index| index.keys_of(indexes, object));
    keys.ok_or_else(|| ReadError::index_failed(name, object))
}

/// Whether `key` begins with the components of `leading`.
pub fn starts_with(key: &IndexKey, leading: &IndexKey) -> bool {
    key.text().starts_with(leading.text())
}

/// The length of a key's text, in bytes.
pub fn key_size(key: &IndexKey) -> usize {
    key.text().len()
}

/// An upper bound on the memory that holding `object` keeps alive, in bytes. It includes everything that the
/// object shares with others.
pub fn retained_size(object: &Object) -> usize {
    object.record.retained_size()
}

/// Applies `list`, which was read from a state file, as the partition's first list. `saved_at` is the time at
/// which those objects were current.
pub fn restore(partition: &Partition, list: Staged, resource_version: &str, saved_at: SystemTime) {
    partition.land(list, resource_version, health_of_saved(saved_at), Some(saved_at));
}

/// Whether `change` happened while the partition's objects still came from a state file, and not from a list.
pub fn follows_state_file(change: &Change) -> bool {
    change.follows_state_file
}

/// The version of each transform, in order. `None` if any transform has no version.
pub fn transform_versions(rules: &Rules) -> Option<Vec<String>> {
    rules.transforms.iter().map(|transform| transform.version.as_deref().map(Into::into)).collect()
}

/// Whether `selector` includes every requirement of `other`, so that whatever it matches, `other` matches
/// too.
pub fn has_requirements_of(selector: &Selector, other: &Selector) -> bool {
    selector.has_requirements_of(other)
}

/// A weak reference to the allocation that holds an object's namespace, labels and owners. Objects for which
/// those are equal, such as replicas, share one allocation.
#[derive(Debug)]
pub struct SharedLabels(#[expect(dead_code, reason = "it only keeps the address taken")] Weak<SharedMeta>);

impl SharedLabels {
    /// Creates the reference. It keeps neither the object nor its labels alive.
    pub fn of<K>(object: &Object<K>) -> Self {
        Self(Arc::downgrade(&object.record.shared))
    }

    /// Returns the address of the object's shared allocation. Objects with the same address have the same
    /// namespace and labels. The address is not reused as long as a `SharedLabels` for it exists.
    #[inline]
    pub fn address_in<K>(object: &Object<K>) -> usize {
        Arc::as_ptr(&object.record.shared).addr()
    }
}

/// Whether `change` comes from a list and not from a watch event. Such a change may stand for several writes,
/// and the changes of one list are not in the order in which they happened on the server.
pub fn is_from_list(change: &Change) -> bool {
    change.is_from_list
}

/// Returns a function that tests an object of `resource` against `selector`, as the server would.
pub fn field_test(
    selector: &FieldSelector,
    resource: &Resource,
) -> impl Fn(&Object) -> Result<bool, DecodeError> + use<> {
    selector.as_test_for(resource)
}

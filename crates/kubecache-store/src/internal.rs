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
    entry::{EntryStore, EntryView, PartitionSet, PastCounters, Rearrangement},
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

/// The namespace of the one partition of an entry whose namespace selector matches nothing. It is ready and empty,
/// covers nothing, and is never filled.
pub const NO_NAMESPACE: &str = "";

/// How the cause begins when an entry cannot tell which namespaces have the labels that its scope asks for.
pub const NAMESPACES_UNKNOWN: &str = "the namespaces cannot be listed, to choose among them by label";

/// The `shardSelector` to send for a collection, if a server can help.
pub fn shard_selector(collection: &Collection) -> Option<String> {
    collection.shard()?.selector()
}

/// Fails unless an object that the collection does not hold under some name is known not to exist. By uid, it may be in
/// any shard.
///
/// # Errors
/// [`ShardNotWatched`](crate::ReadErrorKind::ShardNotWatched).
#[inline]
pub fn check_absence(collection: &Collection) -> Result<(), ReadError> {
    let is_by_uid = collection.shard().is_some_and(|shard| shard.by() == ShardBy::Uid);
    is_by_uid.then(|| ReadError::of_shard(collection)).flatten().map_or(Ok(()), Err)
}

/// As [`StoreReader::get`], but `None` for whatever the store does not hold, even if another shard may.
///
/// # Errors
/// If the namespace is not watched, or cannot be read now.
pub fn get_held(reader: &dyn StoreReader, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
    match reader.get(namespace, name) {
        Err(error) if error.kind() == ReadErrorKind::ShardNotWatched => Ok(None),
        other => other,
    }
}

/// Gives a commit one revision for each change and one for its states, unless it has them already. Tells
/// which it has: none if it is empty.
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

/// The change at `position`, with its revision and time. A commit stamps none of its changes itself, so that
/// landing a large list takes constant time under the lock.
pub fn stamped_change(commit: &Commit, position: usize) -> Change {
    let mut change = commit.changes[position].clone();
    change.is_from_list = commit.from_list;
    change.stamp =
        commit.stamp.map(|first| Stamp { revision: first.revision.saturating_add(position as u64), ..first });
    change
}

/// `change`, with the revision and time of `original`.
pub fn in_place_of(original: &Change, mut change: Change) -> Change {
    change.stamp = original.stamp;
    change
}

/// `change`, with no revision and no time.
pub fn without_revision(mut change: Change) -> Change {
    change.stamp = None;
    change
}

/// `change`, telling a revision before `limit`.
pub fn placed_before(limit: Revision, mut change: Change) -> Change {
    let latest = NonZeroU64::new(u64::from(limit).saturating_sub(1));
    change.stamp = change
        .stamp
        .zip(latest)
        .map(|(stamp, latest)| Stamp { revision: stamp.revision.min(latest), ..stamp });
    change
}

/// Whether landing this list may take more than about a millisecond.
pub fn is_slow_to_land(list: &Staged) -> bool {
    // Removing an object from every index takes several times as long as telling of one.
    list.len() > MOST_FREED_IN_PLACE || list.unlisted() > MOST_FREED_IN_PLACE / 16
}

/// What tells a partition from an earlier one for the same namespace.
pub fn partition_id(partition: &Partition) -> PartitionId {
    partition.id()
}

/// Whether [`Partition::fill_indexes`] has anything to do.
pub fn has_unfilled_indexes(partition: &Partition) -> bool {
    partition.view().tables.first_building().is_some()
}

/// Whether it takes writes, and does not merely stand for a refusal, or for no namespace.
pub fn is_to_be_filled(partition: &Partition) -> bool {
    let view = partition.view();
    !view.is_sealed && !view.is_refusal && view.namespace() != Some(NO_NAMESPACE)
}

/// What the store held when `list` began, in no useful order.
pub fn stored_objects(list: &Staged) -> impl Iterator<Item = &Object> {
    list.stored()
}

/// The requirements of `selector` whose paths pass `is_wanted`.
pub fn terms_where(selector: &FieldSelector, is_wanted: impl Fn(&FieldPath) -> bool) -> FieldSelector {
    selector.terms_where(is_wanted)
}

/// Tells `packer` which of the collection's local fields the server has applied too.
pub fn set_applied_by_server(packer: &mut Packer, applied: FieldSelector) {
    packer.applied_by_server = applied;
}

/// Whether the server selects by `path`, although objects have no such field.
pub fn is_server_alias(path: &FieldPath) -> bool {
    crate::field_selector::is_server_alias(path)
}

/// The namespaces that `filter` is about, unless it is about all.
pub fn namespaces_of(filter: &Filter) -> Option<&BTreeSet<String>> {
    filter.namespaces.as_ref()
}

/// What a store with these rules holds of `whole`, if it is an object.
pub fn trimmed(whole: &Value, resource: Resource, rules: &Rules) -> Option<Value> {
    let (bytes, collection) = (serde_json::to_vec(whole).ok()?, Collection::new("", resource));
    let scanned = RawObject::new(Encoding::Json, &bytes).scan().ok()?;
    Packer::new(collection.into(), rules.clone()).pack(&scanned).ok()?.into_object().held_json().ok()
}

/// The gap for an object whose row could not be made. `None` stands for a panic.
pub fn row_failed(object: &Object, error: Option<CallbackError>) -> ReadError {
    let problem = |detail: &str| {
        format!("the row of {} cannot be made ({detail}); mend the object or the column", object.key())
    };
    object_failed(object, problem, error)
}

/// Narrows `filter` to the objects that have [`selector_keys`] in `index`, after `leading`, for a selector that matches `object`.
pub fn selecting(mut filter: Filter, index: &str, leading: IndexKey, object: &Object) -> Filter {
    filter.lookups.push(Lookup { index: index.into(), by: LookupBy::Selecting(leading, object.clone()) });
    filter
}

/// The gap for an object of which `problem` says what cannot be read.
pub fn object_failed(
    object: &Object,
    problem: impl FnOnce(&str) -> String,
    error: Option<CallbackError>,
) -> ReadError {
    let detail = error.map_or("it panicked".into(), |error| short_line(&object.collection().redact(error)));
    ReadError::object_failed(object, problem(&detail))
}

/// Whether the objects of `collection` are stored with what lies at `path`.
pub fn holds_path(collection: &Collection, path: &FieldPath) -> bool {
    collection.holds(path)
}

/// The keys of any object in the index called `name`, which is built in or among `indexes`. This may run the user's code.
///
/// # Errors
/// If that fails on the object, or there is no such index.
pub fn index_keys(indexes: &[Index], name: &str, object: &Object) -> Result<Vec<IndexKey>, ReadError> {
    let keys = IndexId::find(indexes, name).and_then(|index| index.keys_of(indexes, object));
    keys.ok_or_else(|| ReadError::index_failed(name, object))
}

/// Whether `key` begins with the components of `leading`.
pub fn starts_with(key: &IndexKey, leading: &IndexKey) -> bool {
    key.text().starts_with(leading.text())
}

/// The bytes of a key's text.
pub fn key_size(key: &IndexKey) -> usize {
    key.text().len()
}

/// The most bytes that holding `object` can keep alive: its own, and all that it shares with others.
pub fn retained_size(object: &Object) -> usize {
    object.record.retained_size()
}

/// Lands `list` as a partition's first, from a state file in which it was current at `saved_at`.
pub fn restore(partition: &Partition, list: Staged, resource_version: &str, saved_at: SystemTime) {
    partition.land(list, resource_version, health_of_saved(saved_at), Some(saved_at));
}

/// Whether `change` happened to a partition whose objects went back to a state file.
pub fn follows_state_file(change: &Change) -> bool {
    change.follows_state_file
}

/// The version of each transform, in order. `None` if one has none.
pub fn transform_versions(rules: &Rules) -> Option<Vec<String>> {
    rules.transforms.iter().map(|transform| transform.version.as_deref().map(Into::into)).collect()
}

/// Whether `selector` has every requirement of `other`, and so matches nothing that `other` does not.
pub fn has_requirements_of(selector: &Selector, other: &Selector) -> bool {
    selector.has_requirements_of(other)
}

/// An object's namespace, labels and owners, which its siblings share.
#[derive(Debug)]
pub struct SharedLabels(#[expect(dead_code, reason = "it only keeps the address taken")] Weak<SharedMeta>);

impl SharedLabels {
    /// This keeps none of them alive.
    pub fn of<K>(object: &Object<K>) -> Self {
        Self(Arc::downgrade(&object.record.shared))
    }

    /// Objects with the same address have the same namespace and labels. No others get it while a `SharedLabels` of them lives.
    #[inline]
    pub fn address_in<K>(object: &Object<K>) -> usize {
        Arc::as_ptr(&object.record.shared).addr()
    }
}

/// Whether a list has brought `change`, which may then stand for several on the server, in any order.
pub fn is_from_list(change: &Change) -> bool {
    change.is_from_list
}

/// A test of whether the server would select an object of `resource`.
pub fn field_test(
    selector: &FieldSelector,
    resource: &Resource,
) -> impl Fn(&Object) -> Result<bool, DecodeError> + use<> {
    selector.as_test_for(resource)
}

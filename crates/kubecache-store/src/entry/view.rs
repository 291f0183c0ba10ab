//! An entry at one revision.

use std::{collections::BTreeSet, fmt, sync::Arc};

use kubecache_diagnostics::internal::{EntrySummary, PartitionCounts};

use crate::{
    Collection, Coverage, Filter, Index, IndexKey, Listing, Membership, Object, PartitionStatus, ReadError,
    Revision, StoreReader,
    partition::{PartitionId, PartitionView},
    reclaim::{MOST_FREED_IN_PLACE, drop_elsewhere_if_large},
    tables::Tables,
    union::{Member, Members},
};

/// All of an entry's partitions at one moment. It never changes while it is shared.
#[derive(Clone)]
pub struct EntryView {
    pub(super) members: Members<PartitionView>,
    pub(super) revision: Option<Revision>,
    pub(super) indexes: Arc<[Index]>,
    pub(super) past: PastCounters,
    /// Running totals for the partitions that count towards the entry's state.
    counted: PartitionCounts,
    /// Running totals for the candidate partitions that are left out. They decide the entry's state only if
    /// there are no other partitions.
    excluded: PartitionCounts,
}

/// The counters of partitions that the entry no longer has. They are still included in its status.
#[derive(Clone, Copy, Debug, Default)]
pub struct PastCounters {
    /// Failed requests.
    pub errors: u64,
    /// Completed relists.
    pub relists: u64,
    /// Whether any request got 401 or 403.
    pub forbidden_seen: bool,
}

impl EntryView {
    pub(super) fn new(collection: Arc<Collection>, indexes: Arc<[Index]>) -> Self {
        Self {
            members: Members::new(collection),
            revision: None,
            indexes,
            past: PastCounters::default(),
            counted: PartitionCounts::default(),
            excluded: PartitionCounts::default(),
        }
    }

    /// The user's indexes.
    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    /// The counters of the partitions that have been removed.
    pub fn past(&self) -> PastCounters {
        self.past
    }

    /// Returns the status of the partition that serves reads of `namespace`. Its `excluded` field is not
    /// filled in.
    pub fn partition_for(&self, namespace: &str) -> Option<PartitionStatus> {
        let member = self.members.get(Some(namespace)).or(self.members.get(None))?;
        (!self.members.collection.is_in_another_shard(namespace)).then(|| member.reader.status())
    }

    /// The id of the partition for exactly this namespace. `None` if there is none, or if it is about to be
    /// replaced and so ignores writes.
    pub fn writable_partition(&self, namespace: Option<&str>) -> Option<PartitionId> {
        let partition = &self.members.get(namespace)?.reader;
        (!partition.is_sealed).then_some(partition.id)
    }

    /// Returns a copy with the same partitions and states but no objects, so that it keeps none alive. A
    /// listing of it reports only gaps and coverage.
    pub fn without_objects(&self) -> Self {
        let mut empty = self.clone();
        for (namespace, _) in self.members.iter() {
            if let Some(member) = empty.members.get_mut(namespace) {
                Arc::make_mut(&mut member.reader).tables = Tables::default();
            }
        }
        empty
    }

    /// The number of objects held, including those in partitions that cannot be read.
    pub fn objects(&self) -> usize {
        self.members.iter().map(|(_, member)| member.reader.tables.len()).sum()
    }

    #[inline]
    pub(crate) fn partition(&self, namespace: Option<&str>, id: PartitionId) -> Option<&Arc<PartitionView>> {
        self.members.get(namespace).map(|member| &member.reader).filter(|partition| partition.id == id)
    }

    /// Runs `edit` on one partition and updates the running totals. Returns `None` if the entry no longer has
    /// that partition.
    pub(crate) fn edit_partition<T>(
        &mut self,
        namespace: Option<&str>,
        id: PartitionId,
        edit: impl FnOnce(&mut PartitionView) -> T,
    ) -> Option<T> {
        let member = self.members.get_mut(namespace).filter(|member| member.reader.id == id)?;
        let was_excluded = is_excluded(member);
        let partition = Arc::make_mut(&mut member.reader);
        let before = partition.count();
        let result = edit(partition);
        let (after, is_excluded) = (partition.count(), is_excluded(member));
        self.counts(was_excluded).subtract(before);
        self.counts(is_excluded).add(after);
        Some(result)
    }

    /// Adds a partition. The view must not already have one for the same namespace.
    pub(super) fn insert(&mut self, partition: Arc<PartitionView>, membership: Membership) {
        let member = Member { reader: partition.clone(), membership };
        self.counts(is_excluded(&member)).add(partition.count());
        self.members.insert(partition.namespace(), member);
    }

    pub(super) fn add_index(&mut self, index: Index) {
        self.indexes = self.indexes.iter().cloned().chain([index]).collect();
        for (namespace, _) in self.members.clone().iter() {
            if let Some(member) = self.members.get_mut(namespace) {
                Arc::make_mut(&mut member.reader).tables.declare(self.indexes.clone());
            }
        }
    }

    fn counts(&mut self, is_excluded: bool) -> &mut PartitionCounts {
        if is_excluded { &mut self.excluded } else { &mut self.counted }
    }
}

fn is_excluded(member: &Member<PartitionView>) -> bool {
    member.membership.leaves_out(Some(member.reader.state()))
}

impl StoreReader for EntryView {
    fn collection(&self) -> Arc<Collection> {
        self.members.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.members.partitions()
    }

    #[inline]
    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        self.members.member_for(namespace)?.reader.get(namespace, name)
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        let mut listing = self.members.select(filter)?;
        listing.revision = self.revision;
        Ok(listing)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        self.members.index_values(index)
    }

    fn index_values_in(
        &self,
        index: &str,
        namespaces: &BTreeSet<String>,
    ) -> Result<Vec<IndexKey>, ReadError> {
        let mut values = BTreeSet::new();
        for namespace in namespaces {
            values.extend(self.members.member_for(namespace)?.reader.index_values_of(index, namespace)?);
        }
        Ok(values.into_iter().collect())
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        Arc::new(self.clone())
    }

    fn coverage(&self) -> Coverage {
        self.members.coverage()
    }

    fn revision(&self) -> Option<Revision> {
        self.revision
    }

    fn selecting_if_certain(
        &self,
        index: &str,
        leading: &IndexKey,
        selected: &Object,
    ) -> Option<Vec<Object>> {
        let member =
            self.members.member_for(selected.namespace()).ok().filter(|_| self.counted.are_all_ready())?;
        member.reader.selecting_if_certain(index, leading, selected)
    }

    fn summary(&self) -> EntrySummary {
        let excluded = self.excluded.summary();
        let mut summary = if self.counted.is_empty() { excluded } else { self.counted.summary() };
        summary.has_met_trouble |= excluded.has_met_trouble;
        summary
    }
}

/// Frees the partitions on another thread if together they hold many objects. Each partition checks only its
/// own size, but many small ones take as long to free as one large one.
impl Drop for EntryView {
    fn drop(&mut self) {
        let mut objects = 0;
        self.members.for_each_unshared(|partition| {
            if objects <= MOST_FREED_IN_PLACE {
                objects += partition.tables.unshared_objects(MOST_FREED_IN_PLACE + 1);
            }
        });
        drop_elsewhere_if_large(objects, || {
            let empty = Members::new(self.collection());
            std::mem::replace(&mut self.members, empty)
        });
    }
}

impl fmt::Debug for EntryView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryView")
            .field("key", &self.members.collection.key())
            .field("revision", &self.revision)
            .finish_non_exhaustive()
    }
}

//! The rows by namespace and name, and in every other order that is kept.

use std::{collections::BTreeSet, ops::Range};

use kubecache_store::{
    Object, ReadError,
    internal::{MOST_FREED_IN_PLACE, SortedList, drop_elsewhere_if_large},
};

use super::{
    order::{MOST_ORDERS, Order, SortKey},
    rank_hints::RankHints,
};
use crate::{DerivedRow, cell::abbreviation::Abbreviation};

/// The distance between the ranks of rows that are appended in order. An insertion takes the midpoint of its
/// neighbours, so the distance is used up after 40 insertions at the same place.
const RANK_STEP: u64 = 1 << 40;

/// A row in a sorted list, stored with the keys that decide most comparisons. Following the pointer to the
/// row instead would be a CPU cache miss at every step of a search.
pub(crate) struct Listed<V, K> {
    pub(crate) row: DerivedRow<V>,
    /// What the list is sorted by first.
    pub(super) key: K,
    /// A number that orders rows by namespace and name. Rows may share a rank, in which case their names must
    /// be compared. Adding a row therefore never has to change another row's rank.
    pub(super) name_rank: u64,
}

/// A row in the list by namespace and name.
pub(crate) type Named<V> = Listed<V, Object>;

impl<V, K: Clone> Clone for Listed<V, K> {
    fn clone(&self) -> Self {
        Self { row: self.row.clone(), key: self.key.clone(), name_rank: self.name_rank }
    }
}

/// A sorted list of rows. When the last copy of a long list is dropped, it is freed on another thread, so
/// that a reader is not delayed.
pub(crate) struct RowList<V: Send + Sync + 'static, K: Send + Sync + 'static = Object>(
    pub(crate) SortedList<Listed<V, K>>,
);

impl<V: Send + Sync + 'static, K: Send + Sync + 'static> RowList<V, K> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Listed<V, K>> {
        self.0.iter().map(|(listed, ())| listed)
    }

    pub(crate) fn range(&self, positions: Range<usize>) -> impl Iterator<Item = &DerivedRow<V>> {
        self.0.iter_from(positions.start).take(positions.len()).map(|(listed, ())| &listed.row)
    }
}

impl<V: Send + Sync + 'static, K: Send + Sync + 'static> Clone for RowList<V, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Send + Sync + 'static, K: Send + Sync + 'static> Drop for RowList<V, K> {
    fn drop(&mut self) {
        drop_elsewhere_if_large(self.0.unshared(MOST_FREED_IN_PLACE + 1), || std::mem::take(&mut self.0));
    }
}

pub(crate) fn key_of(object: &Object) -> (&str, &str) {
    (object.namespace(), object.name())
}

/// The result of computing an object's row.
pub(crate) type Made<V> = Result<DerivedRow<V>, ReadError>;

/// The rows of a table. All parts are copy-on-write, so a clone is a cheap snapshot, and a write copies
/// nothing unless a clone exists.
pub(crate) struct Rows<V: Send + Sync + 'static> {
    pub(crate) by_name: RowList<V>,
    failed: SortedList<Object, ReadError>,
    orders: Vec<Order<V>>,
}

impl<V: Send + Sync + 'static> Rows<V> {
    /// The rows of these namespaces, or of all, by namespace and name.
    pub(crate) fn in_namespaces<'a>(
        &'a self,
        namespaces: Option<&'a BTreeSet<String>>,
    ) -> impl Iterator<Item = &'a DerivedRow<V>> {
        let list = &self.by_name.0;
        let of_namespace = |namespace: &String| {
            let start = list.partition_point(|listed| listed.key.namespace() < namespace.as_str());
            start..list.partition_point(|listed| listed.key.namespace() <= namespace.as_str())
        };
        let all = namespaces.is_none().then(|| 0..list.len());
        let ranges = all.into_iter().chain(namespaces.into_iter().flatten().map(of_namespace));
        ranges.flat_map(|positions| self.by_name.range(positions))
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &(Object, ReadError)> {
        self.failed.iter()
    }

    pub(crate) fn get(&self, key: (&str, &str)) -> Option<Made<V>> {
        match (self.find(key), self.find_failed(key)) {
            (Ok(position), _) => self.by_name.0.get(position).map(|(listed, ())| Ok(listed.row.clone())),
            (_, Ok(position)) => self.failed.get(position).map(|(_, gap)| Err(gap.clone())),
            _ => None,
        }
    }

    /// Returns the row's position, or else the position at which it would be inserted.
    fn find(&self, key: (&str, &str)) -> Result<usize, usize> {
        search(&self.by_name.0, key, |listed| &listed.key)
    }

    fn find_at_rank(&self, key: (&str, &str), rank: u64) -> Option<usize> {
        let position = self.by_name.0.partition_point(|listed| listed.name_rank < rank);
        self.by_name.0.get(position).filter(|(listed, ())| key_of(&listed.key) == key).map(|_| position)
    }

    fn find_failed(&self, key: (&str, &str)) -> Result<usize, usize> {
        search(&self.failed, key, |object| object)
    }

    /// Replaces the row or failure that is stored under the name of `object`. `None` deletes it. Returns the
    /// rank of the object's row, if it has one now.
    pub(crate) fn set(
        &mut self,
        object: &Object,
        made: Option<Made<V>>,
        likely_rank: Option<u64>,
    ) -> Option<u64> {
        let failed_at = self.find_failed(key_of(object));
        if let Ok(position) = failed_at {
            self.failed.remove(position);
        }
        let new = match made {
            Some(Ok(row)) => Some(row),
            Some(Err(gap)) => {
                let (Ok(position) | Err(position)) = failed_at;
                self.failed.insert(position, object.clone(), gap);
                None
            }
            None => None,
        };
        let by_rank = likely_rank.and_then(|rank| self.find_at_rank(key_of(object), rank));
        let found = by_rank.map_or_else(|| self.find(key_of(object)), Ok);
        let (Ok(position) | Err(position)) = found;
        let old = found.ok().and_then(|position| self.by_name.0.remove(position)).map(|(listed, ())| listed);
        let name_rank = old.as_ref().map_or_else(|| self.rank_for(position), |old| old.name_rank);
        let new = new.map(|row| Listed { key: row.object().clone(), row, name_rank });
        for order in &mut self.orders {
            order.replace(old.as_ref(), new.as_ref());
        }
        self.by_name.0.insert(position, new?, ());
        Some(name_rank)
    }

    /// Appends rows for objects that are sorted and come after all existing ones. This does not update
    /// `orders`, so there must be none yet.
    pub(super) fn append(&mut self, made: impl Iterator<Item = (Object, Made<V>)>, hints: &mut RankHints) {
        let (mut name_rank, mut rows) = (self.rank_for(self.by_name.0.len()), Vec::new());
        for (object, made) in made {
            match made {
                Ok(row) => {
                    hints.insert(&object, name_rank);
                    rows.push((Listed { row, key: object, name_rank }, ()));
                }
                Err(gap) => self.failed.insert(self.failed.len(), object, gap),
            }
            name_rank = name_rank.saturating_add(RANK_STEP);
        }
        self.by_name.0.extend(rows);
    }

    /// A rank for a new row at `position`, between those of its neighbours.
    fn rank_for(&self, position: usize) -> u64 {
        let rank_at = |position| self.by_name.0.get(position).map(|(listed, ())| listed.name_rank);
        let before = position.checked_sub(1).and_then(rank_at).unwrap_or(0);
        rank_at(position).map_or(before.saturating_add(RANK_STEP), |after| before.midpoint(after))
    }

    /// Makes the rows match `objects`, which must be sorted, computing only those whose object has changed.
    /// If `namespaces` is given, rows in other namespaces are left alone.
    pub(crate) fn match_objects(
        &mut self,
        objects: &[Object],
        namespaces: Option<&BTreeSet<String>>,
        make: impl Fn(&Object) -> Made<V>,
    ) {
        let before = self.clone();
        let mut is_kept = vec![false; objects.len()];
        let is_concerned =
            |object: &&Object| namespaces.is_none_or(|names| names.contains(object.namespace()));
        let failed = before.failures().map(|(object, _)| object).filter(is_concerned);
        for known in before.in_namespaces(namespaces).map(DerivedRow::object).chain(failed) {
            match objects.binary_search_by_key(&key_of(known), key_of) {
                Ok(position) => is_kept[position] = objects[position].is_same(known),
                Err(_) => _ = self.set(known, None, None),
            }
        }
        for (object, _) in objects.iter().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
            self.set(object, Some(make(object)), None);
        }
    }

    /// The rows sorted by `keys`, if that order is being maintained.
    pub(crate) fn ordered_by(&self, keys: &[SortKey]) -> Option<&RowList<V, Abbreviation>> {
        self.orders.iter().find(|order| order.keys() == keys).map(Order::rows_and_mark_used)
    }

    /// Brings `order` up to date and maintains it from now on. If there are too many orders, the least
    /// recently used is dropped.
    pub(crate) fn adopt(&mut self, mut order: Order<V>) {
        if self.orders.iter().any(|kept| kept.keys() == order.keys()) || !order.catch_up_with(&self.by_name) {
            return;
        }
        self.orders.sort_by_cached_key(Order::idle_for);
        self.orders.truncate(MOST_ORDERS - 1);
        self.orders.push(order);
    }

    /// Drops the orders that have not been used for a while, because each one slows down every change.
    pub(crate) fn drop_unused_orders(&mut self) {
        self.orders.retain(|order| !order.is_unused());
    }
}

fn search<K, V>(
    list: &SortedList<K, V>,
    key: (&str, &str),
    object_of: impl Fn(&K) -> &Object,
) -> Result<usize, usize> {
    let key_at = |position| list.get(position).map(|(item, _)| key_of(object_of(item)));
    // Check the end first, because the objects of an initial list arrive in sorted order.
    if list.len().checked_sub(1).and_then(key_at) < Some(key) {
        return Err(list.len());
    }
    let position = list.partition_point(|item| key_of(object_of(item)) < key);
    if key_at(position) == Some(key) { Ok(position) } else { Err(position) }
}

impl<V: Send + Sync + 'static> Default for Rows<V> {
    fn default() -> Self {
        Self { by_name: RowList(SortedList::default()), failed: SortedList::default(), orders: Vec::new() }
    }
}

impl<V: Send + Sync + 'static> Clone for Rows<V> {
    fn clone(&self) -> Self {
        Self { by_name: self.by_name.clone(), failed: self.failed.clone(), orders: self.orders.clone() }
    }
}

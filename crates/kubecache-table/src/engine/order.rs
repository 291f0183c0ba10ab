//! The rows sorted by some of their cells.
//!
//! The first read that needs an order sorts a snapshot, and offers the result to the table's task. The task
//! applies the changes that happened in the meantime, and maintains the order for as long as it is used.
//! Later reads then cost only the rows in their window.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use kubecache_store::internal::SortedList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    RowList,
    rows::{Listed, Named, key_of},
};
use crate::{Cell, cell::abbreviation::Abbreviation};

pub(super) const MOST_ORDERS: usize = 8;
const KEPT_UNUSED: Duration = Duration::from_secs(300);
/// If more rows than this changed while an order was being sorted, catching up would block the task for too
/// long. The order is then discarded, and sorted again by a later read.
const MOST_MISSED: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SortKey {
    /// Where the cell is in a packed row.
    pub(crate) slot: usize,
    pub(crate) is_descending: bool,
}

impl SortKey {
    pub(crate) fn directed(&self, order: Ordering) -> Ordering {
        if self.is_descending { order.reverse() } else { order }
    }
}

/// Gives the cell in one slot of a row.
type CellAt<V> = for<'row> fn(&'row V, usize) -> Cell<'row>;

pub(crate) struct Order<V: Send + Sync + 'static> {
    keys: Arc<[SortKey]>,
    cell_at: CellAt<V>,
    rows: RowList<V, Abbreviation>,
    /// The snapshot that was sorted. It is kept until the task adopts the order, to find what has changed
    /// since.
    made_from: Option<RowList<V>>,
    last_used: Arc<Mutex<Instant>>,
}

impl<V: Send + Sync + 'static> Order<V> {
    /// Sorts the rows by `keys`, of which there must be at least one.
    pub(crate) fn new(keys: &[SortKey], cell_at: CellAt<V>, by_name: &RowList<V>) -> Self {
        let mut order = Self {
            keys: keys.into(),
            cell_at,
            rows: RowList(SortedList::default()),
            made_from: Some(by_name.clone()),
            last_used: Arc::new(Mutex::new(Instant::now())),
        };
        let mut sorted: Vec<_> = by_name.iter().map(|named| (order.listed(named), ())).collect();
        sorted.sort_unstable_by(|(left, ()), (right, ())| order.compare(left, right));
        order.rows.0.extend(sorted);
        order
    }

    pub(super) fn keys(&self) -> &[SortKey] {
        &self.keys
    }

    pub(crate) fn rows_and_mark_used(&self) -> &RowList<V, Abbreviation> {
        *self.last_used.lock() = Instant::now();
        &self.rows
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.last_used.lock().elapsed()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.idle_for() > KEPT_UNUSED
    }

    fn listed(&self, named: &Named<V>) -> Listed<V, Abbreviation> {
        let key = Abbreviation::of(&(self.cell_at)(&named.row, self.keys[0].slot));
        Listed { row: named.row.clone(), key, name_rank: named.name_rank }
    }

    fn compare(&self, left: &Listed<V, Abbreviation>, right: &Listed<V, Abbreviation>) -> Ordering {
        let by_cells = || {
            let undecided = &self.keys[usize::from(left.key.is_whole())..];
            let cell = |key: &SortKey, row| (self.cell_at)(row, key.slot);
            let by_key = |key| SortKey::directed(key, cell(key, &left.row).cmp(&cell(key, &right.row)));
            undecided.iter().map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        self.keys[0]
            .directed(left.key.cmp(&right.key))
            .then_with(by_cells)
            .then(left.name_rank.cmp(&right.name_rank))
            .then_with(|| key_of(left.row.object()).cmp(&key_of(right.row.object())))
    }

    fn position_of(&self, listed: &Listed<V, Abbreviation>) -> usize {
        self.rows.0.partition_point(|other| self.compare(other, listed).is_lt())
    }

    /// Replaces `old` with `new`. If both are given, they must have the same namespace and name.
    pub(super) fn replace(&mut self, old: Option<&Named<V>>, new: Option<&Named<V>>) {
        let vacated = old.and_then(|old| {
            let position = self.position_of(&self.listed(old));
            self.rows.0.remove(position).map(|(old, ())| (old, position))
        });
        if let Some(new) = new.map(|new| self.listed(new)) {
            let stays = vacated.filter(|(old, _)| self.compare(old, &new).is_eq());
            let position = stays.map_or_else(|| self.position_of(&new), |(_, position)| position);
            self.rows.0.insert(position, new, ());
        }
    }

    /// Applies the changes since the order was sorted. Returns false if there were too many. If the columns
    /// have changed, every row counts as changed.
    pub(super) fn catch_up_with(&mut self, by_name: &RowList<V>) -> bool {
        let Some(made_from) = self.made_from.take() else { return true };
        let (mut before, mut now) = (made_from.iter().peekable(), by_name.iter().peekable());
        let mut missed = Vec::new();
        while missed.len() <= MOST_MISSED {
            let order = match (before.peek(), now.peek()) {
                (None, None) => {
                    missed.into_iter().for_each(|(old, new)| self.replace(old, new));
                    return true;
                }
                (Some(old), Some(new)) if old.row.is_same(&new.row) => {
                    _ = (before.next(), now.next());
                    continue;
                }
                (Some(old), Some(new)) => key_of(&old.key).cmp(&key_of(&new.key)),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            missed.push((before.next_if(|_| order.is_le()), now.next_if(|_| order.is_ge())));
        }
        false
    }
}

impl<V: Send + Sync + 'static> Clone for Order<V> {
    fn clone(&self) -> Self {
        Self {
            keys: self.keys.clone(),
            cell_at: self.cell_at,
            rows: self.rows.clone(),
            made_from: self.made_from.clone(),
            last_used: self.last_used.clone(),
        }
    }
}

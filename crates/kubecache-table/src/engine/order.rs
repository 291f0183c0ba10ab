//! The rows sorted by some of their cells.
//!
//! The first read that needs an order sorts a snapshot, and offers the result to the table's task. That brings it up to
//! date, and keeps it so while it is in use. A later window of it then costs only its rows.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use kubecache_store::internal::SortedList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{RowList, rows::key_of};
use crate::DerivedRow;

pub(super) const MOST_ORDERS: usize = 8;
const KEPT_UNUSED: Duration = Duration::from_secs(300);
/// An order that has missed more changes than this while it was made would hold up the task, and is made again instead.
const MOST_MISSED: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SortKey {
    /// Where the cell is in a packed row.
    pub(crate) slot: usize,
    pub(crate) is_descending: bool,
}

type Compare<V> = fn(&[SortKey], &V, &V) -> Ordering;

pub(crate) struct Order<V: Send + Sync + 'static> {
    keys: Arc<[SortKey]>,
    compare: Compare<V>,
    rows: RowList<V>,
    /// The rows that it was made from, until it is adopted.
    made_from: Option<RowList<V>>,
    last_used: Arc<Mutex<Instant>>,
}

impl<V: Send + Sync + 'static> Order<V> {
    /// `sorted` must be the rows of `by_name` in the order of `compare`, with ties left as they were.
    pub(crate) fn new(
        keys: &[SortKey],
        compare: Compare<V>,
        by_name: &RowList<V>,
        sorted: Vec<&DerivedRow<V>>,
    ) -> Self {
        let mut rows = SortedList::default();
        rows.extend(sorted.into_iter().map(|row| (row.clone(), ())));
        let last_used = Arc::new(Mutex::new(Instant::now()));
        Self { keys: keys.into(), compare, rows: RowList(rows), made_from: Some(by_name.clone()), last_used }
    }

    pub(super) fn keys(&self) -> &[SortKey] {
        &self.keys
    }

    pub(crate) fn rows_and_mark_used(&self) -> &RowList<V> {
        *self.last_used.lock() = Instant::now();
        &self.rows
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.last_used.lock().elapsed()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.idle_for() > KEPT_UNUSED
    }

    fn position_of(&self, row: &DerivedRow<V>) -> usize {
        self.rows.0.partition_point(|other| {
            let by_name = || key_of(other.object()).cmp(&key_of(row.object()));
            (self.compare)(&self.keys, other, row).then_with(by_name).is_lt()
        })
    }

    /// Both rows, if there are two, are of one name.
    pub(super) fn replace(&mut self, old: Option<&DerivedRow<V>>, new: Option<&DerivedRow<V>>) {
        let vacated = old.map(|old| (old, self.position_of(old)));
        if let Some((_, position)) = vacated {
            self.rows.0.remove(position);
        }
        if let Some(new) = new {
            let stays = vacated.filter(|(old, _)| (self.compare)(&self.keys, old, new).is_eq());
            let position = stays.map_or_else(|| self.position_of(new), |(_, position)| position);
            self.rows.0.insert(position, new.clone(), ());
        }
    }

    /// Applies what has changed since it was made, which is every row if the columns have. Tells whether that was
    /// little enough.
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
                (Some(old), Some(new)) if old.is_same(new) => {
                    _ = (before.next(), now.next());
                    continue;
                }
                (Some(old), Some(new)) => key_of(old.object()).cmp(&key_of(new.object())),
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
            compare: self.compare,
            rows: self.rows.clone(),
            made_from: self.made_from.clone(),
            last_used: self.last_used.clone(),
        }
    }
}

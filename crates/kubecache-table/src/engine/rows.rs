//! The rows by namespace and name, and in every other order that is kept.

use std::{collections::BTreeSet, ops::Range};

use kubecache_store::{
    Object, ReadError,
    internal::{MOST_FREED_IN_PLACE, SortedList, drop_elsewhere_if_large},
};

use super::order::{MOST_ORDERS, Order, SortKey};
use crate::DerivedRow;

/// Whoever drops the last copy of a long list does not have to free it.
pub(crate) struct RowList<V: Send + Sync + 'static>(pub(crate) SortedList<DerivedRow<V>>);

impl<V: Send + Sync + 'static> RowList<V> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &DerivedRow<V>> {
        self.range(0..self.0.len())
    }

    pub(crate) fn range(&self, positions: Range<usize>) -> impl Iterator<Item = &DerivedRow<V>> {
        self.0.iter_from(positions.start).take(positions.len()).map(|(row, ())| row)
    }
}

impl<V: Send + Sync + 'static> Clone for RowList<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Send + Sync + 'static> Drop for RowList<V> {
    fn drop(&mut self) {
        drop_elsewhere_if_large(self.0.unshared(MOST_FREED_IN_PLACE + 1), || std::mem::take(&mut self.0));
    }
}

pub(crate) fn key_of(object: &Object) -> (&str, &str) {
    (object.namespace(), object.name())
}

/// What has become of an object: its row, or why it has none.
pub(crate) type Made<V> = Result<DerivedRow<V>, ReadError>;

/// All parts are persistent, so a clone is a snapshot, and a write beside no clone copies nothing.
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
            let start = list.partition_point(|row| row.object().namespace() < namespace.as_str());
            start..list.partition_point(|row| row.object().namespace() <= namespace.as_str())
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
            (Ok(position), _) => self.by_name.0.get(position).map(|(row, ())| Ok(row.clone())),
            (_, Ok(position)) => self.failed.get(position).map(|(_, gap)| Err(gap.clone())),
            _ => None,
        }
    }

    /// Where the row is, or else where it belongs.
    fn find(&self, key: (&str, &str)) -> Result<usize, usize> {
        search(&self.by_name.0, key, DerivedRow::object)
    }

    fn find_failed(&self, key: (&str, &str)) -> Result<usize, usize> {
        search(&self.failed, key, |object| object)
    }

    /// Replaces whatever is kept under the name of `object`. `None` stands for its deletion.
    pub(crate) fn set(&mut self, object: &Object, made: Option<Made<V>>) {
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
        let found = self.find(key_of(object));
        let old = found.ok().and_then(|position| self.by_name.0.remove(position)).map(|(row, ())| row);
        for order in &mut self.orders {
            order.replace(old.as_ref(), new.as_ref());
        }
        if let (Some(new), Ok(position) | Err(position)) = (new, found) {
            self.by_name.0.insert(position, new, ());
        }
    }

    /// Leaves one row for each of `objects`, which are sorted, and makes only those whose version is new.
    pub(crate) fn match_objects(&mut self, objects: &[Object], make: impl Fn(&Object) -> Made<V>) {
        let before = self.clone();
        let mut is_kept = vec![false; objects.len()];
        for known in
            before.by_name.iter().map(DerivedRow::object).chain(before.failures().map(|(object, _)| object))
        {
            match objects.binary_search_by_key(&key_of(known), key_of) {
                Ok(position) => is_kept[position] = objects[position].is_same(known),
                Err(_) => self.set(known, None),
            }
        }
        for (object, _) in objects.iter().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
            self.set(object, Some(make(object)));
        }
    }

    /// The rows in this order, if that is kept.
    pub(crate) fn ordered_by(&self, keys: &[SortKey]) -> Option<&RowList<V>> {
        self.orders.iter().find(|order| order.keys() == keys).map(Order::rows_and_mark_used)
    }

    /// Brings `order` up to date and keeps it, perhaps in place of the one that was used longest ago.
    pub(crate) fn adopt(&mut self, mut order: Order<V>) {
        if self.orders.iter().any(|kept| kept.keys() == order.keys()) || !order.catch_up_with(&self.by_name) {
            return;
        }
        self.orders.sort_by_cached_key(Order::idle_for);
        self.orders.truncate(MOST_ORDERS - 1);
        self.orders.push(order);
    }

    /// Each order costs every change a little.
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
    // A first list arrives sorted.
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

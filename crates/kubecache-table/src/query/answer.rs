//! Answers a query from one snapshot of the rows.
//!
//! A query without conditions reads its window from a sorted order that the table maintains. Any other query
//! tests each row in its namespaces, and sorts only as many matches as its window needs.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use kubecache_store::{ReadError, ReadErrorKind, Selector};

use super::{TableQuery, condition::Condition, search::has_word};
use crate::{
    Cell, Column, ColumnType, Columns, Counts, DerivedRow, Page, Row,
    cell::{abbreviation::Abbreviation, packed::PackedCells},
    column::Source,
    columns::{FIRST_COLUMN_SLOT, NAMESPACE_SLOT},
    engine::{Built, Order, ReadSnapshot, RowList, SortKey},
};

type PackedRow = DerivedRow<PackedCells>;

pub(super) fn page(query: &TableQuery) -> Result<Page, ReadError> {
    let ReadSnapshot { built, namespaces, mut gaps, extent } = read(query)?;
    let Some(built) = built else {
        return Ok(Page { columns: None, rows: Vec::new(), total: 0, revision: None, gaps, extent });
    };
    let resolved = ResolvedQuery::new(query, &built, namespaces)?;
    gaps.extend(resolved.failures());
    let mut keys = Vec::<SortKey>::new();
    for (name, is_descending) in &query.sort {
        let (slot, _) = resolved.find_column(name)?;
        if keys.iter().all(|key| key.slot != slot) {
            keys.push(SortKey { slot, is_descending: *is_descending });
        }
    }
    let window = |total: usize| query.offset.min(total)..query.offset.saturating_add(query.limit).min(total);
    let row = |row: &PackedRow| Row::new(row.clone(), &built.maker);
    let (rows, total) = if resolved.takes_every_row() {
        let total = built.rows.by_name.0.len();
        match keys.is_empty() {
            true => (built.rows.by_name.range(window(total)).map(row).collect(), total),
            false => (resolved.every_row_by(&keys).range(window(total)).map(row).collect(), total),
        }
    } else {
        let hits: Vec<_> = resolved.hits().collect();
        let (total, window) = (hits.len(), window(hits.len()));
        (first_sorted(hits, &keys, window.end)[window].iter().copied().map(row).collect(), total)
    };
    Ok(Page { columns: Some(built.maker.clone()), rows, total, revision: built.revision, gaps, extent })
}

pub(super) fn counts(query: &TableQuery, column: &str) -> Result<Counts, ReadError> {
    let ReadSnapshot { built, namespaces, mut gaps, extent } = read(query)?;
    let Some(built) = built else { return Ok(Counts { counts: Vec::new(), gaps, extent }) };
    let resolved = ResolvedQuery::new(query, &built, namespaces)?;
    gaps.extend(resolved.failures());
    let (slot, _) = resolved.find_column(column)?;
    let value = |cell: Cell<'_>| match cell {
        Cell::Restarts { count, .. } => Cell::Integer(count),
        other => other.into_owned(),
    };
    let mut counts = Vec::new();
    if resolved.takes_every_row() {
        // Equal cells are adjacent in the sorted order, so a binary search finds the end of each run.
        let (ordered, mut start) = (resolved.every_row_by(&[SortKey { slot, is_descending: false }]), 0);
        while let Some((first, ())) = ordered.0.get(start) {
            let cell = first.row.get(slot);
            let end = ordered.0.partition_point(|listed| listed.row.get(slot) <= cell);
            counts.push((value(cell), end - start));
            start = end;
        }
    } else {
        let mut by_value = BTreeMap::new();
        resolved.hits().for_each(|row| *by_value.entry(row.get(slot)).or_insert(0) += 1);
        counts.extend(by_value.into_iter().map(|(cell, count)| (value(cell), count)));
    }
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    Ok(Counts { counts, gaps, extent })
}

fn read(query: &TableQuery) -> Result<ReadSnapshot<Columns>, ReadError> {
    query.labels.as_ref().map_err(|error| invalid(query, error))?;
    let reading = query.engine.read(query.namespaces.as_ref())?;
    query.check_gaps(&reading.gaps)?;
    Ok(reading)
}

fn invalid(query: &TableQuery, problem: impl Display) -> ReadError {
    ReadError::new(ReadErrorKind::InvalidQuery, query.engine.reader.collection().key(), problem)
}

/// A query whose column names have been resolved against one snapshot.
struct ResolvedQuery<'a> {
    query: &'a TableQuery,
    built: &'a Built<Columns>,
    namespaces: Option<BTreeSet<String>>,
    labels: Option<&'a Selector>,
    conditions: Vec<Condition>,
}

impl<'a> ResolvedQuery<'a> {
    fn new(
        query: &'a TableQuery,
        built: &'a Built<Columns>,
        namespaces: Option<BTreeSet<String>>,
    ) -> Result<Self, ReadError> {
        let labels = query.labels.as_ref().ok().filter(|labels| !labels.is_empty());
        let mut resolved = Self { query, built, namespaces, labels, conditions: Vec::new() };
        for (name, comparison, value) in &query.conditions {
            let (slot, column) = resolved.find_column(name)?;
            let condition = Condition::new(slot, &column, *comparison, value);
            resolved.conditions.push(condition.map_err(|problem| invalid(query, problem))?);
        }
        Ok(resolved)
    }

    /// Returns the column's slot in a packed row, and its definition.
    fn find_column(&self, name: &str) -> Result<(usize, Column), ReadError> {
        let columns = &self.built.maker;
        match columns.position(name) {
            Some(position) => Ok((FIRST_COLUMN_SLOT + position, columns[position].clone())),
            None if name.eq_ignore_ascii_case("Namespace") => {
                Ok((NAMESPACE_SLOT, Column::new("Namespace", ColumnType::Text, Source::Name)))
            }
            None => {
                let known = columns.iter().map(Column::name).collect::<Vec<_>>().join(", ");
                let why = columns.why_incomplete().map(|why| format!(" ({why})")).unwrap_or_default();
                let name: String = name.chars().take(100).collect();
                Err(invalid(self.query, format!("its table has no column `{name}`{why}; use one of {known}")))
            }
        }
    }

    /// The errors of the objects that have no row, but might have matched the query.
    fn failures(&self) -> impl Iterator<Item = ReadError> {
        let failures = self.built.rows.failures().filter(|(object, _)| {
            self.namespaces.as_ref().is_none_or(|asked| asked.contains(object.namespace()))
                && self.labels.is_none_or(|labels| labels.matches(object.labels()))
        });
        failures.map(|(_, gap)| gap.clone())
    }

    fn takes_every_row(&self) -> bool {
        self.namespaces.is_none()
            && self.labels.is_none()
            && self.conditions.is_empty()
            && self.query.words.is_empty()
    }

    /// The matching rows, sorted by namespace and name.
    fn hits(&self) -> impl Iterator<Item = &PackedRow> {
        self.built.rows.in_namespaces(self.namespaces.as_ref()).filter(|row| {
            self.query.words.iter().all(|word| has_word(row, word))
                && self.conditions.iter().all(|condition| condition.holds(row))
                && self.labels.is_none_or(|labels| labels.matches(row.object().labels()))
        })
    }

    fn every_row_by(&self, keys: &[SortKey]) -> RowList<PackedCells, Abbreviation> {
        let rows = &self.built.rows;
        rows.ordered_by(keys).cloned().unwrap_or_else(|| {
            let order = Order::new(keys, PackedCells::get, &rows.by_name);
            let ordered = order.rows_and_mark_used().clone();
            self.query.engine.offer(order);
            ordered
        })
    }
}

fn compare(keys: &[SortKey], left: &PackedCells, right: &PackedCells) -> Ordering {
    let mut orders = keys.iter().map(|key| key.directed(left.get(key.slot).cmp(&right.get(key.slot))));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Sorts `rows` by `keys`, and returns at least the first `count`. Equal rows keep their order.
fn first_sorted<'r>(rows: Vec<&'r PackedRow>, keys: &[SortKey], count: usize) -> Vec<&'r PackedRow> {
    let Some((first, others)) = keys.split_first().filter(|_| count > 0) else { return rows };
    // The first cell decides most comparisons, so it is unpacked only once.
    let mut ranked: Vec<_> =
        rows.iter().enumerate().map(|(position, row)| (row.get(first.slot), position)).collect();
    let by_keys = |(left_cell, left): &(Cell<'_>, usize), (right_cell, right): &(Cell<'_>, usize)| {
        let by_others =
            || if others.is_empty() { Ordering::Equal } else { compare(others, rows[*left], rows[*right]) };
        first.directed(left_cell.cmp(right_cell)).then_with(by_others).then(left.cmp(right))
    };
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, by_keys);
        ranked.truncate(count);
    }
    ranked.sort_unstable_by(by_keys);
    ranked.into_iter().map(|(_, position)| rows[position]).collect()
}

//! A condition on one column.

use std::time::SystemTime;

use crate::{Cell, Column, ColumnType, cell::packed::PackedCells};

/// The operator of a [`TableQuery::filter`](crate::TableQuery::filter).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Comparison {
    /// The cell equals the value.
    Equal,
    /// The cell differs from the value.
    NotEqual,
    /// The cell is less than the value.
    Less,
    /// The cell is less than or equal to the value.
    AtMost,
    /// The cell is greater than the value.
    Greater,
    /// The cell is greater than or equal to the value.
    AtLeast,
    /// The cell's printed text contains the value's text. This is case-sensitive.
    Contains,
}

pub(super) struct Condition {
    slot: usize,
    comparison: Comparison,
    value: Cell<'static>,
    now: SystemTime,
}

impl Condition {
    /// The error says what is wrong with `value`, without quoting it.
    pub(super) fn new(
        slot: usize,
        column: &Column,
        comparison: Comparison,
        value: &Cell<'static>,
    ) -> Result<Self, String> {
        let (now, column_type) = (SystemTime::now(), column.column_type());
        let value = match value {
            _ if comparison == Comparison::Contains => Some(value.text_at(now).into_owned().into()),
            Cell::Text(text) if text.is_empty() || column.placeholder == Some(text) => Some(Cell::Empty),
            Cell::Empty => Some(Cell::Empty),
            Cell::Text(text) => column_type.parse(text),
            _ if column_type == ColumnType::Text => Some(value.text_at(now).into_owned().into()),
            Cell::Age(_) if column_type == ColumnType::Age => Some(value.clone()),
            _ => column_type
                .parse(example(column_type))
                .filter(|cell| cell.is_comparable_with(value))
                .map(|_| value.clone()),
        };
        let unfit = || {
            format!(
                "the column `{}` cannot be compared with that value; give one like {}",
                column.name(),
                example(column_type)
            )
        };
        Ok(Self { slot, comparison, value: value.ok_or_else(unfit)?, now })
    }

    pub(super) fn holds(&self, cells: &PackedCells) -> bool {
        let cell = match (cells.get(self.slot), &self.value) {
            (Cell::Age(since), Cell::Duration(_)) => {
                Cell::Duration(self.now.duration_since(since).unwrap_or_default())
            }
            (Cell::Text(text), _) if text.is_empty() => Cell::Empty,
            (cell, _) => cell,
        };
        let order = cell.cmp(&self.value);
        let is_ordered = cell.is_comparable_with(&self.value) && !matches!(cell, Cell::Empty);
        match self.comparison {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => is_ordered && order.is_lt(),
            Comparison::AtMost => is_ordered && order.is_le(),
            Comparison::Greater => is_ordered && order.is_gt(),
            Comparison::AtLeast => is_ordered && order.is_ge(),
            Comparison::Contains => cell.text_at(self.now).contains(&*self.value.text_at(self.now)),
        }
    }
}

fn example(column_type: ColumnType) -> &'static str {
    match column_type {
        ColumnType::Text => "Running",
        ColumnType::Integer | ColumnType::Number => "5",
        ColumnType::Boolean => "true",
        ColumnType::Quantity => "900Mi",
        ColumnType::Age => "2d12h",
        ColumnType::Time => "2026-01-31T12:00:00Z",
    }
}

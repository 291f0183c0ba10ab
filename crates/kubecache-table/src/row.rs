use std::{fmt, time::SystemTime};

use kubecache_store::Object;

use crate::{Cell, Columns, DerivedRow, cell::packed::PackedCells, columns::FIRST_COLUMN_SLOT};

/// The cells of one object. It is cheap to clone. Its `Debug` output shows only the object's identity,
/// because cells may hold sensitive data.
#[derive(Clone)]
pub struct Row {
    derived: DerivedRow<PackedCells>,
    columns: Columns,
}

impl Row {
    pub(crate) fn new(derived: DerivedRow<PackedCells>, columns: &Columns) -> Self {
        Self { derived, columns: columns.clone() }
    }

    /// The version of the object that the cells were made from.
    pub fn object(&self) -> &Object {
        self.derived.object()
    }

    /// Iterates over the cells, one for each column, including wide ones.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.derived.iter().skip(FIRST_COLUMN_SLOT)
    }

    /// The cell in the column of this name, if there is such a column.
    pub fn cell(&self, column: &str) -> Option<Cell<'_>> {
        Some(self.derived.get(FIRST_COLUMN_SLOT + self.columns.position(column)?))
    }

    /// Formats the cells as kubectl would print them now. Text from the cluster is not escaped, so escape it
    /// before you show it in a terminal or on a web page.
    pub fn texts(&self) -> Vec<String> {
        self.texts_at(SystemTime::now())
    }

    /// Like [`texts`](Self::texts), with ages measured up to `now`.
    pub fn texts_at(&self, now: SystemTime) -> Vec<String> {
        self.columns
            .iter()
            .zip(self.cells())
            .map(|(column, cell)| column.text_at(&cell, now).into_owned())
            .collect()
    }

    /// Whether both rows belong to the same object and have the same cells, even if they come from different
    /// versions.
    pub(crate) fn renders_the_same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.object(), other.object());
        (ours.name(), ours.uid()) == (theirs.name(), theirs.uid()) && *self.derived == *other.derived
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Row").field(self.object()).finish()
    }
}

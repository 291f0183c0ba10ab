//! The columns of one table, and how a row is computed from them.

mod printer;

use std::{ops::Deref, sync::Arc};

use kubecache_store::{CallbackError, Collection, Object, ReadError, Resource, internal::why_never_found};
use serde_json::Value;

use crate::{
    Cell, Column, Row,
    built_in::{self, PodSummary},
    cell::packed::{PackedCells, Packer},
    column::Source,
    engine::{RowMaker, make_row},
};

/// The columns of a table, wide ones included. It dereferences to a slice of them, and is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    list: Arc<[Column]>,
    why_incomplete: Option<Arc<str>>,
}

impl Columns {
    /// Returns the columns that the API server gives a built-in kind. Any other kind gets only Name and Age,
    /// and is marked as [incomplete](Self::why_incomplete). So does a metadata-only store whose columns would
    /// need more than metadata.
    pub fn of(collection: &Collection) -> Self {
        match built_in::columns(collection.resource()) {
            Some(list) if !collection.is_metadata_only() || list.iter().all(needs_only_the_header) => {
                Self { list: list.into(), why_incomplete: None }
            }
            _ if collection.is_metadata_only() => Self::incomplete("only its metadata is cached".into()),
            _ => Self::incomplete(format!("kubecache has no columns for {}", collection.resource())),
        }
    }

    /// Returns the columns of one `version` of a custom resource, given its CustomResourceDefinition as JSON.
    pub fn of_definition(definition: &Value, version: &str) -> Self {
        let versions = definition["spec"]["versions"].as_array();
        let Some(served) = versions.into_iter().flatten().find(|served| served["name"] == version) else {
            return Self::incomplete(format!("its CustomResourceDefinition has no version {version}"));
        };
        let mut list = vec![built_in::name()];
        let Some(printed) =
            served["additionalPrinterColumns"].as_array().filter(|printed| !printed.is_empty())
        else {
            list.push(built_in::age());
            return Self { list: list.into(), why_incomplete: None };
        };
        // Stop at the first column with an invalid path, as the server does.
        let added = printed
            .iter()
            .try_for_each(|definition| printer::column(definition).map(|column| list.push(column)));
        Self { list: list.into(), why_incomplete: added.err().map(|error| error.to_string().into()) }
    }

    pub(crate) fn incomplete(reason: String) -> Self {
        Self { list: [built_in::name(), built_in::age()].into(), why_incomplete: Some(reason.into()) }
    }

    /// Appends `more` to these columns. A column with the same name as an earlier one replaces it.
    #[must_use]
    pub fn with(self, more: impl IntoIterator<Item = Column>) -> Self {
        let mut list = self.list.to_vec();
        for column in more {
            match list.iter_mut().find(|earlier| earlier.name().eq_ignore_ascii_case(column.name())) {
                Some(earlier) => *earlier = column,
                None => list.push(column),
            }
        }
        Self { list: list.into(), ..self }
    }

    /// Logs each path that objects of `resource` never have, as it is probably misspelt.
    pub(crate) fn warn_of_paths_never_found(&self, resource: &Resource) {
        for column in self.iter() {
            if let Source::Path(path) = &column.source
                && let Some(problem) = why_never_found(resource.api_version(), resource.kind(), path)
            {
                tracing::warn!(column = column.name(), problem, "a column will always be empty");
            }
        }
    }

    /// Returns the reason why some of the server's columns may be missing, such as that reading the CRD is
    /// forbidden. `None` if the columns are complete.
    pub fn why_incomplete(&self) -> Option<&str> {
        self.why_incomplete.as_deref()
    }

    /// Returns the index of the column with this name, ignoring case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.list.iter().position(|column| column.name() == name);
        exact.or_else(|| self.list.iter().position(|column| column.name().eq_ignore_ascii_case(name)))
    }

    /// Computes the row of one object, without a table.
    ///
    /// # Errors
    /// If the object cannot be read, or a column's closure fails.
    pub fn row<K>(&self, object: &Object<K>) -> Result<Row, ReadError> {
        make_row(self, object.untyped()).map(|derived| Row::new(derived, self))
    }
}

fn needs_only_the_header(column: &Column) -> bool {
    matches!(column.source, Source::Name | Source::Header(_))
}

/// A packed row starts with the namespace, so that a query can treat that as a column. The columns' cells
/// follow.
pub(crate) const NAMESPACE_SLOT: usize = 0;
pub(crate) const FIRST_COLUMN_SLOT: usize = 1;

impl RowMaker for Columns {
    type Value = PackedCells;

    fn make(&self, object: &Object) -> Result<PackedCells, CallbackError> {
        let any_source =
            |is_meant: fn(&Source) -> bool| self.list.iter().any(|column| is_meant(&column.source));
        let needs_json = any_source(|source| matches!(source, Source::Json(_) | Source::Printer(_)));
        let needs_pod = any_source(|source| matches!(source, Source::Pod(_)));
        let json: Value = if needs_json { object.view()? } else { Value::Null };
        let pod = if needs_pod { PodSummary::of(object)? } else { PodSummary::default() };

        let mut packer = Packer::new();
        packer.push(&Some(object.namespace()).filter(|namespace| !namespace.is_empty()).into());
        for column in self.list.iter() {
            packer.push(&match &column.source {
                Source::Name => Cell::from(object.name()),
                Source::Header(cell) => cell(object),
                Source::Json(cell) => cell(&json),
                Source::Pod(cell) => cell(&pod),
                Source::Printer(path) => printer::cell(column.column_type(), path, &json),
                Source::Path(path) => column.cell_of_values(&object.select(path)?),
                Source::Closure(cell) => cell(object)?,
            });
        }
        Ok(packer.finish())
    }

    fn makes_the_same_as(&self, other: &Self) -> bool {
        self == other
    }

    /// Hides the reason, which may quote a server message that names the program's own user.
    fn censor(&mut self) {
        self.why_incomplete =
            self.why_incomplete.as_ref().map(|_| "the program does not know all of them".into());
    }
}

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.list
    }
}

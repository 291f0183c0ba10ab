use std::collections::BTreeSet;

use crate::{FieldSelector, Index, IndexKey, Object, ObjectKey, Selector};

/// Selects which objects to read from a store. An object must meet all the conditions. The default selects
/// everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) labels: Selector,
    pub(crate) fields: FieldSelector,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) uids: Vec<String>,
    pub(crate) after: Option<ObjectKey>,
    pub(crate) limit: Option<usize>,
    /// Set by a union whose page is already full. It then queries its remaining members with a limit of 0,
    /// only to learn whether another page follows.
    pub(crate) asks_for_more: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub(crate) index: String,
    pub(crate) by: LookupBy,
}

#[derive(Clone, Debug)]
pub(crate) enum LookupBy {
    Leading(IndexKey),
    Sharing(Object),
    /// Finds the keys that start with these components, and go on to encode a
    /// [selector](crate::selector::reverse) that matches this object.
    Selecting(IndexKey, Object),
}

impl Filter {
    /// Only objects in these namespaces, or in any from an earlier call. An empty set finds nothing. Stores
    /// of cluster-scoped kinds ignore this.
    #[must_use]
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// Only objects whose labels match.
    #[must_use]
    pub fn labels(mut self, selector: Selector) -> Self {
        self.labels = self.labels.and(selector);
        self
    }

    /// Only objects whose fields match. A missing field counts as the empty string, or as `false` or `0`
    /// where a built-in kind omits those values.
    ///
    /// No index is used for this, so every object that meets the other conditions has to be read. On a large
    /// store, narrow the query by namespace, label or index too.
    #[must_use]
    pub fn fields(mut self, selector: FieldSelector) -> Self {
        self.fields = self.fields.and(selector);
        self
    }

    /// Only the object with this uid. An empty uid finds nothing.
    #[must_use]
    pub fn uid(mut self, uid: &str) -> Self {
        self.uids.push(uid.into());
        self
    }

    /// Only objects that name this uid as an owner.
    #[must_use]
    pub fn owner(self, uid: &str) -> Self {
        self.index(Index::OWNER, uid)
    }

    /// Only objects with a key in `index` that starts with these components.
    #[must_use]
    pub fn index(mut self, index: &str, leading: impl Into<IndexKey>) -> Self {
        self.lookups.push(Lookup { index: index.into(), by: LookupBy::Leading(leading.into()) });
        self
    }

    /// Only objects that have a key in `index` in common with `object`.
    #[must_use]
    pub fn sharing<K>(mut self, index: &str, object: &Object<K>) -> Self {
        self.lookups.push(Lookup { index: index.into(), by: LookupBy::Sharing(object.untyped()) });
        self
    }

    /// Starts the page after this key, which need not exist any more.
    #[must_use]
    pub fn after(mut self, key: impl Into<ObjectKey>) -> Self {
        self.after = Some(key.into());
        self
    }

    /// Limits the page to this many objects. With 0, the listing has no objects but still has the total.
    #[must_use]
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }
}

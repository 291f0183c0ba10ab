//! Which objects a subscriber has been told of, in memory that does not grow with their number.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_store::{Change, Filter, Object, ObjectKey, Operation, StoreReader};

use crate::cursor::{Difference, ViewDifferences};

/// A frozen view that the subscriber had caught up with, and what it has been told since.
#[derive(Clone, Default)]
pub(super) struct Told {
    view: Option<Arc<dyn StoreReader>>,
    /// `None` for an object of the view that has gone.
    since: BTreeMap<ObjectKey, Option<Object>>,
}

impl Told {
    pub(super) fn all_of(view: Arc<dyn StoreReader>) -> Self {
        Self { view: Some(view), since: BTreeMap::new() }
    }

    pub(super) fn just(objects: impl IntoIterator<Item = Object>) -> Self {
        Self { view: None, since: objects.into_iter().map(|object| (object.key(), Some(object))).collect() }
    }

    pub(super) fn record(&mut self, change: &Change) {
        let object = change.object();
        let is_in_view =
            |view: &Arc<dyn StoreReader>| matches!(view.get(object.namespace(), object.name()), Ok(Some(_)));
        if change.operation() != Operation::Delete {
            self.since.insert(object.key(), Some(object.clone()));
        } else if self.view.as_ref().is_some_and(is_in_view) {
            self.since.insert(object.key(), None);
        } else {
            self.since.remove(&object.key());
        }
    }

    /// Every object that it was told of, the view's being those that pass `filter`. A step that gives `None` has passed
    /// over one, so each takes a bounded time.
    pub(super) fn into_objects(self, filter: Filter) -> impl Iterator<Item = Option<Object>> + Send {
        let mut in_view = self.view.map(|view| ViewDifferences::replay(view, filter));
        let mut since = self.since;
        std::iter::from_fn(move || match in_view.as_mut().map(ViewDifferences::next) {
            Some(Difference::Change(add)) => {
                Some(Some(add.object().clone()).filter(|it| !since.contains_key(&it.key())))
            }
            _ => since.pop_first().map(|(_, object)| object),
        })
    }
}

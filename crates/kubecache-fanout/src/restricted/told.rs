//! Tracks which objects a subscriber knows of. Once it has caught up, that takes only a pointer to a frozen
//! view.

use std::{collections::BTreeMap, sync::Arc};

use kubecache_store::{Change, Filter, Object, ObjectKey, Operation, StoreReader};

use crate::cursor::{Difference, ViewDifferences};

/// A frozen view that the subscriber had caught up with, plus the changes delivered since.
#[derive(Clone, Default)]
pub(super) struct DeliveredState {
    view: Option<Arc<dyn StoreReader>>,
    /// `None` marks an object in the view that has since been deleted.
    since: BTreeMap<ObjectKey, Option<Object>>,
}

impl DeliveredState {
    pub(super) fn all_of(view: Arc<dyn StoreReader>) -> Self {
        Self { view: Some(view), since: BTreeMap::new() }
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

    /// Returns the objects that the subscriber knows of in the lost namespaces. Objects in the view count
    /// only if they pass `filter`.
    pub(super) fn into_lost(
        self,
        filter: Filter,
        is_lost: impl Fn(&str) -> bool + Send + 'static,
    ) -> LostObjects {
        let mut in_view = self.view.map(|view| ViewDifferences::replay(view, filter));
        let mut since = self.since;
        let all = std::iter::from_fn(move || match in_view.as_mut().map(ViewDifferences::next) {
            Some(Difference::Change(add)) => {
                Some(Some(add.object().clone()).filter(|it| !since.contains_key(&it.key())))
            }
            _ => since.pop_first().map(|(_, object)| object),
        });
        Box::new(all.map(move |object| object.filter(|object| is_lost(object.namespace()))))
    }
}

/// Yields `None` for each object that it skips, so that every call to `next` takes a bounded time.
pub(super) type LostObjects = Box<dyn Iterator<Item = Option<Object>> + Send>;

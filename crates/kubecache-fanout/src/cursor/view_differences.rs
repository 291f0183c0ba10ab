//! Computes the changes between two frozen views. A replay is the special case with no old view.

use std::{cmp::Ordering, collections::VecDeque, sync::Arc};

use kubecache_store::{Change, DeleteReason, Filter, Object, StoreReader};

/// Objects per page. Small enough that a page is read quickly, and that a thousand subscribers can each hold
/// one.
pub(super) const PAGE: usize = 256;

/// Walks both views side by side, a page at a time. It works with any [`StoreReader`].
pub(crate) struct ViewDifferences {
    old: Option<Pages>,
    new: Pages,
    /// The number of objects in a replay, once `count` has been called.
    total: Option<usize>,
    adds: usize,
}

/// One step of the walk.
pub(crate) enum Difference {
    Change(Change),
    /// Both views have the same object.
    None,
    End,
}

struct Pages {
    view: Arc<dyn StoreReader>,
    /// The filter that selects the next page, or `None` after the last.
    filter: Option<Filter>,
    page: VecDeque<Object>,
}

impl ViewDifferences {
    pub(crate) fn replay(view: Arc<dyn StoreReader>, filter: Filter) -> Self {
        Self { old: None, new: Pages::new(view, filter), total: None, adds: 0 }
    }

    pub(crate) fn between(old: Arc<dyn StoreReader>, new: Arc<dyn StoreReader>, filter: Filter) -> Self {
        Self { old: Some(Pages::new(old, filter.clone())), ..Self::replay(new, filter) }
    }

    pub(super) fn count(&mut self) {
        if self.old.is_none() && self.total.is_none() {
            self.total = Some(match &self.new.filter {
                Some(filter) => {
                    self.new.view.select(&filter.clone().limit(0)).map_or(0, |listing| listing.total())
                }
                None => self.adds + self.new.page.len(),
            });
        }
    }

    pub(super) fn adds_left(&self) -> usize {
        self.total.map_or(0, |total| total.saturating_sub(self.adds))
    }

    pub(super) fn has_ended(&mut self) -> bool {
        self.new.peek().is_none() && self.old.as_mut().and_then(Pages::peek).is_none()
    }

    pub(crate) fn next(&mut self) -> Difference {
        let is_replay = self.old.is_none();
        let order = match (self.old.as_mut().and_then(Pages::peek), self.new.peek()) {
            (None, None) => return Difference::End,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(old), Some(new)) => {
                // An object with the same name but a new uid is reported as a delete followed by an add.
                let by_uid = if old.uid() == new.uid() { Ordering::Equal } else { Ordering::Less };
                (old.namespace(), old.name()).cmp(&(new.namespace(), new.name())).then(by_uid)
            }
        };
        let old = self.old.as_mut().filter(|_| order.is_le()).and_then(|old| old.page.pop_front());
        let new = if order.is_ge() { self.new.page.pop_front() } else { None };
        match (old, new) {
            (Some(old), Some(new)) if !is_same_version(&old, &new) => {
                Difference::Change(Change::update(old, new))
            }
            (Some(old), None) => Difference::Change(self.delete(old)),
            (None, Some(new)) => {
                self.adds += 1;
                Difference::Change(Change::add(new, is_replay))
            }
            _ => Difference::None,
        }
    }

    /// Builds the delete for `old`, asking the new view why the object is missing.
    fn delete(&self, old: Object) -> Change {
        let (last, reason) = match self.new.view.get(old.namespace(), old.name()) {
            Err(_) => (old.clone(), DeleteReason::Unwatched),
            // The object still exists, but no longer matches the subscriber's selector.
            Ok(Some(now)) if now.uid() == old.uid() => (now, DeleteReason::Deleted),
            Ok(_) => (old.clone(), DeleteReason::Vanished),
        };
        Change::delete(old, last, reason)
    }
}

/// A view from a one-off list holds its own copies of the objects, so for those the resourceVersions are
/// compared.
fn is_same_version(old: &Object, new: &Object) -> bool {
    old.is_same(new)
        || (!std::ptr::eq(old.collection(), new.collection())
            // An object's resourceVersion is the same in every API version, although its content differs.
            && old.collection().resource().api_version() == new.collection().resource().api_version()
            && !old.resource_version().is_empty()
            && old.resource_version() == new.resource_version())
}

impl Pages {
    fn new(view: Arc<dyn StoreReader>, filter: Filter) -> Self {
        Self { view, filter: Some(filter.limit(PAGE)), page: VecDeque::new() }
    }

    fn peek(&mut self) -> Option<&Object> {
        if self.page.is_empty()
            && let Some(filter) = self.filter.take()
            && let Ok(listing) = self.view.select(&filter)
        {
            self.filter = listing.next_page().map(|last| filter.after(last));
            self.page = listing.into_iter().collect();
        }
        self.page.front()
    }
}

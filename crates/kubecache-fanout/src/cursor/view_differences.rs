//! The changes that lead from one frozen view to another. A replay leads from nothing.

use std::{cmp::Ordering, collections::VecDeque, sync::Arc};

use kubecache_store::{Change, DeleteReason, Filter, Object, StoreReader};

/// Small enough to be read in a moment, and to be held by a thousand subscribers.
pub(super) const PAGE: usize = 256;

/// Walks both views side by side, a page at a time. It works with any [`StoreReader`].
pub(crate) struct ViewDifferences {
    old: Option<Pages>,
    new: Pages,
    /// For a replay: how many objects there are, once that has been asked.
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
    /// For the next page, if there is one.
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
                // Another uid under the same name is a delete, and then an add.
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

    /// Only the new view can tell why an object is missing from it.
    fn delete(&self, old: Object) -> Change {
        let (last, reason) = match self.new.view.get(old.namespace(), old.name()) {
            Err(_) => (old.clone(), DeleteReason::Unwatched),
            // It has left the subscriber's selector.
            Ok(Some(now)) if now.uid() == old.uid() => (now, DeleteReason::Deleted),
            Ok(_) => (old.clone(), DeleteReason::Vanished),
        };
        Change::delete(old, last, reason)
    }
}

/// A view from a one-off list holds its own copies of the objects.
fn is_same_version(old: &Object, new: &Object) -> bool {
    old.is_same(new)
        || (!std::ptr::eq(old.collection(), new.collection())
            // An object has the same resourceVersion in every API version.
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

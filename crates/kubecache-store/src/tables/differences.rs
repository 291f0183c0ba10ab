//! What changed between two versions of the tables.

use super::Tables;
use crate::{Change, DeleteReason, Object};

impl Tables {
    /// Whether no object has been written since one was cloned from the other.
    pub(crate) fn has_same_objects(&self, other: &Self) -> bool {
        self.objects.is_same(&other.objects)
    }

    /// Returns the changes that turn these tables into `new`, sorted by namespace and name. `is_initial` says
    /// which adds belong to a first list.
    ///
    /// Only the nodes that the two versions do not share are visited, so this costs nothing after a relist
    /// that changed nothing.
    pub(crate) fn changes_to(&self, new: &Self, is_initial: impl Fn(&Object) -> bool) -> Vec<Change> {
        if self.len() == 0 {
            let mut adds = Vec::with_capacity(new.len());
            adds.extend(new.in_order().map(|(_, object)| Change::add(object.clone(), is_initial(object))));
            return adds;
        }
        let (mut before, mut after) = (Vec::new(), Vec::new());
        self.objects.for_each_unshared_pair(&new.objects, |old, new| {
            if !old.zip(new).is_some_and(|(old, new)| old.is_same(new)) {
                before.extend(old);
                after.extend(new);
            }
        });
        // A name may have moved to another slot, so the two sides are matched by name.
        before.sort_by_key(|object| object.sort_key());
        after.sort_by_key(|object| object.sort_key());

        let vanished = |object: &Object| Change::gone(object.clone(), DeleteReason::Vanished);
        let mut changes = Vec::with_capacity(before.len().max(after.len()));
        let mut before = before.into_iter().peekable();
        for object in after {
            while let Some(gone) = before.next_if(|old| old.sort_key() < object.sort_key()) {
                changes.push(vanished(gone));
            }
            let previous = before.next_if(|old| old.sort_key() == object.sort_key());
            Change::push_between(&mut changes, previous.cloned(), object.clone(), is_initial(object));
        }
        changes.extend(before.map(vanished));
        changes
    }
}

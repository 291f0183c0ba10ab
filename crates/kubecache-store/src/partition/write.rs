use std::time::SystemTime;

use kubecache_diagnostics::internal::set_unconfirmed;

use super::{Partition, PartitionView, Staged, view::drops_objects};
use crate::{
    Activity, Change, Commit, DeleteReason, Health, Object, StoreWriter,
    tables::{Indexed, Tables},
};

impl StoreWriter for Partition {
    fn stage(&self) -> Staged {
        Staged::beside(self.view().tables.clone())
    }

    fn replace(&self, list: Staged, resource_version: &str, health: Health) {
        self.land(list, resource_version, health, None);
    }

    fn apply(&self, object: Object) {
        let mut has_missed_an_index = true;
        while std::mem::take(&mut has_missed_an_index) {
            let indexes = self.peek(|view| view.tables.definitions().clone());
            let keys = Indexed::of_each(&indexes, &object);
            self.commit(|view| {
                let mut commit = Commit::default();
                has_missed_an_index = view.tables.definitions().len() > indexes.len();
                if !has_missed_an_index {
                    view.advance_to(object.resource_version());
                    let (_, previous) = view.tables.insert(object.clone(), keys);
                    Change::push_between(&mut commit.changes, previous, object.clone(), false);
                }
                commit
            });
        }
    }

    fn delete(&self, last: Object) {
        self.commit(|view| {
            view.advance_to(last.resource_version());
            let mut commit = Commit::default();
            if let Some(previous) = view.tables.remove(last.namespace(), last.name()) {
                let tells_more = last.uid() == previous.uid() && last.record.body.is_some();
                let last = if tells_more { last.clone() } else { previous.clone() };
                let mut change = Change::delete(previous, last, DeleteReason::Deleted);
                change.follows_state_file = view.status.saved_at.is_some();
                commit.changes.push(change);
            }
            commit
        });
    }

    fn set_health(&self, health: Health) {
        if drops_objects(health.state()) {
            self.swap_tables(
                Tables::default(),
                |view, _| view.unwatch(|_| true),
                |view| view.set_health(health),
            );
        } else {
            self.commit(|view| view.set_health(health));
        }
    }

    fn note(&self, activity: Activity) {
        self.commit(|view| {
            match activity {
                Activity::Progress(progress) => view.status.progress = progress,
                Activity::Bookmark(version) => view.advance_to(&version),
                Activity::Silence => view.has_gone_silent = true,
                Activity::Failure(cause) => view.status.record_failure(cause),
            }
            Commit::default()
        });
    }
}

impl Partition {
    /// Replaces the partition's objects with those of `list`. `saved_at` is set if the list comes from a
    /// state file.
    pub(crate) fn land(
        &self,
        list: Staged,
        resource_version: &str,
        health: Health,
        saved_at: Option<SystemTime>,
    ) {
        let is_kept = !drops_objects(health.state());
        let mut tables = if is_kept { list.finish() } else { Tables::default() };
        // Fill any index that was added during the list, so that it does not go back to building when the
        // list is applied.
        tables.declare(self.peek(|view| view.tables.definitions().clone()));
        tables.fill_indexes();
        let changes = |view: &PartitionView, tables: &Tables| {
            if !is_kept {
                return view.unwatch(|_| true);
            }
            let is_first_list = view.status.synced_at.is_none();
            let is_initial = |object: &Object| is_first_list && !view.inherited.contains(object.namespace());
            let mut changes = view.tables.changes_to(tables, is_initial);
            changes.iter_mut().for_each(|change| change.follows_state_file = view.status.saved_at.is_some());
            changes
        };
        self.swap_tables(tables, changes, |view| {
            view.inherited.clear();
            view.advance_to(resource_version);
            set_unconfirmed(&mut view.status, saved_at.is_some());
            let was_loaded = std::mem::replace(&mut view.status.saved_at, saved_at).is_some();
            view.status.relists += u64::from(view.status.synced_at.is_some() && !was_loaded);
            view.status.synced_at.get_or_insert_with(SystemTime::now);
            Commit { from_list: true, ..view.set_health(health) }
        });
        self.fill_indexes();
    }

    /// Replaces all objects in one step, together with whatever `finish` does to the state. The `changes` are
    /// worked out before the lock is taken, and the old objects are freed after it is released.
    fn swap_tables(
        &self,
        mut tables: Tables,
        changes: impl Fn(&PartitionView, &Tables) -> Vec<Change>,
        finish: impl FnOnce(&mut PartitionView) -> Commit,
    ) {
        let changes = |view: &PartitionView, tables: &Tables| match self.listener {
            Some(_) => changes(view, tables),
            None => Vec::new(),
        };
        let before = self.view();
        let prepared = changes(&before, &tables);
        self.commit(|view| {
            // The objects may have changed since `before`. A partition has only one writer, but its
            // supervisor can also set a state that drops them.
            let changes =
                if view.tables.has_same_objects(&before.tables) { prepared } else { changes(view, &tables) };
            tables.declare(view.tables.definitions().clone());
            std::mem::swap(&mut view.tables, &mut tables);
            Commit { changes, ..finish(view) }
        });
    }
}

impl PartitionView {
    /// Returns an `Unwatched` delete for each object for which `is_dropped` is true, sorted by namespace and
    /// name.
    pub(crate) fn unwatch(&self, is_dropped: impl Fn(&Object) -> bool) -> Vec<Change> {
        let dropped = self.tables.in_order().map(|(_, object)| object).filter(|object| is_dropped(object));
        dropped.map(|object| Change::gone(object.clone(), DeleteReason::Unwatched)).collect()
    }
}

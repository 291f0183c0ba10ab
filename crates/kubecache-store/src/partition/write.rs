use std::{sync::Arc, time::SystemTime};

use super::{Content, Partition, Staged, Written};
use crate::{
    Activity, Change, DeleteReason, Health, Object, State, StoreWriter,
    tables::{Indexed, Tables},
};

impl StoreWriter for Partition {
    fn stage(&self) -> Staged {
        Staged::beside(self.content.read().tables.clone())
    }

    fn replace(&self, list: Staged, resource_version: &str, health: Health) {
        let mut tables = list.tables;
        tables.finish_staging();
        // Only this writer changes the objects, so the differences can be found without the lock.
        let before = self.content.read().clone();
        let is_first = |object: &Object| {
            before.status.synced_at.is_none() && !before.inherited.contains(object.namespace())
        };
        let changes = differences(&before.tables, &tables, is_first);
        self.commit(|content| {
            tables.declare(content.tables.definitions().clone());
            let replaced = std::mem::replace(&mut content.tables, Arc::new(tables));
            content.inherited.clear();
            content.advance_to(resource_version);
            content.status.relists += u64::from(content.status.synced_at.is_some());
            content.status.synced_at.get_or_insert_with(SystemTime::now);
            let mut written = content.set_health(health);
            written.commit.changes.splice(..0, changes);
            written.commit.from_list = true;
            Written { replaced: Some(replaced), ..written }
        });
        self.fill_indexes();
    }

    fn apply(&self, object: Object) {
        let definitions = self.definitions();
        let keys = definitions.iter().map(|index| Indexed::of(index, &object)).collect();
        let mut missed_an_index = false;
        self.commit(|content| {
            missed_an_index = content.tables.definitions().len() > definitions.len();
            content.advance_to(object.resource_version());
            let previous = Arc::make_mut(&mut content.tables).insert(object.clone(), keys);
            let mut written = Written::default();
            Change::push_between(&mut written.commit.changes, previous, object, false);
            written
        });
        if missed_an_index {
            self.fill_indexes();
        }
    }

    fn delete(&self, last: Object) {
        self.commit(|content| {
            content.advance_to(last.resource_version());
            let mut written = Written::default();
            if let Some(previous) = Arc::make_mut(&mut content.tables).remove(last.namespace(), last.name()) {
                let tells_more = last.uid() == previous.uid() && last.record.body.is_some();
                let last = if tells_more { last } else { previous.clone() };
                written.commit.changes.push(Change::delete(previous, last, DeleteReason::Deleted));
            }
            written
        });
    }

    fn set_health(&self, health: Health) {
        self.commit(|content| content.set_health(health));
    }

    fn note(&self, activity: Activity) {
        self.commit(|content| {
            match activity {
                Activity::Progress(progress) => content.status.progress = progress,
                Activity::Bookmark(version) => content.advance_to(&version),

                Activity::Failure(cause) => content.status.record_failure(cause),
            }
            Written::default()
        });
    }
}

impl Content {
    fn advance_to(&mut self, resource_version: &str) {
        resource_version.clone_into(self.status.resource_version.get_or_insert_default());
    }

    pub(super) fn set_health(&mut self, mut health: Health) -> Written {
        let before = self.status.health.state();
        // A reflector that has not listed yet knows neither of deadlines nor of inherited objects.
        if health.state() == State::Loading && (before == State::Overdue || before.is_synced()) {
            health = Health::new(before.max(State::Stale), health.cause().cloned());
        }
        let state = health.state();
        self.status.health.update(health);
        self.sealed |= state == State::Stopped;
        let mut written = Written::default();
        if state.is_settled() && !state.is_synced() {
            let empty = Arc::new(Tables::new(self.tables.definitions().clone()));
            let dropped = std::mem::replace(&mut self.tables, empty);
            written.commit.changes.extend(
                dropped
                    .order()
                    .iter()
                    .map(|&slot| Change::gone(dropped.at(slot).clone(), DeleteReason::Unwatched)),
            );
            written.replaced = Some(dropped);
            self.inherited.clear();
            self.status.resource_version = None;
        }
        if state != before {
            written.commit.states.push(self.status());
        }
        written
    }
}

/// The changes from `old` to `new`, by namespace and name.
fn differences(old: &Tables, new: &Tables, is_first: impl Fn(&Object) -> bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut old_objects = old.order().iter().map(|&slot| old.at(slot)).peekable();
    let vanished = |object: &Object| Change::gone(object.clone(), DeleteReason::Vanished);
    for object in new.order().iter().map(|&slot| new.at(slot)) {
        changes.extend(
            std::iter::from_fn(|| old_objects.next_if(|old| old.sort_key() < object.sort_key()))
                .map(vanished),
        );
        let previous = old_objects.next_if(|old| old.sort_key() == object.sort_key());
        Change::push_between(&mut changes, previous.cloned(), object.clone(), is_first(object));
    }
    changes.extend(old_objects.map(vanished));
    changes
}

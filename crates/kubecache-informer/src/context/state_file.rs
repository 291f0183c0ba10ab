//! The entries of a cache that may start from its state file.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::informer::EntryInformer;

/// Lets a controller distrust the file for the whole cache, since a reconciler can read any store.
#[derive(Debug, Default)]
pub struct StateFileUsers(Mutex<Users>);

#[derive(Debug, Default)]
struct Users {
    entries: Vec<Weak<EntryInformer>>,
    is_distrusted: bool,
}

impl StateFileUsers {
    pub(crate) fn enrol(&self, entry: &Weak<EntryInformer>) {
        let entries = &mut self.0.lock().entries;
        entries.retain(|other| other.strong_count() > 0);
        entries.push(entry.clone());
    }

    /// Whether an entry that has not begun to load the file should leave it alone.
    pub fn is_distrusted(&self) -> bool {
        self.0.lock().is_distrusted
    }

    /// Keeps further entries from loading the file, and gives those that may have.
    pub fn distrust(&self) -> Vec<Arc<EntryInformer>> {
        let mut users = self.0.lock();
        users.is_distrusted = true;
        users.entries.iter().filter_map(Weak::upgrade).collect()
    }
}

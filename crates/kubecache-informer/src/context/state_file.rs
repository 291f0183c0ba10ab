//! The entries of a cache that may start from its state file.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::informer::EntryInformer;

/// Lets a controller stop the whole cache from relying on the state file. It must be the whole cache, because
/// a reconciler can read any store.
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

    /// Whether entries that have not begun to load the file must skip it.
    pub fn is_distrusted(&self) -> bool {
        self.0.lock().is_distrusted
    }

    /// Stops further entries from loading the file, and returns those that may have loaded it already.
    pub fn distrust(&self) -> Vec<Arc<EntryInformer>> {
        let mut users = self.0.lock();
        users.is_distrusted = true;
        users.entries.iter().filter_map(Weak::upgrade).collect()
    }
}

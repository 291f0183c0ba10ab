//! Caches which objects select a given set of labels.
//!
//! This pays off because replicas share their labels, and a user interface asks about the same pods again and
//! again, while Services and policies seldom change.

use std::sync::Arc;

use foldhash::HashMap;
use kubecache_store::{
    Object,
    internal::{SharedLabels, WriteCounts, WriteMark},
};
use parking_lot::Mutex;

/// The limit on the number of answers plus the objects in them. For one kind that is at most 4 MiB, not
/// counting the objects themselves.
const MOST_REMEMBERED: usize = 32_768;

/// The cached answers for one live store. An answer is valid until the store's objects in its namespace
/// change. All are discarded when there are too many, or an answer for another store is added.
#[derive(Default)]
pub(crate) struct SelectedBy(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    store: Option<Arc<WriteCounts>>,
    /// Keyed by the pointer's index and the address of the shared labels. `Answer::_labels` keeps that
    /// address from being reused.
    selecting: HashMap<(usize, usize), Answer>,
    size: usize,
}

struct Answer {
    _labels: SharedLabels,
    read_at: WriteMark,
    /// Most answers have one object. Storing it inline saves a CPU cache miss.
    first: Option<Object>,
    others: Box<[Object]>,
}

/// Which objects of a store select `selected` through one pointer.
pub(crate) struct Question<'a, K> {
    /// Identifies the store.
    pub(crate) store: &'a Arc<WriteCounts>,
    pub(crate) position: usize,
    pub(crate) selected: &'a Object<K>,
}

impl<K> Question<'_, K> {
    fn is_to(&self, answers: &Answers) -> bool {
        answers.store.as_ref().is_some_and(|store| Arc::ptr_eq(store, self.store))
    }

    fn key(&self) -> (usize, usize) {
        (self.position, SharedLabels::address_in(self.selected))
    }
}

impl SelectedBy {
    pub(crate) fn forget(&self) {
        let _outdated = std::mem::take(&mut *self.0.lock());
    }

    /// If the answer is cached, passes its objects to `take` and returns `true`.
    pub(crate) fn recall<K>(&self, question: &Question<'_, K>, take: impl FnMut(Object)) -> bool {
        let answers = self.0.lock();
        let is_valid =
            |answer: &&Answer| question.is_to(&answers) && question.store.is_unchanged_since(answer.read_at);
        let answer = answers.selecting.get(&question.key()).filter(is_valid);
        answer.map(|answer| answer.first.iter().chain(&answer.others).cloned().for_each(take)).is_some()
    }

    pub(crate) fn remember<K>(&self, question: &Question<'_, K>, read_at: WriteMark, answer: &[Object]) {
        if answer.len() >= MOST_REMEMBERED {
            return;
        }
        let mut answers = self.0.lock();
        let is_full = answers.size + 1 + answer.len() > MOST_REMEMBERED;
        let outdated = (is_full || !question.is_to(&answers)).then(|| std::mem::take(&mut *answers));
        answers.store.get_or_insert_with(|| question.store.clone());
        answers.size += 1 + answer.len();
        let (first, others) = (answer.first().cloned(), answer.get(1..).unwrap_or_default().into());
        let answer = Answer { _labels: SharedLabels::of(question.selected), read_at, first, others };
        let replaced = answers.selecting.insert(question.key(), answer);
        answers.size -=
            replaced.as_ref().map_or(0, |it| 1 + usize::from(it.first.is_some()) + it.others.len());
        // Release the lock first, because freeing objects takes other locks.
        drop(answers);
        drop((outdated, replaced));
    }
}

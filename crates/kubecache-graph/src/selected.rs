//! Caches which objects select a given set of labels.
//!
//! This pays off because replicas share their labels, and a user interface asks about the same pods again and
//! again, while Services and policies seldom change.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use kubecache_store::{Collection, Object, Revision, internal::SharedLabels};
use parking_lot::Mutex;

/// The limit on the number of answers plus the objects in them. For one kind that is at most 4 MiB, not
/// counting the objects themselves.
const MOST_REMEMBERED: usize = 32_768;

/// The cached answers for one store at one revision. They are discarded when an answer for another store or
/// revision is added.
#[derive(Default)]
pub(crate) struct SelectedBy(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    source: Option<(Weak<Collection>, Revision)>,
    /// Keyed by the pointer's index and the address of the shared labels. `Answer::_labels` keeps that
    /// address from being reused.
    selecting: HashMap<(usize, usize), Answer>,
    size: usize,
}

struct Answer {
    _labels: SharedLabels,
    /// Most answers have one object. Storing it inline saves a CPU cache miss.
    first: Option<Object>,
    others: Box<[Object]>,
}

/// Which objects of a store select `selected` through one pointer.
pub(crate) struct Question<'a, K> {
    pub(crate) collection: &'a Arc<Collection>,
    pub(crate) revision: Revision,
    pub(crate) position: usize,
    pub(crate) selected: &'a Object<K>,
}

impl<K> Question<'_, K> {
    fn is_to(&self, answers: &Answers) -> bool {
        let is_same = |(collection, revision): &(Weak<_>, _)| {
            collection.as_ptr() == Arc::as_ptr(self.collection) && *revision == self.revision
        };
        answers.source.as_ref().is_some_and(is_same)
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
        let answer = answers.selecting.get(&question.key()).filter(|_| question.is_to(&answers));
        answer.map(|answer| answer.first.iter().chain(&answer.others).cloned().for_each(take)).is_some()
    }

    pub(crate) fn remember<K>(&self, question: &Question<'_, K>, answer: &[Object]) {
        if answer.len() >= MOST_REMEMBERED {
            return;
        }
        let mut answers = self.0.lock();
        let is_full = answers.size + 1 + answer.len() > MOST_REMEMBERED;
        let outdated = (is_full || !question.is_to(&answers)).then(|| std::mem::take(&mut *answers));
        answers.source.get_or_insert_with(|| (Arc::downgrade(question.collection), question.revision));
        answers.size += 1 + answer.len();
        let (first, others) = (answer.first().cloned(), answer.get(1..).unwrap_or_default().into());
        answers
            .selecting
            .insert(question.key(), Answer { _labels: SharedLabels::of(question.selected), first, others });
        // Release the lock first, because freeing objects takes other locks.
        drop(answers);
        drop(outdated);
    }
}

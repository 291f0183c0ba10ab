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
    /// Identifies the store that the answers are from.
    write_counts: Option<Arc<WriteCounts>>,
    /// Keyed by the pointer's index and the address of the shared labels. `Answer::_labels` keeps that
    /// address from being reused.
    selecting: HashMap<(usize, usize), Answer>,
    size: usize,
    added_since_sweep: usize,
    /// The store's count of writes to all namespaces, at the last sweep.
    swept_at: u64,
}

impl Answers {
    /// Takes out the outdated answers, which would otherwise keep deleted objects alive. It does so after
    /// a change of state or scope, and otherwise seldom enough to cost constant time for each added answer.
    fn sweep_if_due(&mut self, counts: &WriteCounts) -> Vec<Answer> {
        self.added_since_sweep += 1;
        let writes_to_all = counts.writes_to_all();
        if self.swept_at == writes_to_all && self.added_since_sweep < self.selecting.len() / 4 {
            return Vec::new();
        }
        (self.swept_at, self.added_since_sweep) = (writes_to_all, 0);
        let outdated = self.selecting.extract_if(|_, answer| !counts.is_unchanged_since(answer.read_at));
        let outdated: Vec<_> = outdated.map(|(_, answer)| answer).collect();
        self.size -= outdated.iter().map(Answer::size).sum::<usize>();
        outdated
    }
}

struct Answer {
    _labels: SharedLabels,
    read_at: WriteMark,
    /// Most answers have one object. Storing it inline saves a CPU cache miss.
    first: Option<Object>,
    others: Box<[Object]>,
}

impl Answer {
    fn size(&self) -> usize {
        1 + usize::from(self.first.is_some()) + self.others.len()
    }
}

/// Which objects of a store select `selected` through one pointer.
pub(crate) struct Question<'a, K> {
    /// Identifies the store.
    pub(crate) write_counts: &'a Arc<WriteCounts>,
    pub(crate) position: usize,
    pub(crate) selected: &'a Object<K>,
}

impl<K> Question<'_, K> {
    fn is_to(&self, answers: &Answers) -> bool {
        answers.write_counts.as_ref().is_some_and(|counts| Arc::ptr_eq(counts, self.write_counts))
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
        let is_valid = |answer: &&Answer| {
            question.is_to(&answers) && question.write_counts.is_unchanged_since(answer.read_at)
        };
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
        answers.write_counts.get_or_insert_with(|| question.write_counts.clone());
        answers.size += 1 + answer.len();
        let (first, others) = (answer.first().cloned(), answer.get(1..).unwrap_or_default().into());
        let answer = Answer { _labels: SharedLabels::of(question.selected), read_at, first, others };
        let replaced = answers.selecting.insert(question.key(), answer);
        answers.size -= replaced.as_ref().map_or(0, Answer::size);
        let swept = answers.sweep_if_due(question.write_counts);
        // Release the lock first, because freeing objects takes other locks.
        drop(answers);
        drop((outdated, replaced, swept));
    }
}

#[cfg(test)]
mod tests {
    use kubecache_store::{Collection, Resource, StoreReader, internal::EntryStore};
    use serde_json::json;

    use super::*;

    #[test]
    fn outdated_answers_are_discarded_though_nobody_asks_for_them_again()
    -> Result<(), Box<dyn std::error::Error>> {
        let pod = |name| {
            Object::from_json(
                &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": name}}),
            )
        };
        let services = Collection::new("services", Resource::namespaced("v1", "Service", "services"));
        let store = EntryStore::new(Arc::new(services), &[], None);
        let (write_counts, answers) =
            (&store.write_counts().ok_or("a live store counts")?, SelectedBy::default());
        let remember = |selected: &Object| {
            answers.remember(
                &Question { write_counts, position: 0, selected },
                write_counts.mark("a"),
                std::slice::from_ref(selected),
            );
            answers.0.lock().size
        };
        let pods = (0..100).map(|number| pod(format!("web-{number}"))).collect::<Result<Vec<_>, _>>()?;
        assert_eq!(pods.iter().map(remember).max(), Some(200));
        drop(store.stop());
        assert_eq!(remember(&pod("other".into())?), 2);
        Ok(())
    }
}

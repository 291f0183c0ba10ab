//! A listing's total, which is not counted until somebody asks.

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Total(Mutex<Parts>);

#[derive(Default)]
struct Parts {
    known: usize,
    /// One for each partition whose matches are still to be counted.
    uncounted: Vec<Box<dyn FnOnce() -> usize + Send>>,
}

impl Total {
    pub(crate) fn add(&mut self, count: usize) {
        self.0.get_mut().known += count;
    }

    pub(crate) fn add_when_asked(&mut self, count: impl FnOnce() -> usize + Send + 'static) {
        self.0.get_mut().uncounted.push(Box::new(count));
    }

    pub(super) fn extend(&mut self, other: Self) {
        let (ours, theirs) = (self.0.get_mut(), other.0.into_inner());
        ours.known += theirs.known;
        ours.uncounted.extend(theirs.uncounted);
    }

    pub(super) fn get(&self) -> usize {
        let parts = &mut *self.0.lock();
        parts.known += parts.uncounted.drain(..).map(|count| count()).sum::<usize>();
        parts.known
    }
}

//! Calls a topic's observers in the order of its commits, with no lock held.

use std::{cell::Cell, collections::VecDeque, sync::Arc};

use super::ObserverHandle;
use crate::{
    Topic,
    log::{MAX_ITEMS, Position},
    sync::{Condvar, Mutex, thread_local},
};

thread_local! {
    /// Whether this thread is inside an observer.
    static IS_OBSERVING: Cell<bool> = const { Cell::new(false) };
}

/// Commits are queued under the topic's lock, and dispatched after it is released. The first writer to call
/// `run` dispatches its own commit, and also any that other writers or the observers themselves queue
/// meanwhile.
#[derive(Default)]
pub(crate) struct Dispatcher {
    line: Mutex<Line>,
    emptied: Condvar,
}

#[derive(Default)]
struct Line {
    /// The log position before each commit, and the observers that were registered at the time.
    commits: VecDeque<(Position, Arc<Vec<Arc<ObserverHandle>>>)>,
    is_running: bool,
    /// Whether the dispatching writer has finished its own commit and moved on to those of other writers.
    is_running_for_others: bool,
}

impl Dispatcher {
    pub(crate) fn push(&self, start: Position, observers: Arc<Vec<Arc<ObserverHandle>>>) {
        self.line.lock().commits.push_back((start, observers));
    }

    pub(crate) fn run(&self, topic: &Topic) {
        if std::mem::replace(&mut self.line.lock().is_running, true) {
            return;
        }
        let was_observing = IS_OBSERVING.with(|is_observing| is_observing.replace(true));
        let mut has_called = false;
        while let Some((start, observers)) = self.pop_or_stop(std::mem::replace(&mut has_called, true)) {
            if let Some((record, _)) = start.next() {
                observers.iter().for_each(|observer| observer.see(topic, &record.commit));
            }
        }
        IS_OBSERVING.with(|is_observing| is_observing.set(was_observing));
    }

    fn pop_or_stop(&self, has_called: bool) -> Option<(Position, Arc<Vec<Arc<ObserverHandle>>>)> {
        let mut line = self.line.lock();
        let next = line.commits.pop_front();
        line.is_running = next.is_some();
        line.is_running_for_others = line.is_running && has_called;
        if !line.is_running {
            self.emptied.notify_all();
        }
        next
    }

    /// Slows a writer down to the observers' pace, as if it had called them itself. Otherwise the queue could
    /// grow without bound, or one writer could be kept dispatching for the others for ever. A thread inside
    /// an observer never waits here, because it might be waiting for itself.
    pub(crate) fn wait_if_far_behind(&self) {
        let mut line = self.line.lock();
        while (line.is_running_for_others || line.commits.len() as u64 > MAX_ITEMS)
            && !IS_OBSERVING.with(Cell::get)
        {
            line = self.emptied.wait(line);
        }
    }
}

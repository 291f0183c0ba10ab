//! Which lists may run now.

mod queue;

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use queue::{LaneId, Queue};
use tokio::sync::{oneshot, watch};

/// A list that brings no object for this long stops counting against the cap.
pub const SILENCE: Duration = Duration::from_secs(2);

/// Caps the lists in flight across the [`Lister`](crate::Lister)s that share it. No lister takes more than
/// half. First lists go before retries, and then the lowest rank goes first.
///
/// A list that has brought nothing for two seconds goes on, but no longer counts; the listers that have such lists
/// share one half. And when one of the listers gets through after an outage, the others retry at once.
#[derive(Clone, Debug)]
pub struct ListLimiter {
    queue: Arc<Mutex<Queue<oneshot::Sender<Turn>>>>,
    /// Changes whenever a reflector gets through after an outage.
    pub(crate) recoveries: watch::Sender<()>,
}

/// What a list is for, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    First,
    /// The partition has data, which is to be kept fresh.
    Relist,
    /// Its first list has failed, but was not refused.
    AfterFailure,
    /// The first list in a namespace that nobody has named, or the review that comes before it. There may be
    /// thousands, most of them in vain.
    FirstOfDiscovered,
    /// It is forbidden or not served, and will most likely stay so.
    AfterRefusal,
}

impl ListLimiter {
    /// Allows `cap` lists at once.
    pub fn new(cap: NonZeroUsize) -> Self {
        Self { queue: Arc::new(Mutex::new(Queue::new(cap.get()))), recoveries: watch::Sender::default() }
    }

    pub(crate) fn lane(&self, rank: u8) -> Lane {
        Lane { limiter: self.clone(), id: self.queue.lock().new_lane(), rank }
    }
}

/// Ten at once.
impl Default for ListLimiter {
    fn default() -> Self {
        Self::new(const { NonZeroUsize::new(10).unwrap() })
    }
}

/// One lister's access to a limiter.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub(crate) limiter: ListLimiter,
    id: LaneId,
    rank: u8,
}

impl Lane {
    /// Waits for a turn, which lasts until the result is dropped.
    pub(crate) async fn enter(&self, urgency: Urgency) -> Turn {
        let (sender, turn) = oneshot::channel();
        self.limiter.queue.lock().push(self.id, urgency, self.rank, sender);
        self.limiter.admit_waiting();
        turn.await.expect("a sender leaves the queue only to be sent on")
    }
}

impl ListLimiter {
    fn admit_waiting(&self) {
        loop {
            let Some((lane, sender)) = self.queue.lock().admit_next() else { return };
            let turn = Turn { limiter: self.clone(), lane, stage: Stage::Counted };
            // Dropping the turn of one who has stopped waiting would come back here, as deep as the queue is long.
            if let Err(mut unwanted) = sender.send(turn) {
                unwanted.end();
            }
        }
    }
}

/// One of the lists in flight. Dropping it passes it on.
#[derive(Debug)]
pub(crate) struct Turn {
    limiter: ListLimiter,
    lane: LaneId,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Counted,
    Silent,
    Ended,
}

impl Turn {
    /// Awaits `list`, which must set `progress` whenever it gets an object. Once it has stopped doing so, the next
    /// list gets its turn, and `on_silence` is called.
    pub(crate) async fn run<T>(
        mut self,
        list: impl Future<Output = T>,
        progress: &AtomicBool,
        on_silence: impl FnOnce(),
    ) -> T {
        progress.store(false, Ordering::Relaxed);
        let step_aside_when_silent = async {
            tokio::time::sleep(SILENCE).await;
            while progress.swap(false, Ordering::Relaxed) {
                tokio::time::sleep(SILENCE).await;
            }
            self.stage = Stage::Silent;
            self.limiter.queue.lock().mark_silent(self.lane);
            self.limiter.admit_waiting();
            on_silence();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = list => result,
            never = step_aside_when_silent => never,
        }
    }

    fn end(&mut self) {
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Counted => self.limiter.queue.lock().end_counted(self.lane),
            Stage::Silent => self.limiter.queue.lock().end_silent(self.lane),
            Stage::Ended => {}
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.stage != Stage::Ended {
            self.end();
            self.limiter.admit_waiting();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::{Urgency::*, *};

    #[tokio::test]
    async fn the_lowest_rank_goes_first_and_a_cancelled_wait_loses_no_place() {
        let limiter = ListLimiter::new(NonZeroUsize::MIN);
        let [holder, late, cancelled, urgent] = [1, 1, 0, 0].map(|rank| limiter.lane(rank));
        let held = holder.enter(First).await;
        let [mut late, mut cancelled, mut urgent] =
            [&late, &cancelled, &urgent].map(|lane| lane.enter(First).boxed());
        assert!(
            poll!(&mut late).is_pending()
                && poll!(&mut cancelled).is_pending()
                && poll!(&mut urgent).is_pending()
        );
        drop((cancelled, held));
        assert!(poll!(&mut late).is_pending());
        assert!(poll!(&mut urgent).is_ready());
        assert!(poll!(&mut late).is_ready());
    }

    #[tokio::test]
    async fn a_first_list_overtakes_retries_of_any_rank_and_of_its_own_lister() {
        let limiter = ListLimiter::new(NonZeroUsize::MIN);
        let (critical, deferred) = (limiter.lane(0), limiter.lane(1));
        let held = critical.enter(First).await;
        let mut in_order_of_arrival =
            [critical.enter(AfterRefusal), deferred.enter(FirstOfDiscovered), deferred.enter(First)]
                .map(FutureExt::boxed);
        for wait in &mut in_order_of_arrival {
            assert!(poll!(wait).is_pending());
        }
        drop(held);
        for wait in in_order_of_arrival.iter_mut().rev() {
            assert!(poll!(wait).is_ready());
        }
    }

    #[tokio::test]
    async fn one_lister_takes_at_most_half() {
        let limiter = ListLimiter::new(NonZeroUsize::new(4).unwrap());
        let (greedy, other) = (limiter.lane(0), limiter.lane(0));
        let _held = (greedy.enter(First).await, greedy.enter(First).await);
        assert!(greedy.enter(First).now_or_never().is_none());
        assert!(other.enter(First).now_or_never().is_some());
    }
}

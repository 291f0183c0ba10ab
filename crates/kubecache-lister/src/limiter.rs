//! Limits how many lists run at once, and decides which goes next.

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

/// A list that receives no object for this long is *silent*, and stops counting against the cap.
pub const SILENCE: Duration = Duration::from_secs(2);

/// Limits the number of lists in flight across all the [`Lister`](crate::Lister)s that share it. No lister
/// may use more than half of the cap. First lists go before retries, and among equally urgent lists the
/// lowest rank goes first.
///
/// A list that has received nothing for two seconds keeps running, but no longer counts against the cap, so a
/// kind that hangs does not block the others. All listers that have such lists must share one half of the
/// cap.
///
/// The limiter also tells its listers when an outage ends: once one of them reaches the server, the others
/// retry at once.
#[derive(Clone, Debug)]
pub struct ListLimiter {
    queue: Arc<Mutex<Queue<oneshot::Sender<Turn>>>>,
    /// Signalled whenever a reflector reaches the server again after an outage.
    pub(crate) recoveries: watch::Sender<()>,
}

/// What a list is for, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    First,
    /// The partition already has data, which must be kept up to date.
    Relist,
    /// The partition's first list failed, but not with a refusal.
    AfterFailure,
    /// The first list in a namespace that was discovered rather than named, or the rules review that precedes
    /// it. There may be thousands of these, and most will be refused.
    FirstOfDiscovered,
    /// The partition is forbidden or not served, and will most likely stay that way.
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

/// Allows ten lists at once.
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
            // The waiter was cancelled. End its turn here, because dropping it would call this function
            // recursively, once for each cancelled waiter in the queue.
            if let Err(mut unwanted) = sender.send(turn) {
                unwanted.end();
            }
        }
    }
}

/// The right to run one list. Dropping it lets the next list start.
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
    /// Awaits `list`, which must set `progress` whenever it receives an object. If it goes `SILENCE` without
    /// one, it keeps running, but the next list is admitted and `on_silence` is called.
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

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// Caps the lists in flight across the [`Lister`](crate::Lister)s that share it. No lister takes more than
/// half, and the most urgent one that waits goes first.
#[derive(Clone, Debug)]
pub struct ListLimiter {
    cap: usize,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Debug, Default)]
struct Queue {
    in_flight: usize,
    /// By rank, then by arrival.
    waiting: BTreeMap<(u8, u64), oneshot::Sender<Place>>,
    arrivals: u64,
}

impl ListLimiter {
    /// Allows `cap` lists at once.
    pub fn new(cap: NonZeroUsize) -> Self {
        Self { cap: cap.get().min(Semaphore::MAX_PERMITS), queue: Arc::default() }
    }

    pub(crate) fn lane(&self, rank: u8) -> Lane {
        Lane { limiter: self.clone(), rank, share: Arc::new(Semaphore::new((self.cap / 2).max(1))) }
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
    limiter: ListLimiter,
    rank: u8,
    share: Arc<Semaphore>,
}

impl Lane {
    /// Waits for a turn, which lasts until the result is dropped.
    pub(crate) async fn enter(&self) -> (Option<Place>, Option<SemaphorePermit<'_>>) {
        let share = self.share.acquire().await.ok();
        let turn = {
            let mut queue = self.limiter.queue.lock();
            if queue.in_flight < self.limiter.cap {
                queue.in_flight += 1;
                return (Some(Place(Some(self.limiter.queue.clone()))), share);
            }
            let (sender, turn) = oneshot::channel();
            queue.arrivals += 1;
            let key = (self.rank, queue.arrivals);
            queue.waiting.insert(key, sender);
            turn
        };
        (turn.await.ok(), share)
    }
}

/// One of the lists in flight. Dropping it passes it on.
#[derive(Debug)]
pub(crate) struct Place(Option<Arc<Mutex<Queue>>>);

impl Drop for Place {
    fn drop(&mut self) {
        let Some(mut queue) = self.0.take() else { return };
        loop {
            let next = {
                let mut queue = queue.lock();
                let Some((_, next)) = queue.waiting.pop_first() else {
                    queue.in_flight -= 1;
                    return;
                };
                next
            };
            // Whoever has stopped waiting hands it back.
            match next.send(Place(Some(queue))).err().and_then(|mut refused| refused.0.take()) {
                Some(returned) => queue = returned,
                None => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn the_lowest_rank_goes_first_and_a_cancelled_wait_loses_no_place() {
        let limiter = ListLimiter::new(NonZeroUsize::MIN);
        let [holder, late, cancelled, urgent] = [1, 1, 0, 0].map(|rank| limiter.lane(rank));
        let held = holder.enter().await;
        let [mut late, mut cancelled, mut urgent] =
            [&late, &cancelled, &urgent].map(|lane| lane.enter().boxed());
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
    async fn one_lister_takes_at_most_half() {
        let limiter = ListLimiter::new(NonZeroUsize::new(4).unwrap());
        let (greedy, other) = (limiter.lane(0), limiter.lane(0));
        let _held = (greedy.enter().await, greedy.enter().await);
        assert!(greedy.enter().now_or_never().is_none());
        assert!(other.enter().now_or_never().is_some());
    }
}

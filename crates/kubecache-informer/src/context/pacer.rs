//! Spaces out the requests that look for new rights in discovered namespaces.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

/// Five a second for a whole cache, however many namespaces and kinds it has.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(200);

/// What a request is for. The purposes take turns, so that thousands of one hold up none of another.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Review,
    /// A list that a review says is allowed.
    PromisingList,
    /// Any other list, since a review may be wrong.
    RoutineList,
}

/// tokio's mutexes serve their waiters in order, so each is a queue. Only the first of each purpose's queue stands
/// in the common one.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    by_purpose: [Mutex<()>; 3],
    last_request: Mutex<Option<Instant>>,
}

impl Pacer {
    /// Returns when one request may be sent.
    pub(crate) async fn turn(&self, purpose: Purpose) {
        let _first_of_its_purpose = self.by_purpose[purpose as usize].lock().await;
        let mut last_request = self.last_request.lock().await;
        if let Some(last) = *last_request {
            tokio::time::sleep_until(last + BETWEEN_REQUESTS).await;
        }
        *last_request = Some(Instant::now());
    }
}

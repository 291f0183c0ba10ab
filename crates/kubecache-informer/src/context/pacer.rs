//! Rate-limits the requests that check whether the user has gained rights in discovered namespaces.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

/// Five a second for a whole cache, however many namespaces and kinds it has.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(200);

/// What a request is for. The purposes take turns, so that thousands of requests for one do not delay the
/// others.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Review,
    /// A list that a review says is allowed.
    PromisingList,
    /// A list that is tried although no review says that it is allowed, because reviews can be wrong.
    RoutineList,
}

/// Tokio's mutexes are fair, so each acts as a queue. Only the head of each purpose's queue waits in the
/// shared queue, `last_request`.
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

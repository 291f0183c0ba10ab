//! The wait between two actions, and what cuts it short.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch::Receiver, time::Instant};

use crate::{Lister, internal::Candidate};

/// The minimum time between two retries that are triggered by another partition's recovery. Without it, two
/// partitions whose requests alternately fail and succeed would wake each other for ever.
const BETWEEN_EARLY_RETRIES: Duration = Duration::from_secs(5);

pub(super) struct Pauses {
    /// Signalled when the user asks for a retry.
    retries: Receiver<u64>,
    /// Signalled when any partition reaches the server again after an outage.
    recoveries: Receiver<()>,
    last_early_retry: Option<Instant>,
    pub(super) candidate: Option<Arc<dyn Candidate>>,
}

impl Pauses {
    pub(super) fn new(lister: &Lister) -> Self {
        Self {
            retries: lister.relist_signal.subscribe(),
            recoveries: lister.lane.limiter.recoveries.subscribe(),
            last_early_retry: None,
            candidate: None,
        }
    }

    pub(super) fn discovered_candidate(&self) -> Option<&dyn Candidate> {
        self.candidate.as_deref().filter(|candidate| candidate.is_discovered())
    }

    pub(super) async fn wait(&mut self, delay: Duration, is_forbidden: bool, is_in_outage: bool) {
        if !delay.is_zero() {
            match self.discovered_candidate().filter(|_| is_forbidden) {
                Some(candidate) => candidate.until_retry(delay).await,
                None => Box::pin(self.sleep(delay, is_in_outage)).await,
            }
        }
        // Reset this before the next request and not after it. That request may be sent just before the
        // server recovers, and the recovery must then cut the following pause short.
        self.recoveries.mark_unchanged();
    }

    async fn sleep(&mut self, delay: Duration, is_in_outage: bool) {
        self.retries.mark_unchanged();
        // The errors of `changed` can be ignored, because the lister keeps both senders alive.
        let server_is_back = async {
            let _ = self.recoveries.changed().await;
            if let Some(last) = self.last_early_retry {
                tokio::time::sleep_until(last + BETWEEN_EARLY_RETRIES).await;
            }
            self.last_early_retry = Some(Instant::now());
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep(delay) => {}
            _ = self.retries.changed() => {}
            () = server_is_back, if is_in_outage => {}
        }
    }
}

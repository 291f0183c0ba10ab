//! The wait between two actions, and what cuts it short.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch::Receiver, time::Instant};

use crate::{Lister, internal::Candidate};

/// Two partitions that fail every other request would otherwise wake each other without end.
const BETWEEN_EARLY_RETRIES: Duration = Duration::from_secs(5);

pub(super) struct Pauses {
    /// Changes when the user asks for a retry.
    retries: Receiver<u64>,
    /// Changes when any partition gets through after an outage.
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
        // A recovery during the next request must count, since that request may have been sent before it.
        self.recoveries.mark_unchanged();
    }

    async fn sleep(&mut self, delay: Duration, is_in_outage: bool) {
        self.retries.mark_unchanged();
        // The lister holds both senders.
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

use std::time::Duration;

use kubecache_diagnostics::{Cause, CauseKind};

const SHORTEST: Duration = Duration::from_millis(800);
const LONGEST: Duration = Duration::from_secs(30);
const LONGEST_WHEN_DENIED: Duration = Duration::from_secs(60);
/// A server cannot put us off for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Pauses between retries: from 0.8 s, doubling to 30 s, or to a minute after a 403 or 404. Each is drawn
/// from the upper half of its range, and is at least the server's `Retry-After`.
#[derive(Clone, Debug)]
pub struct Backoff {
    random: fastrand::Rng,
    failures: u32,
}

impl Backoff {
    /// The same seed gives the same pauses.
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), failures: 0 }
    }

    /// The pause after one more failure.
    pub fn after(&mut self, cause: &Cause) -> Duration {
        let is_denied = matches!(cause.kind(), CauseKind::Forbidden | CauseKind::NotServed);
        self.pause(if is_denied { LONGEST_WHEN_DENIED } else { LONGEST }, cause)
    }

    /// The pause before polling again, which stays at 30 s or less whatever keeps the watch from working.
    pub(super) fn before_poll(&mut self, cause: &Cause) -> Duration {
        self.pause(LONGEST, cause)
    }

    fn pause(&mut self, longest: Duration, cause: &Cause) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let ceiling = (SHORTEST * (1 << self.failures.min(10))).min(longest);
        let pause = self.between(ceiling / 2, ceiling);
        pause.max(cause.retry_after().unwrap_or_default().min(LONGEST_RETRY_AFTER))
    }

    pub(super) fn between(&mut self, low: Duration, high: Duration) -> Duration {
        low + (high - low).mul_f64(self.random.f64())
    }

    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }
}

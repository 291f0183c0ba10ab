use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use kubecache_diagnostics::{Cause, CauseKind};

use crate::Lister;

const SHORTEST: Duration = Duration::from_millis(800);
const LONGEST: Duration = Duration::from_secs(30);
const LONGEST_WHEN_DENIED: Duration = Duration::from_secs(60);
/// A continue token lasts for minutes only.
const LONGEST_WITHIN_A_LIST: Duration = Duration::from_secs(4);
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

    /// Each partition has its own jitter, which follows from the seed of the options.
    pub(crate) fn for_partition(lister: &Lister, namespace: Option<&str>) -> Self {
        let identity = (lister.options.seed, lister.collection.key(), namespace);
        Self::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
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

    /// The pause before asking for the same page again.
    pub(crate) fn before_page(&mut self, cause: &Cause) -> Duration {
        self.pause(LONGEST_WITHIN_A_LIST, cause)
    }

    /// A pause that does not grow, and only keeps many partitions from asking at the same instant.
    pub(super) fn brief(&mut self) -> Duration {
        self.between(SHORTEST / 8, SHORTEST / 2)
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

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }
}

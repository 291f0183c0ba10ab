use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use kubecache_diagnostics::{Cause, CauseKind};

use crate::Lister;

const SHORTEST: Duration = Duration::from_millis(800);
const LONGEST: Duration = Duration::from_secs(30);
const LONGEST_WHEN_DENIED: Duration = Duration::from_secs(60);
/// Pauses between pages are short, because a continue token expires after a few minutes.
const LONGEST_WITHIN_A_LIST: Duration = Duration::from_secs(4);
/// A longer `Retry-After` is cut down to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Exponential backoff with jitter. The first pause is 0.8 to 1.6 s, and that range doubles with each failure
/// until its upper end reaches 30 s, or a minute after a 403 or 404. A pause is at least as long as the
/// server's `Retry-After`, which is honoured up to five minutes.
#[derive(Clone, Debug)]
pub struct Backoff {
    random: fastrand::Rng,
    failures: u32,
}

impl Backoff {
    /// Creates a backoff. The same seed gives the same pauses.
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), failures: 0 }
    }

    /// Gives each partition its own jitter, derived from the seed in the options.
    pub(crate) fn for_partition(lister: &Lister, namespace: Option<&str>) -> Self {
        let identity = (lister.options.seed, lister.collection.key(), namespace);
        Self::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
    }

    /// Records one more failure, and returns the pause before the next attempt.
    pub fn after(&mut self, cause: &Cause) -> Duration {
        let is_denied = matches!(cause.kind(), CauseKind::Forbidden | CauseKind::NotServed);
        self.pause(if is_denied { LONGEST_WHEN_DENIED } else { LONGEST }, cause)
    }

    /// The pause after a failed watch or check. It grows to at most 30 s even after a 403 or 404, because
    /// while watches fail, it sets how often the kind is polled.
    pub(super) fn before_next_watch(&mut self, cause: &Cause) -> Duration {
        self.pause(LONGEST, cause)
    }

    /// The pause before asking for the same page again.
    pub(crate) fn before_page(&mut self, cause: &Cause) -> Duration {
        self.pause(LONGEST_WITHIN_A_LIST, cause)
    }

    /// A short pause that does not grow. It only keeps many partitions from sending requests at the same
    /// instant.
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

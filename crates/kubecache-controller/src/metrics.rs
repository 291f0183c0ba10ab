//! Metrics under controller-runtime's names, so that its dashboards and alerts work.

#[cfg(feature = "prometheus")]
mod prometheus;

#[cfg(not(feature = "prometheus"))]
pub(crate) use off::{Metrics, show_leadership};
#[cfg(feature = "prometheus")]
pub use prometheus::encode_metrics;
#[cfg(feature = "prometheus")]
pub(crate) use prometheus::{Metrics, show_leadership};

#[cfg(not(feature = "prometheus"))]
mod off {
    use std::time::Duration;

    use crate::{job::Outcome, queue::WorkQueue};

    pub(crate) struct Metrics;

    impl Metrics {
        pub(crate) fn new(_controller: &str, _concurrency: usize) -> Self {
            Self
        }

        pub(crate) fn began(&self, _waited: Duration) {}

        pub(crate) fn ended(&self, _outcome: &Outcome, _took: Duration) {}

        pub(crate) fn show(&mut self, _queue: &WorkQueue, _active: usize) {}
    }

    pub(crate) fn show_leadership(_lease: &str, _is_held: bool) {}
}

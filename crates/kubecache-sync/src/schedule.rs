use std::{collections::BTreeSet, time::Duration};

/// When first paint comes, and when a kind is overdue. Start from the default and set fields; `None` turns
/// a deadline off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// How long first paint waits for all critical kinds. After this, it waits only for the minimal set. This
    /// is also the longest that a failing or hanging critical kind holds back the later tiers. Default: 8 s.
    pub patience: Option<Duration>,
    /// The time after which first paint comes regardless of what has loaded. Default: 5 min.
    pub backstop: Option<Duration>,
    /// How long after first paint a kind that still loads becomes overdue. For a kind or namespace that is
    /// added later, it counts from then. Default: 3 min.
    pub deferred_deadline: Option<Duration>,
    /// The keys of the critical entries that first paint cannot do without. `None` means those of
    /// [`DEFAULT_MINIMAL_SET`](Self::DEFAULT_MINIMAL_SET) that are watched and critical. If the set is
    /// empty, first paint waits for all critical kinds.
    pub minimal_set: Option<BTreeSet<String>>,
}

impl Schedule {
    /// The kinds that a dashboard needs before it can show anything.
    pub const DEFAULT_MINIMAL_SET: &[&str] = &["pods", "namespaces", "nodes", "services", "deployments"];

    pub(crate) fn is_minimal(&self, key: &str) -> bool {
        self.minimal_set
            .as_ref()
            .map_or_else(|| Self::DEFAULT_MINIMAL_SET.contains(&key), |set| set.contains(key))
    }
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            patience: Some(Duration::from_secs(8)),
            backstop: Some(Duration::from_secs(300)),
            deferred_deadline: Some(Duration::from_secs(180)),
            minimal_set: None,
        }
    }
}

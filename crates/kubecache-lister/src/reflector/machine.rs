//! The reflector's decisions, with no I/O and no clock.
//!
//! The first action is a list. Each action has an outcome, which determines the next action and may change
//! the partition's state. A failure is followed by exponential backoff, unless the table says otherwise. A
//! list has *landed* when it has been applied to the store, and a kind is *polled* when repeated lists take
//! the place of a watch.
//!
//! | Action | Outcome | State | Next |
//! |---|---|---|---|
//! | List | It landed | ready, or stale if the watch after the last list failed | Watch |
//! | List | It landed, with no resourceVersion | stale | List: the kind is polled |
//! | List | The strategy failed, and there is another | | List that way, at once |
//! | List | 403 with objects held, or a 404 that discovery does not confirm, with grace left | stale, or loading | List |
//! | List | 403 otherwise | forbidden | List |
//! | List | 404 otherwise | not served; one that is forbidden stays so until discovery confirms | List |
//! | List | Any other failure | stale with objects held, loading before the first list | List |
//! | Watch | It ended in time, after events | | Watch |
//! | Watch | It ended in time, with no event | | Check |
//! | Watch | It was swapped for a short catch-up watch, or that one caught up | | Watch, at once |
//! | Watch | A catch-up watch did not reach the wanted version | | List, at once |
//! | Watch | Protobuf had an unknown field | | Watch as JSON, at once |
//! | Watch | It broke after working for seconds | | Check, after a brief pause |
//! | Watch | It never worked, and neither did the one before | stale | List: the kind is polled |
//! | Watch | It broke, stalled or was closed at once; no connection; 401, 429, or a 5xx but 500 | stale, if it stalled or never worked | Check |
//! | Watch | Any other failure, such as 410 or 403 | stale | List |
//! | Check | The server is at our version or later, or refuses the probe | | Watch |
//! | Check | The server is behind us, or lacks an object, as after restoring etcd | stale | List, at once |
//! | Check | Any other failure | as for a watch that never worked | as for a watch |
//! | Any | A relist was asked for | | List, at once |
//!
//! A check is a small list, the *probe*, that asks for the server's current resourceVersion. After an outage,
//! it also checks that the server still has the newest stored objects. If the server refuses that fuller
//! check, the partition becomes stale and is listed at once.
//!
//! If the objects come from a state file, the first action is that fuller check instead of a list. Until the
//! server has confirmed the objects, a 403 or 404 drops them without a grace period.
//!
//! A watch makes the partition ready as soon as it delivers an event, or has stayed open for a second. A
//! partition that is ready and has had no such watch for five seconds becomes stale, whatever it is doing.

mod list;
mod watch;

use std::time::Duration;

use kubecache_diagnostics::{Cause, CauseKind, Health, State, Verb};

use super::Backoff;
use crate::{
    ListOptions, ListStrategy, compare_versions,
    discovery::Presence,
    limiter::Urgency,
    lister::{ListFailure, WatchOutcome},
};

/// If a watch ends sooner than this, the next one waits for the rest of this time, to avoid a busy loop.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const LONGEST_WATCH: Duration = Duration::from_secs(24 * 3600);
/// How long a partition stays ready with no watch.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// To the API this means "any version". Some aggregated servers return it as the resourceVersion of every
/// list.
const ANY_VERSION: &str = "0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Lists with the entry's strategy, or with `at_least` if that comes later in the order of fallbacks.
    List {
        at_least: ListStrategy,
    },
    /// Asks for the server's resourceVersion before resuming. A watch from a version that the server has not
    /// reached would stay silent instead of failing.
    CheckVersion,
    /// Like `CheckVersion`, and also checks that the server still has the newest stored objects.
    CheckObjects,
    Watch,
}

const LIST: Action = Action::List { at_least: ListStrategy::Auto };

#[derive(Debug)]
pub(super) enum Outcome {
    Listed(ListStrategy, String),
    ListFailed(ListStrategy, ListFailure),
    /// A list got 404.
    NotFound {
        cause: Cause,
        presence: Presence,
    },
    /// The result of a check: the server's current resourceVersion.
    Checked(Result<String, Cause>),
    Watched(WatchOutcome),
    RelistAsked,
}

impl Outcome {
    /// Whether the API server has answered a list or a check properly.
    pub(super) fn has_got_through(&self) -> bool {
        match self {
            Self::Listed(..) | Self::Checked(Ok(_)) => true,
            Self::Checked(Err(cause)) => cause.kind() == CauseKind::Rewound,
            _ => false,
        }
    }
}

/// What to report, and what to do next.
#[derive(Debug, PartialEq)]
pub(super) struct Decision {
    pub(super) failure: Option<Cause>,
    /// The state to set because of the failure. `None` leaves the state as it is.
    pub(super) state: Option<State>,
    pub(super) fall_back_to: Option<ListStrategy>,
    pub(super) delay: Duration,
    pub(super) action: Action,
}

impl From<Action> for Decision {
    fn from(action: Action) -> Self {
        Self { failure: None, state: None, fall_back_to: None, delay: Duration::ZERO, action }
    }
}

/// What the store holds.
#[derive(Debug, PartialEq)]
enum Stored {
    /// No list has been applied yet.
    Nothing,
    /// No objects, because the partition is forbidden or not served.
    Refusal(State),
    Version(String),
}

/// Tracks the check that must pass after an outage, before a watch can be trusted again.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Resumption {
    Ordinary,
    NeedsObjectsChecked,
    /// The check has passed, and the next watch is the first one since.
    ObjectsChecked,
}

pub(super) struct Machine {
    stored: Stored,
    backoff: Backoff,
    watch_timeout: Duration,
    forbidden_grace: Duration,
    urgency: Urgency,
    /// Whether an equal resourceVersion means an equal object. It does not if etcd may have been restored.
    trusts_versions: bool,
    resumption: Resumption,
    /// Whether the objects come from a state file, and neither a list nor a watch has succeeded since.
    is_unconfirmed: bool,
    /// Why the last request failed, until one succeeds.
    last_failure: Option<Cause>,
    /// When the current unbroken series of 403s or 404s on lists began.
    refused_since: Option<Duration>,
    /// The strategy of the last list, until a watch has followed it successfully.
    unwatched_list: Option<ListStrategy>,
    /// Why the watch after the last list failed. While this is set, a successful list leaves the partition
    /// stale, because only a working watch shows that the problem is over.
    watch_trouble: Option<Cause>,
    /// How many watches in a row have reached the server without being accepted.
    refused_watches: u32,
    /// The total time for which watches have worked since the backoff last grew.
    watched_for: Duration,
    /// When the last list was applied or the last watch ended. Set only while the partition is ready.
    unwatched_since: Option<Duration>,
}

impl Machine {
    pub(super) fn new(options: &ListOptions, backoff: Backoff) -> Self {
        Self {
            stored: Stored::Nothing,
            backoff,
            watch_timeout: options.watch_timeout.clamp(SHORTEST_ROUND, LONGEST_WATCH),
            forbidden_grace: options.forbidden_grace,
            urgency: Urgency::First,
            trusts_versions: false,
            resumption: Resumption::Ordinary,
            is_unconfirmed: false,
            last_failure: None,
            refused_since: None,
            unwatched_list: None,
            watch_trouble: None,
            refused_watches: 0,
            watched_for: Duration::ZERO,
            unwatched_since: None,
        }
    }

    /// Call this before `start` if the partition is already known to be forbidden, although no list has been
    /// tried.
    pub(super) fn assume_forbidden(&mut self) {
        (self.stored, self.urgency) = (Stored::Refusal(State::Forbidden), Urgency::AfterRefusal);
    }

    /// Call this before `start` if the partition holds objects from a state file, saved at this version.
    pub(super) fn assume_saved(&mut self, version: String) {
        (self.stored, self.urgency) = (Stored::Version(version), Urgency::Relist);
        (self.resumption, self.is_unconfirmed) = (Resumption::NeedsObjectsChecked, true);
    }

    pub(super) fn is_unconfirmed(&self) -> bool {
        self.is_unconfirmed
    }

    pub(super) fn start(&self) -> Decision {
        if self.is_unconfirmed && !self.version().is_empty() {
            return self.check().into();
        }
        Decision { delay: if self.is_forbidden() { SHORTEST_ROUND } else { Duration::ZERO }, ..LIST.into() }
    }

    pub(super) fn version(&self) -> &str {
        if let Stored::Version(version) = &self.stored { version } else { "" }
    }

    pub(super) fn is_ahead_of(&self, server_version: &str) -> bool {
        server_version != ANY_VERSION
            && compare_versions(self.version(), server_version).is_some_and(|order| order.is_gt())
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.stored == Stored::Refusal(State::Forbidden)
    }

    pub(super) fn is_not_served(&self) -> bool {
        self.stored == Stored::Refusal(State::NotServed)
    }

    pub(super) fn trusts_versions(&self) -> bool {
        self.trusts_versions
    }

    /// The urgency of the next list.
    pub(super) fn urgency(&self) -> Urgency {
        self.urgency
    }

    pub(super) fn has_just_begun_to_fail(&self) -> bool {
        self.backoff.failures() <= 2
    }

    /// Whether the last request failed in a way that probably affects every partition, and will end for all
    /// of them at once.
    pub(super) fn is_in_outage(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|cause| match cause.kind() {
            CauseKind::Unreachable => true,
            // If only watches fail, every successful list would be mistaken for the end of an outage. And a
            // `Retry-After` must not be cut short.
            _ if cause.verb() == Some(Verb::Watch) || cause.retry_after().is_some() => false,
            CauseKind::Stalled | CauseKind::Unauthorized => true,
            CauseKind::NotServed => !self.is_not_served(),
            _ => matches!(cause.code(), Some(502..=504)),
        })
    }

    pub(super) fn watch_timeout(&mut self) -> Duration {
        Duration::from_secs(
            self.backoff.between(self.watch_timeout, 2 * self.watch_timeout).as_secs_f64().round() as u64,
        )
    }

    pub(super) fn health_after_list(&self) -> Health {
        Health::new(
            if self.watch_trouble.is_some() { State::Stale } else { State::Ready },
            self.watch_trouble.clone(),
        )
    }

    /// When the partition becomes stale unless a watch has been accepted by then, and why.
    pub(super) fn goes_stale(&self) -> Option<(Duration, Option<Cause>)> {
        Some((self.unwatched_since? + LONGEST_GAP, self.last_failure.clone()))
    }

    /// Records that a watch which had made the partition ready has ended, for whatever reason. Call it before
    /// `next`.
    pub(super) fn stopped_watching(&mut self, now: Duration) {
        self.unwatched_since = Some(now);
    }

    /// Decides what to do after `outcome`. `now` may be measured from any fixed moment.
    pub(super) fn next(&mut self, outcome: Outcome, now: Duration) -> Decision {
        let decision = match outcome {
            Outcome::Listed(strategy, version) => self.listed(strategy, version, now),
            Outcome::ListFailed(strategy, failure) => self.list_failed(strategy, failure, now),
            Outcome::NotFound { cause, presence } => self.not_found(cause, presence, now),
            Outcome::Checked(result) => self.checked(result),
            Outcome::Watched(watched) => self.watched(watched),
            Outcome::RelistAsked => {
                self.trusts_versions = false;
                return LIST.into();
            }
        };
        self.last_failure.clone_from(&decision.failure);
        // After any failure other than these, the server may have come back with a restored etcd.
        self.trusts_versions &= (decision.failure.as_ref())
            .is_none_or(|cause| matches!(cause.kind(), CauseKind::Expired | CauseKind::Throttled));
        if decision.state.is_some() {
            self.unwatched_since = None;
        }
        decision
    }
}

fn next_strategy(strategy: ListStrategy) -> ListStrategy {
    if strategy == ListStrategy::Streaming { ListStrategy::Paged } else { ListStrategy::Whole }
}

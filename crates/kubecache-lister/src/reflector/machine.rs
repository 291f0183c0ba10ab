//! The reflector's decisions, with no I/O and no clock.
//!
//! It begins with a list. Each action has an outcome, which leads to the next action and may change the
//! partition's state. A failure is followed by a growing pause, unless the table says otherwise.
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
//! | Watch | It made way for a short one that shows how far it has come, or back | | Watch, at once |
//! | Watch | A short one has not reached the version that is wanted | | List, at once |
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
//! A check is a probe of the server's version. After an outage, it also asks for the newest objects held.
//!
//! With objects from a state file, it begins with that check instead of a list. Until the server has confirmed them, a 403
//! or 404 has no grace.
//!
//! A watch makes the partition ready as soon as it brings an event, or has lasted for a second. A partition
//! that is ready and has had no such watch for five seconds becomes stale, whatever it is doing.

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

/// Watches that end sooner than this are reopened no more often than this.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const LONGEST_WATCH: Duration = Duration::from_secs(24 * 3600);
/// How long a partition stays ready with no watch.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// To the API this means "any version", and some aggregated servers give it to every list.
const ANY_VERSION: &str = "0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// With the entry's strategy, or with this one if it comes later in the order of fallbacks.
    List {
        at_least: ListStrategy,
    },
    /// A watch from a version that the server has not reached is silent instead of failing, so ask first.
    CheckVersion,
    /// That, and whether the server still has the newest objects held.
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
    /// The server's current version.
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
    /// The state that the failure leads to, if it is another.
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
    /// No list has landed yet.
    Nothing,
    /// Nothing, because it is forbidden or not served.
    Refusal(State),
    Version(String),
}

/// What has to happen before a watch can be trusted again, after the server has been away.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Resumption {
    Ordinary,
    NeedsObjectsChecked,
    /// The next watch is the first since they were.
    ObjectsChecked,
}

pub(super) struct Machine {
    stored: Stored,
    backoff: Backoff,
    watch_timeout: Duration,
    forbidden_grace: Duration,
    urgency: Urgency,
    /// Whether an equal resourceVersion means an equal object. Not if etcd may have been restored.
    trusts_versions: bool,
    resumption: Resumption,
    /// Whether the objects come from a state file, and neither a list nor a watch has succeeded since.
    is_unconfirmed: bool,
    /// Why the last request failed, until one succeeds.
    last_failure: Option<Cause>,
    /// When lists began to get 403 or 404 without a break.
    refused_since: Option<Duration>,
    /// The strategy of the last list, until a watch has followed it successfully.
    unwatched_list: Option<ListStrategy>,
    /// Why the watch after the last list did not work. The next list alone is then no proof of health.
    watch_trouble: Option<Cause>,
    /// How many watches in a row the server has answered and not accepted.
    refused_watches: u32,
    /// How long watches have worked since the backoff last grew.
    watched_for: Duration,
    /// While the partition is ready: when its last list landed, or its last watch ended.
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

    /// Before the start: the partition is forbidden already, though no list has been tried.
    pub(super) fn assume_forbidden(&mut self) {
        (self.stored, self.urgency) = (Stored::Refusal(State::Forbidden), Urgency::AfterRefusal);
    }

    /// Before the start: the partition holds objects from a state file, at this version.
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

    /// That of the next list.
    pub(super) fn urgency(&self) -> Urgency {
        self.urgency
    }

    pub(super) fn is_first_failure(&self) -> bool {
        self.backoff.failures() <= 2
    }

    /// Whether the last request failed in a way that probably befalls every partition, and ends for all at once.
    pub(super) fn is_in_outage(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|cause| match cause.kind() {
            CauseKind::Unreachable => true,
            // Where only watches fail, each poll would pass for the end of an outage.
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

    /// A watch that had made the partition ready is over, however that came about. Call it before `next`.
    pub(super) fn stopped_watching(&mut self, now: Duration) {
        self.unwatched_since = Some(now);
    }

    /// `now` may count from any fixed moment.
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
        // Behind any other failure, the server may have come back on a restored etcd.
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

//! The reflector's decisions, with no I/O and no clock.
//!
//! It begins with a list. Each action has an outcome, which leads to the next action and may change the
//! partition's state. A failure is followed by a growing pause, unless the table says "at once".
//!
//! | Action | Outcome | State | Next |
//! |---|---|---|---|
//! | List | It landed | ready, or stale if the watch after the last list failed | Watch |
//! | List | It landed, with no resourceVersion | stale | List: the kind is polled |
//! | List | The strategy failed, and there is another | | List that way, at once |
//! | List | 403, with objects held and grace left | stale | List |
//! | List | 403 otherwise | forbidden | List |
//! | List | 404 | not served | List |
//! | List | Any other failure | stale with objects held, loading before the first list | List |
//! | Watch | It ended in time, after events | | Watch |
//! | Watch | It ended in time, with no event | | Check |
//! | Watch | Protobuf had an unknown field | | Watch as JSON, at once |
//! | Watch | It broke, stalled or was closed at once; 401, 429, or a 5xx but 500 | stale, if it stalled or never worked | Check |
//! | Watch | Any other failure, such as 410, 403 or no connection | stale | List |
//! | Check | The server is at our version or later, or refuses the check | | Watch |
//! | Check | The server is behind us, as after restoring etcd | stale | List, at once |
//! | Check | Any other failure | as for a watch that never worked | as for a watch |
//! | Any | A relist was asked for | | List, at once |
//!
//! A watch makes the partition ready as soon as it brings an event, or has lasted for a second.

use std::time::Duration;

use kubecache_diagnostics::{Cause, CauseKind, Health, State, Verb};

use super::Backoff;
use crate::{
    ListOptions, ListStrategy, compare_versions,
    lister::{ListFailure, WatchOutcome},
};

/// Watches that end sooner than this are reopened no more often than this.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
/// A watch this long, or as long as was asked for, shows that the trouble is over.
const HEALTHY_WATCH: Duration = Duration::from_secs(30);
const LONGEST_WATCH: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// With the entry's strategy, or with this one if it comes later in the order of fallbacks.
    List {
        at_least: ListStrategy,
    },
    /// A watch from a version that the server has not reached is silent instead of failing, so ask first.
    CheckVersion,
    Watch,
}

const LIST: Action = Action::List { at_least: ListStrategy::Auto };

#[derive(Debug)]
pub(super) enum Outcome {
    Listed(ListStrategy, String),
    ListFailed(ListStrategy, ListFailure),
    /// The server's current version.
    Checked(Result<String, Cause>),
    Watched(WatchOutcome),
    RelistAsked,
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
    /// The server has said that there is nothing to have: forbidden, or not served.
    Refusal,
    Version(String),
}

pub(super) struct Machine {
    stored: Stored,
    backoff: Backoff,
    watch_timeout: Duration,
    forbidden_grace: Duration,
    /// Whether an equal resourceVersion means an equal object. Not if etcd may have been restored.
    trusts_versions: bool,
    /// When lists began to get 403 without a break.
    forbidden_since: Option<Duration>,
    /// The strategy of the last list, until a watch has followed it successfully.
    unwatched_list: Option<ListStrategy>,
    /// Why the watch after the last list did not work. The next list alone is then no proof of health.
    watch_trouble: Option<Cause>,
}

impl Machine {
    pub(super) fn new(options: &ListOptions, seed: u64) -> Self {
        Self {
            stored: Stored::Nothing,
            backoff: Backoff::new(seed),
            watch_timeout: options.watch_timeout.clamp(SHORTEST_ROUND, LONGEST_WATCH),
            forbidden_grace: options.forbidden_grace,
            trusts_versions: false,
            forbidden_since: None,
            unwatched_list: None,
            watch_trouble: None,
        }
    }

    pub(super) fn start(&self) -> Decision {
        LIST.into()
    }

    pub(super) fn version(&self) -> &str {
        if let Stored::Version(version) = &self.stored { version } else { "" }
    }

    pub(super) fn is_ahead_of(&self, server_version: &str) -> bool {
        compare_versions(self.version(), server_version).is_some_and(|order| order.is_gt())
    }

    pub(super) fn trusts_versions(&self) -> bool {
        self.trusts_versions
    }

    pub(super) fn is_first_failure(&self) -> bool {
        self.backoff.failures() <= 2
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

    /// `now` may count from any fixed moment.
    pub(super) fn next(&mut self, outcome: Outcome, now: Duration) -> Decision {
        match outcome {
            Outcome::Listed(strategy, version) => self.listed(strategy, version),
            Outcome::ListFailed(strategy, ListFailure::Strategy(cause))
                if strategy != ListStrategy::Whole =>
            {
                let at_least = next_strategy(strategy);
                // A 403 on a watch says nothing about streaming once the right is granted.
                let fall_back_to = (cause.kind() != CauseKind::Forbidden).then_some(at_least);
                Decision { failure: Some(cause), fall_back_to, ..Action::List { at_least }.into() }
            }
            Outcome::ListFailed(_, ListFailure::Strategy(cause) | ListFailure::Other(cause)) => {
                self.list_failed(cause, now)
            }
            Outcome::Checked(result) => self.checked(result),
            Outcome::Watched(watched) => self.watched(watched),
            Outcome::RelistAsked => {
                self.trusts_versions = false;
                LIST.into()
            }
        }
    }

    fn listed(&mut self, strategy: ListStrategy, version: String) -> Decision {
        let can_watch = !version.is_empty();
        self.stored = Stored::Version(version);
        self.trusts_versions = true;
        self.forbidden_since = None;
        self.unwatched_list = Some(strategy);
        if can_watch {
            return Action::Watch.into();
        }
        self.watch_failed(
            Cause::new(CauseKind::Unsupported, "its lists have no resourceVersion to watch from")
                .with_verb(Verb::Watch),
            false,
        )
    }

    fn list_failed(&mut self, cause: Cause, now: Duration) -> Decision {
        let mut delay = self.backoff.after(&cause);
        let forbidden_since = self.forbidden_since.take().unwrap_or(now);
        let grace_left = self.forbidden_grace.saturating_sub(now - forbidden_since);
        let state = match (cause.kind(), &self.stored) {
            (CauseKind::Forbidden, Stored::Version(_)) if !grace_left.is_zero() => {
                self.forbidden_since = Some(forbidden_since);
                delay = delay.min(grace_left);
                Some(State::Stale)
            }
            (CauseKind::Forbidden, _) => Some(State::Forbidden),
            (CauseKind::NotServed, _) => Some(State::NotServed),
            (_, Stored::Version(_)) => Some(State::Stale),
            (_, Stored::Nothing) => Some(State::Loading),
            (_, Stored::Refusal) => None,
        };
        if state.is_some_and(State::is_failed) {
            self.stored = Stored::Refusal;
            self.watch_trouble = None;
        }
        self.trusts_versions &= cause.kind() != CauseKind::Unreachable;
        Decision { failure: Some(cause), state, delay, ..LIST.into() }
    }

    fn checked(&mut self, result: Result<String, Cause>) -> Decision {
        match result {
            Ok(server) if self.is_ahead_of(&server) => {
                self.trusts_versions = false;
                let problem = format!(
                    "the server is at version {server}, behind the cache's {}; was etcd restored?",
                    self.version()
                );
                Decision {
                    failure: Some(Cause::new(CauseKind::Rewound, problem)),
                    state: Some(State::Stale),
                    ..LIST.into()
                }
            }
            Ok(_) => Action::Watch.into(),
            // The check is not quite the entry's own request, so let the watch tell what these mean.
            Err(cause)
                if matches!(
                    cause.kind(),
                    CauseKind::Forbidden
                        | CauseKind::NotServed
                        | CauseKind::Rejected
                        | CauseKind::Unsupported
                ) =>
            {
                Action::Watch.into()
            }
            Err(cause) => self.watch_failed(cause, false),
        }
    }

    fn watched(&mut self, watched: WatchOutcome) -> Decision {
        let was_quiet = watched.reached.is_none();
        if let Some(version) = watched.reached {
            self.stored = Stored::Version(version);
        }
        if watched.accepted {
            self.unwatched_list = None;
            self.watch_trouble = None;
            if watched.lasted >= HEALTHY_WATCH.min(self.watch_timeout.mul_f64(0.75)) {
                self.backoff.reset();
            }
        }
        match watched.failure {
            Some(cause) => self.watch_failed(cause, watched.accepted),
            None if watched.needs_json => Action::Watch.into(),
            None if !watched.accepted => self.watch_failed(
                Cause::new(CauseKind::Interrupted, "the server closed it at once").with_verb(Verb::Watch),
                false,
            ),
            None => {
                let action = if was_quiet { Action::CheckVersion } else { Action::Watch };
                Decision { delay: SHORTEST_ROUND.saturating_sub(watched.lasted), ..action.into() }
            }
        }
    }

    fn watch_failed(&mut self, cause: Cause, was_accepted: bool) -> Decision {
        let action = match cause.kind() {
            CauseKind::Interrupted | CauseKind::Stalled | CauseKind::Throttled | CauseKind::Unauthorized => {
                Action::CheckVersion
            }
            // A failure that may sit in the stream, at our version, would come again on every resume.
            CauseKind::Server if cause.code() != Some(500) => Action::CheckVersion,
            // The server may come back on a restored etcd that has already passed our version. Nothing would
            // tell, and after a restart it refuses to resume anyway.
            CauseKind::Unreachable => {
                self.trusts_versions = false;
                LIST
            }
            _ => LIST,
        };
        let mut fall_back_to = None;
        if let Some(strategy) = self.unwatched_list.filter(|_| cause.kind() != CauseKind::Unreachable) {
            // Twice in a row, the list has taken longer than the server keeps history.
            let is_expired = |cause: &Cause| cause.kind() == CauseKind::Expired;
            if is_expired(&cause) && self.watch_trouble.as_ref().is_some_and(is_expired) {
                fall_back_to = Some(next_strategy(strategy));
            }
            self.watch_trouble = Some(cause.clone());
        }
        // A working watch that breaks has lost nothing yet. Failing to resume it has.
        let state =
            (!was_accepted || action == LIST || cause.kind() == CauseKind::Stalled).then_some(State::Stale);
        Decision {
            delay: self.backoff.before_poll(&cause),
            failure: Some(cause),
            state,
            fall_back_to,
            action,
        }
    }
}

fn next_strategy(strategy: ListStrategy) -> ListStrategy {
    if strategy == ListStrategy::Streaming { ListStrategy::Paged } else { ListStrategy::Whole }
}

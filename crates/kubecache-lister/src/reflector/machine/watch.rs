//! The transitions after a watch, and after the check that precedes one.

use std::time::Duration;

use kubecache_diagnostics::{Cause, CauseKind, State, Verb};

use super::{
    ANY_VERSION, Action, Decision, LIST, Machine, Resumption, SHORTEST_ROUND, Stored, next_strategy,
};
use crate::lister::{CatchUpEnd, WatchOutcome};

/// A watch that is cut off after this long counts as having worked. That is normal behind a load balancer
/// with a short timeout.
const USEFUL_WATCH: Duration = Duration::from_secs(2);
/// The backoff is reset once watches have worked for this long, or for most of the watch timeout if that is
/// shorter.
const HEALTHY_WATCH: Duration = Duration::from_secs(30);
/// After this many watches in a row that never worked, each further failure is followed by a list, which then
/// keeps the data up to date.
const REFUSALS_BEFORE_POLLING: u32 = 2;

impl Machine {
    pub(super) fn checked(&mut self, result: Result<String, Cause>) -> Decision {
        let list_at_once =
            |cause| Decision { failure: Some(cause), state: Some(State::Stale), ..LIST.into() };
        let has_checked_objects = self.resumption == Resumption::NeedsObjectsChecked;
        let cause = match result {
            Ok(server) if self.is_ahead_of(&server) => {
                let problem = format!(
                    "the server is at version {server}, behind the cache's {}; was etcd restored?",
                    self.version()
                );
                return list_at_once(Cause::new(CauseKind::Rewound, problem));
            }
            Ok(_) => {
                if has_checked_objects {
                    self.resumption = Resumption::ObjectsChecked;
                }
                return Action::Watch.into();
            }
            Err(cause) => cause,
        };
        match cause.kind() {
            CauseKind::Rewound => list_at_once(cause),
            CauseKind::Forbidden | CauseKind::NotServed | CauseKind::Rejected | CauseKind::Unsupported => {
                // The check differs from the entry's own requests, so its refusal proves nothing. Send a real
                // request and let that decide.
                if has_checked_objects { list_at_once(cause) } else { Action::Watch.into() }
            }
            _ => self.watch_failed(cause, false),
        }
    }

    pub(super) fn watched(&mut self, watched: WatchOutcome) -> Decision {
        let is_first_after_outage = self.resumption == Resumption::ObjectsChecked;
        self.resumption = Resumption::Ordinary;
        let was_quiet = watched.reached.is_none();
        if let Some(version) = watched.reached {
            self.stored = Stored::Version(version);
        }
        if watched.accepted {
            (self.unwatched_list, self.watch_trouble, self.refused_watches) = (None, None, 0);
            self.is_unconfirmed = false;
            self.watched_for += watched.lasted;
            if self.watched_for >= HEALTHY_WATCH.min(self.watch_timeout.mul_f64(0.75)) {
                self.backoff.reset();
            }
        }
        let cause = match watched.failure {
            None if watched.catch_up == Some(CatchUpEnd::Swapped) => return Action::Watch.into(),
            None if watched.catch_up == Some(CatchUpEnd::FellShort) => return LIST.into(),
            Some(cause) => cause,
            None if watched.needs_json => return Action::Watch.into(),
            None if watched.accepted => {
                let action = if was_quiet { self.check() } else { Action::Watch };
                return Decision { delay: SHORTEST_ROUND.saturating_sub(watched.lasted), ..action.into() };
            }
            None => Cause::new(CauseKind::Interrupted, "the server closed it at once").with_verb(Verb::Watch),
        };
        match cause.kind() {
            CauseKind::Interrupted if watched.accepted && watched.lasted >= USEFUL_WATCH => {
                Decision { failure: Some(cause), delay: self.backoff.brief(), ..self.check().into() }
            }
            // A server that has restarted has no watch history, so this 410 is expected. Pause only briefly:
            // the backoff grew during the outage, which is over.
            CauseKind::Expired if is_first_after_outage && !watched.accepted => Decision {
                failure: Some(cause),
                state: Some(State::Stale),
                delay: self.backoff.brief(),
                ..LIST.into()
            },
            kind => {
                // These failures do not count towards polling. Lists would fail in the same way, and only add
                // to the server's load.
                let is_passing =
                    matches!(kind, CauseKind::Unreachable | CauseKind::Throttled | CauseKind::Unauthorized);
                self.refused_watches += u32::from(!watched.accepted && !is_passing);
                self.watch_failed(cause, watched.accepted)
            }
        }
    }

    /// The action to take before resuming a watch.
    pub(super) fn check(&self) -> Action {
        match self.resumption {
            // A watch from version "0" starts with the objects that exist now, and never reports those that
            // were deleted in the meantime.
            _ if self.version() == ANY_VERSION => LIST,
            Resumption::NeedsObjectsChecked => Action::CheckObjects,
            _ => Action::CheckVersion,
        }
    }

    pub(super) fn watch_failed(&mut self, cause: Cause, was_accepted: bool) -> Decision {
        let kind = cause.kind();
        // A 500 does not count, so it leads to a list. It may be caused by an event right after our version,
        // and would then recur on every resume.
        let was_away = matches!(kind, CauseKind::Unreachable | CauseKind::Stalled)
            || (kind == CauseKind::Server && cause.code() != Some(500));
        if was_away {
            self.resumption = Resumption::NeedsObjectsChecked;
        }
        let can_resume = was_away
            || matches!(kind, CauseKind::Interrupted | CauseKind::Throttled | CauseKind::Unauthorized);
        let is_polled = self.refused_watches >= REFUSALS_BEFORE_POLLING;
        let action = if can_resume && !is_polled { self.check() } else { LIST };

        let mut fall_back_to = None;
        if (self.unwatched_list.is_some() || is_polled) && kind != CauseKind::Unreachable {
            // Two 410s in a row, each right after a list, mean that the list takes longer than the server
            // keeps history. So try the next strategy.
            let is_expired = |cause: &Cause| cause.kind() == CauseKind::Expired;
            if is_expired(&cause) && self.watch_trouble.as_ref().is_some_and(is_expired) {
                fall_back_to = self.unwatched_list.map(next_strategy);
            }
            self.watch_trouble = Some(cause.clone());
        }
        // The partition stays ready if a working watch breaks and can be resumed, because nothing has been
        // missed yet. It becomes stale if resuming fails.
        let state = (!was_accepted || action == LIST || kind == CauseKind::Stalled).then_some(State::Stale);
        self.watched_for = Duration::ZERO;
        Decision {
            delay: self.backoff.before_next_watch(&cause),
            failure: Some(cause),
            state,
            fall_back_to,
            action,
        }
    }
}

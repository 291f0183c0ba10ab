//! The transitions after a list.

use std::time::Duration;

use kubecache_diagnostics::{Cause, CauseKind, State, Verb};

use super::{Action, Decision, LIST, Machine, Resumption, Stored, next_strategy};
use crate::{ListStrategy, discovery::Presence, limiter::Urgency, lister::ListFailure};

impl Machine {
    pub(super) fn listed(&mut self, strategy: ListStrategy, version: String, now: Duration) -> Decision {
        let can_watch = !version.is_empty();
        self.stored = Stored::Version(version);
        self.urgency = Urgency::Relist;
        self.trusts_versions = true;
        (self.resumption, self.is_unconfirmed) = (Resumption::Ordinary, false);
        self.refused_since = None;
        self.unwatched_list = Some(strategy);
        self.unwatched_since = self.watch_trouble.is_none().then_some(now);
        if can_watch {
            return Action::Watch.into();
        }
        self.watch_failed(
            Cause::new(CauseKind::Unsupported, "its lists have no resourceVersion to watch from")
                .with_verb(Verb::Watch),
            false,
        )
    }

    pub(super) fn list_failed(
        &mut self,
        strategy: ListStrategy,
        failure: ListFailure,
        now: Duration,
    ) -> Decision {
        let cause = match failure {
            ListFailure::Strategy(cause) if strategy != ListStrategy::Whole => {
                let at_least = next_strategy(strategy);
                // Do not remember the fallback after a 403. It means that the right to watch is missing, and
                // streaming may work once that is granted.
                let fall_back_to = (cause.kind() != CauseKind::Forbidden).then_some(at_least);
                return Decision { failure: Some(cause), fall_back_to, ..Action::List { at_least }.into() };
            }
            ListFailure::Strategy(cause) | ListFailure::Other(cause) => cause,
        };
        match cause.kind() {
            CauseKind::Forbidden if matches!(self.stored, Stored::Version(_)) => {
                self.refuse_after_grace(State::Forbidden, cause, now)
            }
            CauseKind::Forbidden => self.refuse(State::Forbidden, cause),
            _ => {
                self.refused_since = None;
                self.retry_list(cause)
            }
        }
    }

    pub(super) fn not_found(&mut self, cause: Cause, presence: Presence, now: Duration) -> Decision {
        let cause = match presence {
            Presence::NoApiServer => {
                let problem = "so does /apis, so no API server answers there; check the server's URL, and any gateway's routes";
                Cause::from_status(404, problem).with_verb(Verb::List)
            }
            _ => cause,
        };
        match presence {
            Presence::Gone => self.refuse(State::NotServed, cause),
            // Stay forbidden until discovery confirms the 404. An entry leaves out a forbidden candidate, but
            // one that is not served would fail the whole entry.
            _ if self.is_forbidden() => self.retry_list(cause),
            _ => self.refuse_after_grace(State::NotServed, cause, now),
        }
    }

    /// Accepts a refusal only after it has lasted for the grace period. A server that is starting, or a
    /// gateway that is reloading, can refuse requests for a few seconds and then allow them again.
    fn refuse_after_grace(&mut self, refusal: State, cause: Cause, now: Duration) -> Decision {
        let grace_left = self.forbidden_grace.saturating_sub(now - *self.refused_since.get_or_insert(now));
        if grace_left.is_zero() || self.is_unconfirmed {
            return self.refuse(refusal, cause);
        }
        let decision = self.retry_list(cause);
        Decision { delay: decision.delay.min(grace_left), ..decision }
    }

    fn refuse(&mut self, refusal: State, cause: Cause) -> Decision {
        (self.stored, self.is_unconfirmed) = (Stored::Refusal(refusal), false);
        (self.refused_since, self.watch_trouble, self.refused_watches) = (None, None, 0);
        Decision { state: Some(refusal), ..self.retry_list(cause) }
    }

    fn retry_list(&mut self, cause: Cause) -> Decision {
        let state;
        (state, self.urgency) = match self.stored {
            Stored::Version(_) => (Some(State::Stale), Urgency::Relist),
            Stored::Nothing => (Some(State::Loading), Urgency::AfterFailure),
            Stored::Refusal(_) => (None, Urgency::AfterRefusal),
        };
        self.watched_for = Duration::ZERO;
        Decision { delay: self.backoff.after(&cause), failure: Some(cause), state, ..LIST.into() }
    }
}

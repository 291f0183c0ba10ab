//! Leader election on a Lease. It follows client-go's protocol, so Go and Rust replicas can share one Lease.
//!
//! The leader renews the Lease every `retry_period`. A standby takes over once it has seen no change for the
//! Lease's duration. It measures that on its own monotonic clock, and never trusts the timestamps in the
//! Lease. The leader stops acting `renew_deadline` after the start of its last successful renewal. That is
//! shorter than the Lease's duration, so it has stopped before a standby can take over.

mod lease;

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use kube_client::{Api, Client};
use lease::{Attempt, Candidate};
use tokio::{
    sync::{Mutex, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{ControllerError, ControllerErrorKind, metrics::show_leadership};

const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// Elects one leader among the processes that use the same Lease. Clones count as the same candidate, and
/// lead together. Pass it to [`Controller::elected_by`](crate::Controller::elected_by), or use it on its own:
///
/// ```
/// use std::time::Duration;
///
/// use kubecache::controller::LeaderElection;
/// use tokio::time::timeout;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// let candidate = |identity| LeaderElection::new(api.client(), "shop", "operator").identity(identity);
/// let leadership = candidate("first").acquire().await?;
///
/// // The second candidate waits for as long as the first renews the Lease.
/// let second = candidate("second");
/// assert!(timeout(Duration::from_secs(60), second.acquire()).await.is_err());
///
/// leadership.release().await;
/// assert!(second.acquire().await?.is_held());
/// # Ok(())
/// # }
/// ```
///
/// The client needs `get`, `create` and `update` on `leases` in `coordination.k8s.io`. Without those rights,
/// [`acquire`](Self::acquire) logs a warning and keeps waiting.
///
/// Leadership can be lost at any time, such as during an outage. Run your work in a `select!` with
/// [`Leadership::lost`], and stop the work when that completes.
#[derive(Clone)]
#[must_use]
pub struct LeaderElection {
    client: Client,
    namespace: String,
    name: String,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    /// The current term of leadership. It is locked while a clone tries to acquire the Lease, so that the
    /// other clones wait for that attempt.
    term: Arc<Mutex<Weak<Term>>>,
}

/// Proof that this process has won a [`LeaderElection`]. The lease is renewed for as long as this value
/// exists. If you drop it, standbys must wait for the lease to expire, so prefer [`release`](Self::release).
#[derive(Debug)]
#[must_use = "dropping it stops renewing the lease"]
pub struct Leadership(Arc<Term>);

#[derive(Debug)]
struct Term {
    /// The Lease's namespace and name.
    lease: (String, String),
    /// The time until which this process may act as the leader.
    valid_until: watch::Receiver<Instant>,
    ask_to_release: Option<oneshot::Sender<()>>,
    renewing: AbortOnDropHandle<()>,
}

impl LeaderElection {
    /// Creates a candidate for the Lease `name` in `namespace`. The Lease is created if it does not exist.
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "kubecache".into());
        Self {
            client,
            namespace: namespace.into(),
            name: name.into(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            term: Arc::default(),
        }
    }

    /// Sets the `holderIdentity` that this process writes to the Lease. It must be unique to the process.
    /// Default: `$HOSTNAME` with a random suffix.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// Sets how long standbys wait after the last renewal before they take over. It must be longer than the
    /// [renew deadline](Self::renew_deadline), and should exceed it by the cache's write timeout plus a
    /// second. The Lease holds it in whole seconds, rounded up. Default: 15 s.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.lease_duration = duration;
        self
    }

    /// Sets how long the leader keeps acting without a successful renewal. It must be longer than the [retry
    /// period](Self::retry_period). Default: 10 s.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.renew_deadline = deadline;
        self
    }

    /// Sets how often the leader renews the Lease, and how often standbys try to acquire it. Default: 2 s.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.retry_period = period;
        self
    }

    /// Waits until this process is the leader. Failed requests are logged and retried.
    ///
    /// # Errors
    /// If the Lease's namespace or name, the identity or the timing is invalid.
    pub async fn acquire(&self) -> Result<Leadership, ControllerError> {
        self.check().map_err(|problem| ControllerError::new(ControllerErrorKind::Invalid, problem))?;
        let mut shared = self.term.lock().await;
        if let Some(leadership) = shared.upgrade().map(Leadership).filter(Leadership::is_held) {
            return Ok(leadership);
        }
        show_leadership(&self.name, false);
        let api = Api::namespaced(self.client.clone(), &self.namespace);
        let mut candidate = Candidate::new(api, &self.name, &self.identity, self.lease_duration);
        let won_at = loop {
            let began = Instant::now();
            if candidate.try_to_hold(began + self.renew_deadline / 2).await == Attempt::Held {
                break began;
            }
            // Add jitter, so that standbys that started together do not all ask at once.
            sleep(self.retry_period.mul_f64(1.0 + 0.2 * fastrand::f64())).await;
        };
        tracing::info!(lease = self.name, identity = self.identity, "leading");
        show_leadership(&self.name, true);
        let (valid_until, (ask_to_release, release)) =
            (watch::Sender::new(won_at + self.renew_deadline), oneshot::channel());
        let term = Arc::new(Term {
            lease: (self.namespace.clone(), self.name.clone()),
            valid_until: valid_until.subscribe(),
            ask_to_release: Some(ask_to_release),
            renewing: AbortOnDropHandle::new(tokio::spawn(self.clone().lead(
                candidate,
                valid_until,
                release,
            ))),
        });
        *shared = Arc::downgrade(&term);
        Ok(Leadership(term))
    }

    /// Warns if a write of a leader that was killed could take effect after a standby has taken over.
    pub(crate) fn warn_if_writes_can_outlast_it(&self, write_timeout: Duration) {
        let before_takeover = self.lease_duration.saturating_sub(self.renew_deadline);
        if write_timeout.saturating_add(Duration::from_secs(1)) > before_takeover {
            tracing::warn!(
                ?write_timeout,
                ?before_takeover,
                "a killed leader's last write could take effect after the takeover; keep the cache's `write_timeout` 1 s \
                 below the election's `lease_duration` minus `renew_deadline`"
            );
        }
    }

    fn check(&self) -> Result<(), String> {
        let is_name = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let durations =
            [Duration::ZERO, self.retry_period, self.renew_deadline, self.lease_duration, LONGEST_LEASE];
        if !is_name(&self.namespace) || !is_name(&self.name) {
            Err(
                "the Lease needs a namespace and a name; write them in lower-case letters, digits, `-` and `.`".into(),
            )
        } else if self.identity.is_empty() {
            Err("the identity is empty, which would mean that nobody leads; give each process its own".into())
        } else if !durations.is_sorted_by(|shorter, longer| shorter < longer) {
            Err(format!(
                "the election cannot work with `retry_period` {:?}, `renew_deadline` {:?} and `lease_duration` {:?}; make each \
                 longer than the one before, between zero and 24 h",
                self.retry_period, self.renew_deadline, self.lease_duration
            ))
        } else {
            Ok(())
        }
    }

    /// Renews the lease until it is lost or released. Returning drops `valid_until`, which signals that the
    /// term is over.
    async fn lead(
        self,
        mut candidate: Candidate,
        valid_until: watch::Sender<Instant>,
        release: oneshot::Receiver<()>,
    ) {
        let renew_until_lost = async {
            loop {
                sleep(self.retry_period).await;
                let (began, deadline) = (Instant::now(), *valid_until.borrow());
                if began >= deadline {
                    return;
                }
                // Limit each attempt, so that a request that hangs leaves time for another.
                match candidate.try_to_hold(deadline.min(began + self.renew_deadline / 2)).await {
                    Attempt::Held if Instant::now() < deadline => {
                        _ = valid_until.send_replace(began + self.renew_deadline)
                    }
                    Attempt::Held | Attempt::HeldByAnother => return,
                    Attempt::Failed => {}
                }
            }
        };
        tokio::select! {
            biased;
            Ok(()) = release => {
                // If this fails, the lease runs out by itself.
                let _ = timeout_at(Instant::now() + self.retry_period, candidate.release()).await;
            }
            () = renew_until_lost => {}
        }
    }
}

impl Leadership {
    /// Whether this process may still act as the leader.
    pub fn is_held(&self) -> bool {
        self.0.valid_until.has_changed().is_ok() && Instant::now() < *self.0.valid_until.borrow()
    }

    /// Waits until leadership is lost. This completes before any standby can take over.
    pub async fn lost(&self) -> ControllerError {
        let mut valid_until = self.0.valid_until.clone();
        while self.is_held() {
            let deadline = *valid_until.borrow_and_update();
            tokio::select! {
                biased;
                _ = valid_until.changed() => {}
                () = sleep_until(deadline) => {}
            }
        }
        let (namespace, name) = &self.0.lease;
        show_leadership(name, false);
        let problem = format!(
            "the lease {namespace}/{name} could not be renewed, or was taken; exit, and start again as a standby"
        );
        ControllerError::new(ControllerErrorKind::LeadershipLost, problem)
    }

    /// Gives up the lease, so that a standby need not wait for it to expire. Stop all work first. If clones
    /// of the election hold the leadership too, the lease is given up when the last of them releases it.
    pub async fn release(self) {
        if let Some(mut term) = Arc::into_inner(self.0) {
            // Sending fails if the lease was lost, because the renewing task has then ended.
            let _ = term.ask_to_release.take().map(|ask| ask.send(()));
            let _ = (&mut term.renewing).await;
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        show_leadership(&self.lease.1, false);
    }
}

impl fmt::Debug for LeaderElection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lease = format!("{}/{}", self.namespace, self.name);
        f.debug_struct("LeaderElection")
            .field("lease", &lease)
            .field("identity", &self.identity)
            .finish_non_exhaustive()
    }
}

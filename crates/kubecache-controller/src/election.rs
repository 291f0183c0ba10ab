//! Leader election on a Lease, by client-go's protocol, so that Go and Rust replicas can share one.
//!
//! The leader writes the Lease every `retry_period`. A standby takes it over when it has seen no change for the
//! Lease's duration, by its own monotonic clock: the times in the Lease are never trusted. The leader gives up
//! `renew_deadline` after it began its last renewal that succeeded, which is sooner.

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

/// One process's candidacy for a Lease. Clones share it, and lead together.
///
/// It needs `get`, `create` and `update` on `leases` in `coordination.k8s.io`.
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
    /// Locked during a campaign, so that clones wait for the same one.
    term: Arc<Mutex<Weak<Term>>>,
}

/// The lease is renewed while this lives. Dropping it leaves the lease to run out.
#[derive(Debug)]
#[must_use = "dropping it stops renewing the lease"]
pub struct Leadership(Arc<Term>);

#[derive(Debug)]
struct Term {
    /// The Lease's namespace and name.
    lease: (String, String),
    /// Until when this process may act.
    valid_until: watch::Receiver<Instant>,
    ask_to_release: Option<oneshot::Sender<()>>,
    renewing: AbortOnDropHandle<()>,
}

impl LeaderElection {
    /// For the Lease `name` in `namespace`, which is created if need be.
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

    /// The Lease's `holderIdentity`, which no other process may have. Default: `$HOSTNAME`, and a random suffix.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// How long standbys wait for a silent leader, how long the leader acts without a renewal, and how often both
    /// try. Each must be shorter than the one before. Default: 15 s, 10 s and 2 s.
    pub fn timing(
        mut self,
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Self {
        (self.lease_duration, self.renew_deadline, self.retry_period) =
            (lease_duration, renew_deadline, retry_period);
        self
    }

    /// Waits until this process leads. Requests that fail are logged, and tried again.
    ///
    /// # Errors
    /// If the names, the identity or the timing cannot work.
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
            // Standbys that started together should not all ask at once.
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

    fn check(&self) -> Result<(), &'static str> {
        let is_name = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let durations =
            [Duration::ZERO, self.retry_period, self.renew_deadline, self.lease_duration, LONGEST_LEASE];
        if !is_name(&self.namespace) || !is_name(&self.name) {
            Err(
                "the Lease needs a namespace and a name; write them in lower-case letters, digits, `-` and `.`",
            )
        } else if self.identity.is_empty() {
            Err("the identity is empty, which would mean that nobody leads; give each process its own")
        } else if !durations.is_sorted_by(|shorter, longer| shorter < longer) {
            Err("the timing cannot work; make 0 < retry period < renew deadline < lease duration < 24 h")
        } else {
            Ok(())
        }
    }

    /// Ending drops `valid_until`, which tells that the term is over.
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
                // One request that hangs must leave time for another.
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

    /// Returns as soon as it may not, which is before any standby can take over.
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

    /// Gives the lease up, so that a standby need not wait for it to run out. If clones of the election lead too, the
    /// last of them does that. Stop all work first.
    pub async fn release(self) {
        if let Some(mut term) = Arc::into_inner(self.0) {
            // The task has ended if the lease was lost.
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

//! Reads and writes the Lease. Every update carries the resourceVersion that was read, so two candidates
//! cannot both win.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube_client::{Api, Error, api::PostParams};
use kubecache_diagnostics::printable;
use tokio::time::{Instant, timeout_at};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Attempt {
    Held,
    HeldByAnother,
    Failed,
}

pub(super) struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    lease_seconds: i32,
    /// The Lease as it was last seen, and the time since which its spec has not changed.
    observed: Option<(Lease, Instant)>,
    /// Whether the last attempt failed, so that a lasting failure is logged only once.
    is_failing: bool,
}

impl Candidate {
    pub(super) fn new(api: Api<Lease>, name: &str, identity: &str, lease_duration: Duration) -> Self {
        let lease_seconds = lease_duration.as_secs_f64().ceil() as i32;
        Self {
            api,
            name: name.into(),
            identity: identity.into(),
            lease_seconds,
            observed: None,
            is_failing: false,
        }
    }

    /// Takes the lease, or renews it.
    pub(super) async fn try_to_hold(&mut self, deadline: Instant) -> Attempt {
        let problem = match timeout_at(deadline, self.hold()).await {
            Ok(Ok(attempt)) => {
                self.is_failing = false;
                return attempt;
            }
            // Another candidate wrote first. The next attempt reads who that was.
            Ok(Err(Error::Api(status))) if status.code == 409 => return Attempt::Failed,
            Ok(Err(Error::Api(status))) => format!("{}: {}", status.code, status.message),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server does not answer".into(),
        };
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(namespace = self.api.namespace(), lease = self.name, problem = %printable(&problem), "cannot read or write the lease; retrying");
        }
        Attempt::Failed
    }

    async fn hold(&mut self) -> Result<Attempt, Error> {
        // The leader's own copy is usually current, which spares a read.
        if let Some(lease) =
            self.observed.as_ref().map(|(lease, _)| lease.clone()).filter(|lease| self.is_holder_of(lease))
        {
            match self.write(lease).await {
                Err(Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                written => return written,
            }
        }
        let found = self.api.get_opt(&self.name).await?;
        if let Some(lease) = &found {
            self.observe(lease.clone());
        }
        // This checks the last Lease seen even if it has been deleted since, because its holder may not have
        // noticed that yet.
        if self.is_validly_held_by_another() {
            return Ok(Attempt::HeldByAnother);
        }
        let absent = || Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            spec: None,
        };
        self.write(found.unwrap_or_else(absent)).await
    }

    async fn write(&mut self, mut lease: Lease) -> Result<Attempt, Error> {
        let (is_renewal, is_new) = (self.is_holder_of(&lease), lease.metadata.resource_version.is_none());
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(jiff::Timestamp::now()));
        if !is_renewal {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(if is_new { 0 } else { spec.lease_transitions.unwrap_or_default().saturating_add(1) });
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(self.lease_seconds));
        let options = PostParams::default();
        let written = match is_new {
            true => self.api.create(&options, &lease).await?,
            false => self.api.replace(&self.name, &options, &lease).await?,
        };
        self.observe(written);
        Ok(Attempt::Held)
    }

    /// Empties the holder, as client-go does.
    pub(super) async fn release(&self) -> Result<(), Error> {
        // Read the Lease again, because a renewal that was cancelled may still have changed it.
        let mut lease = self.api.get(&self.name).await?;
        if self.is_holder_of(&lease) {
            let spec = lease.spec.get_or_insert_default();
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    fn observe(&mut self, lease: Lease) {
        let unchanged_since =
            self.observed.take().filter(|(known, _)| known.spec == lease.spec).map(|(_, since)| since);
        self.observed = Some((lease, unchanged_since.unwrap_or_else(Instant::now)));
    }

    fn is_holder_of(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }

    fn is_validly_held_by_another(&self) -> bool {
        let Some((Lease { spec: Some(spec), .. }, since)) = &self.observed else { return false };
        let LeaseSpec { holder_identity, lease_duration_seconds, .. } = spec;
        let seconds = lease_duration_seconds.unwrap_or(self.lease_seconds).try_into().unwrap_or_default();
        holder_identity.as_ref().is_some_and(|holder| !holder.is_empty() && *holder != self.identity)
            && since.elapsed() < Duration::from_secs(seconds)
    }
}

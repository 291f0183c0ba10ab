//! An entry's background work: finding its resource, running reflectors, and narrowing or widening its scope.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use kubecache_lister::{Backoff, Discovery, Lister};
use kubecache_store::{Activity, Partition, StoreWriter};

use super::{
    Watched,
    layout::{Narrowed, fail, state_if_refused},
};
use crate::{Cause, CauseKind, Health, Resource, State, context::Task, entry::Target};

/// How long narrowing waits for the cluster's namespaces. Those that come later join later.
const NAMESPACES_PATIENCE: Duration = Duration::from_secs(5);

impl Watched {
    /// Starts the entry, and looks its resource up whenever that is needed.
    pub(super) async fn steward(self: Arc<Self>) {
        if !self.spec.start_delay.is_zero() {
            tokio::time::sleep(self.spec.start_delay).await;
        }
        self.rearrange(|layout| layout.is_running = true);
        if matches!(self.spec.content.target, Target::Known(_)) {
            return;
        }
        let mut states = self.announcer.states.subscribe();
        loop {
            self.discover().await;
            // A CRD that comes back may have another version or scope.
            while self.state() != State::NotServed {
                let _ = states.changed().await;
            }
        }
    }

    /// Ends once the resource is known and served.
    async fn discover(&self) {
        let mut backoff = self.backoff();
        loop {
            let cause = match self.find_resource().await {
                Ok(resource) if !self.is_resolved() || resource != self.resource() => {
                    if self.is_resolved() {
                        // What is left of the old version must not pass for the new one.
                        let gone = Cause::new(CauseKind::NotServed, "it has moved to another version");
                        self.report(State::NotServed, &gone);
                    }
                    return self.rearrange(|layout| layout.resolve(&self.spec, &self.context, resource));
                }
                Ok(_) => Cause::new(CauseKind::NotServed, "it is not served yet"),
                Err(cause) => cause,
            };
            if !self.is_resolved() {
                let settled = || Some(self.state()).filter(|state| state.is_settled());
                self.report(state_if_refused(&cause).or_else(settled).unwrap_or(State::Loading), &cause);
            }
            self.pause(backoff.after(&cause)).await;
            if self.is_resolved() && self.state() != State::NotServed {
                return;
            }
        }
    }

    pub(super) async fn find_resource(&self) -> Result<Resource, Cause> {
        let (source, timeout) = (&*self.context.source, self.context.settings.list.stall_timeout);
        match &self.spec.content.target {
            Target::Known(resource) => Ok(resource.clone()),
            Target::Named(name) => Discovery::run(source, timeout).await?.resolve(name).cloned(),
            Target::Versions(api_versions, plural) => {
                Discovery::find(source, api_versions, plural, timeout).await
            }
        }
    }

    fn report(&self, state: State, cause: &Cause) {
        for partition in self.partitions_now() {
            fail(&partition, state, cause.clone());
        }
    }

    pub(super) fn spawn_reflector(self: Arc<Self>, lister: Lister, partition: Arc<Partition>) -> Task {
        self.context.clone().tasks.spawn(async move {
            // What it inherited may be older than an index.
            partition.fill_indexes();
            let mut backoff = self.backoff();
            loop {
                let reflector = lister.reflector(partition.namespace(), partition.clone());
                let may_narrow = || partition.namespace().is_none() && self.layout.read().may_narrow();
                match AssertUnwindSafe(reflector.run_until_forbidden(may_narrow)).catch_unwind().await {
                    Ok(cause) if self.narrow(&lister, &partition, cause.clone()).await => return,
                    Ok(_) => {}
                    // A source is the user's code too, and a dead task must not leave its partition ready.
                    Err(_) => {
                        let cause =
                            Cause::new(CauseKind::Interrupted, "the source or the reflector panicked");
                        partition.note(Activity::Failure(cause.clone()));
                        if !partition.status().health.state().is_failed() {
                            partition.set_health(Health::new(State::Loading, Some(cause.clone())));
                        }
                        self.pause(backoff.after(&cause)).await;
                    }
                }
            }
        })
    }

    /// Replaces the cluster-wide partition with one for each candidate, unless the scope has changed meanwhile.
    async fn narrow(self: &Arc<Self>, lister: &Lister, refused: &Arc<Partition>, cause: Cause) -> bool {
        let found = tokio::time::timeout(NAMESPACES_PATIENCE, self.context.namespaces.get()).await;
        self.rearrange(|layout| {
            let is_current =
                layout.parts.get(&None).is_some_and(|part| Arc::ptr_eq(&part.partition, refused));
            if !is_current || !layout.may_narrow() {
                return !is_current;
            }
            tracing::info!(key = self.spec.key, "forbidden cluster-wide; trying namespace by namespace");
            let refusal = Arc::new(layout.refusal(cause.clone()).with_listener(self.announcer.clone()));
            let prober = self.clone().probe_until_allowed(lister.clone(), refusal.clone(), cause);
            layout.narrowed = Some(Narrowed {
                refusal,
                cluster_namespaces: found.unwrap_or_default(),
                _prober: self.context.tasks.spawn(prober),
            });
            true
        })
    }

    /// Widens the scope again once it may, and follows the cluster's namespaces until then.
    async fn probe_until_allowed(self: Arc<Self>, lister: Lister, refusal: Arc<Partition>, denial: Cause) {
        let is_ours = |narrowed: &mut Narrowed| Arc::ptr_eq(&narrowed.refusal, &refusal);
        let widen = async {
            let mut backoff = self.backoff();
            loop {
                self.pause(backoff.after(&denial)).await;
                match lister.probe(None).await {
                    Ok(_) => break,
                    Err(cause) => refusal.note(Activity::Failure(cause)),
                }
            }
            tracing::info!(key = self.spec.key, "now allowed cluster-wide");
            drop(self.rearrange(|layout| layout.narrowed.take_if(is_ours)));
        };
        let follow = async {
            let mut backoff = self.backoff();
            loop {
                self.pause(backoff.after(&denial)).await;
                let found = self.context.namespaces.get().await;
                if self.layout.read().narrowed.as_ref().is_some_and(|known| known.cluster_namespaces != found)
                {
                    self.rearrange(|layout| {
                        layout
                            .narrowed
                            .iter_mut()
                            .for_each(|known| known.cluster_namespaces.clone_from(&found));
                    });
                }
            }
        };
        tokio::select! {
            biased;
            () = widen => {}
            () = follow => {}
        }
    }

    fn backoff(&self) -> Backoff {
        let identity = (self.context.settings.list.seed, &self.spec.key);
        Backoff::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
    }

    async fn pause(&self, pause: Duration) {
        let _ = tokio::time::timeout(pause, self.retry.notified()).await;
    }
}

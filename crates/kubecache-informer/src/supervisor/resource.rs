//! Finds the resource of an entry that was given by name.

use std::{pin::pin, sync::Arc};

use kubecache_diagnostics::{Cause, CauseKind, Resource, State};
use kubecache_lister::internal::{SILENCE, announce_server_is_back, server_is_back};
use kubecache_store::{Activity, StoreWriter};

use super::{record_failure, state_if_refused};
use crate::{
    informer::{EntryInformer, ResolvedResource},
    spec::ResourceRef,
};

pub(super) async fn follow(informer: &Arc<EntryInformer>) {
    if matches!(informer.spec.selection.resource, ResourceRef::Known(_)) {
        return;
    }
    let mut states = informer.listener.states.subscribe();
    loop {
        // Boxed, so that the many entries that need no discovery do not hold its memory.
        Box::pin(discover(informer)).await;
        // A CRD that comes back may have another version or scope.
        while informer.state() != State::NotServed {
            let _ = states.changed().await;
        }
    }
}

/// Ends once the resource is known and served.
async fn discover(informer: &Arc<EntryInformer>) {
    let mut backoff = informer.backoff();
    let mut is_in_outage = false;
    loop {
        let recovery = server_is_back(&informer.context.limiter);
        let found = find_noting_silence(informer).await;
        if is_in_outage && found.is_ok() {
            announce_server_is_back(&informer.context.limiter);
        }
        let cause = match found {
            Ok(resource) if !informer.is_resolved() || resource != informer.resource() => {
                return informer.run_over_objects(|informer| switch_to(informer, resource)).await;
            }
            Ok(_) => Cause::new(CauseKind::NotServed, "it is not served yet"),
            Err(cause) => cause,
        };
        if !informer.is_resolved() {
            let settled = || Some(informer.state()).filter(|state| state.is_settled());
            fail_all(informer, state_if_refused(&cause).or_else(settled).unwrap_or(State::Loading), &cause);
        }
        is_in_outage = state_if_refused(&cause).is_none();
        tokio::select! {
            biased;
            () = informer.pause(backoff.after(&cause)) => {}
            () = recovery, if is_in_outage => {}
        }
        if informer.is_resolved() && informer.state() != State::NotServed {
            return;
        }
    }
}

/// Discovery that hangs must not hold back later tiers for longer than a list that hangs would.
async fn find_noting_silence(informer: &EntryInformer) -> Result<Resource, Cause> {
    let mut finding = pin!(informer.spec.selection.resource.find(&informer.context));
    if let Ok(found) = tokio::time::timeout(SILENCE, &mut finding).await {
        return found;
    }
    informer.writers().iter().for_each(|partition| partition.note(Activity::Silence));
    finding.await
}

/// Replaces every partition with one of this resource.
fn switch_to(informer: &EntryInformer, resource: Resource) {
    if informer.is_resolved() {
        // What is left of the old version must not pass for the new one.
        fail_all(
            informer,
            State::NotServed,
            &Cause::new(CauseKind::NotServed, "it has moved to another version"),
        );
    }
    informer.rearrange(|arrangement| {
        arrangement.collection = informer.spec.collection(&informer.context, resource);
        arrangement.fallback = None;
        let mut resolved = informer.resolved.write();
        // The old claim to the metrics goes first, as it may be for the same resource.
        *resolved = None;
        *resolved =
            Some(ResolvedResource::new(&informer.spec, &informer.context, arrangement.collection.clone()));
    });
    informer.check_paths();
}

fn fail_all(informer: &EntryInformer, state: State, cause: &Cause) {
    for partition in informer.writers() {
        record_failure(&partition, state, cause.clone());
    }
}

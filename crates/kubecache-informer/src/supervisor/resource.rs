//! Finds the resource of an entry that was given by name.

use std::sync::Arc;

use kubecache_diagnostics::{Cause, CauseKind, Resource, State};
use kubecache_lister::internal::server_is_back;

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
    loop {
        let cause = match informer.spec.selection.resource.find(&informer.context).await {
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
        tokio::select! {
            biased;
            () = informer.pause(backoff.after(&cause)) => {}
            () = server_is_back(&informer.context.limiter), if state_if_refused(&cause).is_none() => {}
        }
        if informer.is_resolved() && informer.state() != State::NotServed {
            return;
        }
    }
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

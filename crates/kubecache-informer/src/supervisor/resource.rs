//! Keeps an entry on the right resource as kinds are installed, removed and given new versions.

use std::{future::pending, pin::pin, sync::Arc};

use kubecache_diagnostics::{Cause, CauseKind, Resource, State};
use kubecache_lister::internal::{SILENCE, announce_server_is_back, server_is_back};
use kubecache_store::{Activity, StoreWriter};

use super::{record_failure, state_if_refused};
use crate::{
    context::Answer,
    informer::{Age, EntryInformer, Found, ResolvedResource},
    spec::ResourceRef,
};

/// The inner futures are boxed, so that the many entries that need no discovery do not hold their memory.
pub(super) async fn follow(informer: &Arc<EntryInformer>) {
    if informer.is_resolved() && matches!(informer.spec.selection.resource, ResourceRef::Versions(..)) {
        Box::pin(confirm_saved_version(informer)).await;
    }
    loop {
        if informer.is_resolved() {
            Box::pin(follow_while_served(informer)).await;
        }
        if informer.is_resolved() && informer.needs_no_lookup() {
            Box::pin(retry_when_installed(informer)).await;
        } else {
            // A CRD that comes back may have another version or scope.
            Box::pin(discover(informer)).await;
        }
    }
}

/// Checks an API version that came from a state file. A version that the entry prefers may have been
/// installed since.
async fn confirm_saved_version(informer: &Arc<EntryInformer>) {
    let mut backoff = informer.backoff();
    loop {
        match informer.look_up(Age::Recent).await.resource {
            Ok(resource) if resource != informer.resource() => {
                return informer.run_over_objects(|informer| switch_to(informer, resource)).await;
            }
            Err(cause) if state_if_refused(&cause).is_none() => informer.pause(backoff.after(&cause)).await,
            _ => return,
        }
    }
}

async fn until_state(informer: &EntryInformer, is_reached: impl Fn(State) -> bool) {
    // `changed` cannot fail, because the informer holds the sender.
    let mut states = informer.listener.states.subscribe();
    while !is_reached(informer.state()) {
        let _ = states.changed().await;
    }
}

async fn follow_while_served(informer: &Arc<EntryInformer>) {
    let until_not_served = || until_state(informer, |state| state == State::NotServed);
    if !informer.follows_versions() {
        return until_not_served().await;
    }
    let discovery = &informer.context.discovery;
    let (_current, mut run) = (discovery.keep_current(), 0);
    loop {
        let answer = tokio::select! {
            biased;
            () = until_not_served() => return,
            answer = next_answer(informer, run) => answer,
        };
        run = answer.run;
        let preferred = answer.result.ok().and_then(|known| informer.preferred_in(&known));
        if let Some(resource) = preferred.filter(|resource| *resource != informer.resource()) {
            informer.run_over_objects(|informer| switch_to(informer, resource)).await;
        }
    }
}

/// Waits for a discovery run after `run`. After shutdown it never returns, since the caller is about to be
/// cancelled.
async fn next_answer(informer: &EntryInformer, run: u64) -> Answer {
    let answer = informer.context.discovery.after(run).await;
    if informer.context.discovery.is_stopped() { pending().await } else { answer }
}

/// Wakes the reflectors when discovery lists the resource, since their own retries are up to a minute apart.
/// Returns once the resource is served.
async fn retry_when_installed(informer: &EntryInformer) {
    let (_current, mut run) =
        (informer.context.discovery.keep_current(), informer.context.discovery.latest_run());
    loop {
        let answer = tokio::select! {
            biased;
            () = until_state(informer, |state| state != State::NotServed) => return,
            answer = next_answer(informer, run) => answer,
        };
        run = answer.run;
        let wanted = informer.resource();
        let is_wanted = |resource: &Resource| {
            (resource.api_version(), resource.plural()) == (wanted.api_version(), wanted.plural())
        };
        if answer.result.is_ok_and(|known| known.resources().iter().any(|served| is_wanted(&served.resource)))
        {
            informer.retry_now();
        }
    }
}

/// Repeats the lookup until the resource is known and served.
async fn discover(informer: &Arc<EntryInformer>) {
    let (mut backoff, mut is_in_outage) = (informer.backoff(), false);
    let mut age = if informer.is_resolved() { Age::Fresh } else { Age::Recent };
    let mut current = informer.follows_versions().then(|| informer.context.discovery.keep_current());
    loop {
        let recovery = server_is_back(&informer.context.limiter);
        let Found { resource, run } = look_up_noting_silence(informer, age).await;
        // This placeholder entry is removed once discovery has succeeded, so it must not report a failure.
        if informer.spec.selection.resource == ResourceRef::Undiscovered
            && informer.context.discovery.known().is_some()
        {
            return pending().await;
        }
        if is_in_outage && resource.is_ok() {
            announce_server_is_back(&informer.context.limiter);
        }
        let cause = match resource {
            Ok(resource) if !informer.is_resolved() || resource != informer.resource() => {
                return informer.run_over_objects(|informer| switch_to(informer, resource)).await;
            }
            Ok(_) => {
                informer.retry_now();
                Cause::new(CauseKind::NotServed, "it is not served yet")
            }
            Err(cause) => cause,
        };
        if !informer.is_resolved() {
            let settled = || Some(informer.state()).filter(|state| state.is_settled());
            fail_all(informer, state_if_refused(&cause).or_else(settled).unwrap_or(State::Loading), &cause);
        }
        is_in_outage = state_if_refused(&cause).is_none();
        if !is_in_outage {
            current.get_or_insert_with(|| informer.context.discovery.keep_current());
        }
        // An answer that any entry asked for restarts this pause, so all entries together ask no more often
        // than one would.
        age = tokio::select! {
            biased;
            () = until_state(informer, |state| state != State::NotServed), if informer.is_resolved() => return,
            _ = next_answer(informer, run) => Age::Latest,
            () = informer.pause(backoff.after(&cause)) => Age::Fresh,
            () = recovery, if is_in_outage => Age::Fresh,
        };
    }
}

/// Looks up the resource, and reports silence if that is slow. A hanging discovery must not hold back later
/// tiers for longer than a hanging list would.
async fn look_up_noting_silence(informer: &EntryInformer, age: Age) -> Found {
    let mut finding = pin!(informer.look_up(age));
    if let Ok(found) = tokio::time::timeout(SILENCE, &mut finding).await {
        return found;
    }
    informer.writers().iter().for_each(|partition| partition.note(Activity::Silence));
    finding.await
}

/// Replaces every partition with one for `resource`. Subscribers get an `unwatched` delete for each old
/// object.
pub(crate) fn switch_to(informer: &EntryInformer, resource: Resource) {
    informer.rearrange(|arrangement| {
        arrangement.collection = informer.spec.collection(&informer.context, resource);
        (arrangement.fallback, arrangement.matching_namespaces) = (None, None);
        let mut resolved = informer.resolved.write();
        // Drop the old claim to the metrics first, because the new one may be for the same resource.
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

//! For an entry with the widest scope, falls back to single namespaces when the cluster-wide list is
//! forbidden, and returns to it once it is allowed.

use std::{pin::pin, sync::Arc, time::Duration};

use kubecache_diagnostics::{Cause, State, internal::is_unconfirmed};
use kubecache_store::{
    Activity, Partition, StoreWriter,
    internal::{is_to_be_filled, partition_id},
};
use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};

use super::{
    record_failure,
    reflectors::{Reflectors, Refused},
    switch_to,
};
use crate::{
    informer::EntryInformer,
    plan::{NamespaceFallback, NamespaceSearch},
};

/// How long an entry that holds objects waits for the list of namespaces, so that the new partitions can
/// inherit those objects.
const NAMESPACES_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn follow(
    informer: &Arc<EntryInformer>,
    reflectors: &Reflectors,
    mut refusals: UnboundedReceiver<Refused>,
) {
    let saved_refusal = informer.latest.borrow().fallback.as_ref().map(|fallback| fallback.refusal.clone());
    if let Some(cause) = saved_refusal {
        Box::pin(follow_saved_fallback(informer, &cause)).await;
    }
    while let Some(refused) = refusals.recv().await {
        // Boxed, so that the many entries that are never refused do not hold this memory.
        Box::pin(fall_back_until_allowed(informer, reflectors, refused)).await;
    }
}

/// Follows a fallback that came from a state file. A caller that needs a real list needs the real namespaces
/// too, so the fallback is then dropped, and they are found as after a cold start.
async fn follow_saved_fallback(informer: &Arc<EntryInformer>, cause: &Cause) {
    tokio::select! {
        biased;
        () = informer.until_list_is_needed() => informer.rearrange_without_blocking(|arrangement| arrangement.fallback = None).await,
        () = widen_when_allowed(informer, cause, async {}) => {}
    }
}

async fn fall_back_until_allowed(informer: &Arc<EntryInformer>, reflectors: &Reflectors, refused: Refused) {
    let Refused { partition, cause } = refused;
    if informer
        .writers()
        .iter()
        .any(|writer| partition_id(writer) == partition && is_unconfirmed(&writer.status()))
    {
        // The objects came from a state file and were never confirmed. No namespace may inherit them, so
        // start over.
        return informer.run_over_objects(|informer| switch_to(informer, informer.resource())).await;
    }
    let mut search = pin!(search_namespaces(informer));
    let patience = if informer.store().view().objects() > 0 { NAMESPACES_PATIENCE } else { Duration::ZERO };
    let found = tokio::time::timeout(patience, &mut search).await.unwrap_or(NamespaceSearch::Running);
    let is_searching = found == NamespaceSearch::Running;
    let fallback = NamespaceFallback { refusal: cause.clone(), search: found };
    let this = informer.clone();
    informer
        .rearrange_without_blocking(move |arrangement| {
            // The scope or the resource may have changed meanwhile.
            let is_current = this.writers().iter().any(|writer| partition_id(writer) == partition);
            if is_current && arrangement.may_fall_back() {
                tracing::info!(key = this.spec.key, "forbidden cluster-wide; trying namespace by namespace");
                arrangement.fallback = Some(fallback);
            }
        })
        .await;
    reflectors.restart(partition);

    let finish_search = async {
        if is_searching {
            note_search(informer, search.await).await;
        }
    };
    widen_when_allowed(informer, &cause, finish_search).await;
}

/// Probes the cluster-wide list, and ends the fallback once that is allowed. Meanwhile it tracks the
/// cluster's namespaces, starting when `finish_search` completes.
async fn widen_when_allowed(
    informer: &Arc<EntryInformer>,
    cause: &Cause,
    finish_search: impl Future<Output = ()>,
) {
    let mut arrangements = informer.latest.subscribe();
    let has_ended =
        async { arrangements.wait_for(|arrangement| arrangement.fallback.is_none()).await.is_ok() };
    let follow_namespaces = async {
        finish_search.await;
        follow_cluster_namespaces(informer, cause).await;
    };
    tokio::select! {
        biased;
        _ = has_ended => return,
        () = probe_until_allowed(informer, cause) => {}
        () = follow_namespaces => {}
    }
    tracing::info!(key = informer.spec.key, "now allowed cluster-wide");
    informer.rearrange_without_blocking(|arrangement| arrangement.fallback = None).await;
}

async fn probe_until_allowed(informer: &EntryInformer, refusal: &Cause) {
    let Some(lister) = informer.lister() else { return };
    let mut backoff = informer.backoff();
    loop {
        informer.pause(backoff.after(refusal)).await;
        let Err(cause) = lister.probe(None).await else { return };
        if let Some(refused) = refusal_partition(informer) {
            refused.note(Activity::Failure(cause));
        }
    }
}

/// The placeholder partition that holds the refusal for all namespaces without a partition of their own.
fn refusal_partition(informer: &EntryInformer) -> Option<Partition> {
    informer
        .writers()
        .into_iter()
        .find(|partition| partition.namespace().is_none() && !is_to_be_filled(partition))
}

/// Lists the cluster's namespaces. It gives up after `forbidden_grace`, so that the named namespaces are not
/// held up for ever.
async fn search_namespaces(informer: &EntryInformer) -> NamespaceSearch {
    let (began, mut backoff) = (Instant::now(), informer.backoff());
    loop {
        let cause = match informer.context.namespaces.get().await {
            Ok(names) => return NamespaceSearch::Found(names),
            Err(cause) => cause,
        };
        let grace_left = informer.context.list_options.forbidden_grace.saturating_sub(began.elapsed());
        if grace_left.is_zero() {
            tracing::warn!(key = informer.spec.key, %cause, "going on without the cluster's namespaces");
            return NamespaceSearch::Failed(cause);
        }
        if let Some(refused) = refusal_partition(informer) {
            record_failure(&refused, State::Loading, cause.clone());
        }
        informer.pause(backoff.after(&cause).min(grace_left)).await;
    }
}

/// Lists the cluster's namespaces periodically, and updates the candidates. Never returns.
async fn follow_cluster_namespaces(informer: &Arc<EntryInformer>, refusal: &Cause) {
    let mut backoff = informer.backoff();
    loop {
        informer.pause(backoff.after(refusal)).await;
        if let Ok(names) = informer.context.namespaces.get().await {
            note_search(informer, NamespaceSearch::Found(names)).await;
        }
    }
}

async fn note_search(informer: &Arc<EntryInformer>, search: NamespaceSearch) {
    if informer.latest.borrow().fallback.as_ref().is_none_or(|known| known.search == search) {
        return;
    }
    informer
        .rearrange_without_blocking(|arrangement| {
            if let Some(fallback) = &mut arrangement.fallback {
                fallback.search = search;
            }
        })
        .await;
}

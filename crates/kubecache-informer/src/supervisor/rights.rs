//! Learns where an entry with the widest scope may look.

use std::{sync::Arc, time::Duration};

use kubecache_diagnostics::Cause;
use kubecache_store::{Activity, StoreWriter, internal::partition_id};
use tokio::sync::mpsc::UnboundedReceiver;

use super::reflectors::{Reflectors, Refused};
use crate::{informer::EntryInformer, plan::NamespaceFallback};

/// How long falling back waits for the cluster's namespaces. Those that come later join later.
const NAMESPACES_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn follow(
    informer: &Arc<EntryInformer>,
    reflectors: &Reflectors,
    mut refusals: UnboundedReceiver<Refused>,
) {
    while let Some(refused) = refusals.recv().await {
        // Boxed, so that the many entries that are never refused do not hold this memory.
        Box::pin(fall_back_until_allowed(informer, reflectors, refused)).await;
    }
}

async fn fall_back_until_allowed(informer: &Arc<EntryInformer>, reflectors: &Reflectors, refused: Refused) {
    let Refused { partition, cause } = refused;
    let found = tokio::time::timeout(NAMESPACES_PATIENCE, informer.context.namespaces.get()).await;
    let fallback =
        NamespaceFallback { refusal: cause.clone(), cluster_namespaces: found.unwrap_or_default() };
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

    let mut arrangements = informer.latest.subscribe();
    let has_ended =
        async { arrangements.wait_for(|arrangement| arrangement.fallback.is_none()).await.is_ok() };
    tokio::select! {
        biased;
        _ = has_ended => return,
        () = probe_until_allowed(informer, &cause) => {}
        () = follow_cluster_namespaces(informer, &cause) => {}
    }
    tracing::info!(key = informer.spec.key, "now allowed cluster-wide");
    informer.rearrange_without_blocking(|arrangement| arrangement.fallback = None).await;
}

async fn probe_until_allowed(informer: &EntryInformer, refusal: &Cause) {
    let Some(lister) = informer.resolved.read().as_ref().map(|resolved| resolved.lister.clone()) else {
        return;
    };
    let refused = informer.writers().into_iter().find(|partition| partition.namespace().is_none());
    let mut backoff = informer.backoff();
    loop {
        informer.pause(backoff.after(refusal)).await;
        let Err(cause) = lister.probe(None).await else { return };
        if let Some(refused) = &refused {
            refused.note(Activity::Failure(cause));
        }
    }
}

/// Never ends.
async fn follow_cluster_namespaces(informer: &Arc<EntryInformer>, refusal: &Cause) {
    let mut backoff = informer.backoff();
    loop {
        informer.pause(backoff.after(refusal)).await;
        let found = informer.context.namespaces.get().await;
        if informer.latest.borrow().fallback.as_ref().is_none_or(|known| known.cluster_namespaces == found) {
            continue;
        }
        informer
            .rearrange_without_blocking(|arrangement| {
                if let Some(fallback) = &mut arrangement.fallback {
                    fallback.cluster_namespaces = found;
                }
            })
            .await;
    }
}

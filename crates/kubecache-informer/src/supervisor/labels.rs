//! For an entry whose scope is a namespace selector, keeps its partitions in line with the matching
//! namespaces.

use std::{collections::BTreeSet, sync::Arc};

use kubecache_diagnostics::{Health, State};
use kubecache_store::{
    Activity, Selector, StoreWriter,
    internal::{NO_NAMESPACE, is_to_be_filled},
};

use crate::{
    context::{MatchingNamespaces, namespaces_unknown},
    informer::EntryInformer,
};

pub(super) async fn follow(informer: &Arc<EntryInformer>) {
    let mut arrangements = informer.latest.subscribe();
    loop {
        arrangements.mark_unchanged();
        match selector_of(informer) {
            // Boxed, so that the many entries with other scopes do not hold this memory.
            Some(selector) => Box::pin(follow_selector(informer, selector)).await,
            // The wait cannot fail, because the informer holds the sender.
            None => drop(arrangements.changed().await),
        }
    }
}

/// `None` until the kind is resolved, because it may turn out to be cluster-scoped.
fn selector_of(informer: &EntryInformer) -> Option<Selector> {
    let selector = informer.latest.borrow().namespace_selector().cloned();
    selector.filter(|_| informer.is_resolved())
}

/// Returns when the entry no longer uses this selector.
async fn follow_selector(informer: &Arc<EntryInformer>, selector: Selector) {
    let namespaces = informer.context.labelled.watch(&selector, &informer.context);
    let (mut changes, mut arrangements) = (namespaces.changes(), informer.latest.subscribe());
    let mut errors_told = 0;
    while selector_of(informer).as_ref() == Some(&selector) {
        let latest = informer.latest.borrow().clone();
        let (is_awaited, is_saved) = (latest.partitions.awaits_namespaces, latest.has_saved_namespaces);
        match namespaces.names() {
            Some(names) if is_saved || latest.matching_namespaces.as_ref() != Some(&names) => {
                set_namespaces(informer, &selector, Some(names)).await;
            }
            None if is_saved && namespaces.status().health.state().is_failed() => {
                set_namespaces(informer, &selector, None).await;
            }
            None if is_awaited => tell_why_unknown(informer, &namespaces, &mut errors_told),
            // If namespaces can no longer be listed, the entry keeps those that it has, and its status shows
            // a warning.
            _ => update_health_of_empty_scope(informer, &namespaces),
        }
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            _ = arrangements.changed() => {}
            () = informer.retry.notified() => namespaces.retry_now(),
        }
    }
}

async fn set_namespaces(informer: &Arc<EntryInformer>, selector: &Selector, names: Option<BTreeSet<String>>) {
    let selector = selector.clone();
    informer
        .rearrange_without_blocking(move |arrangement| {
            // The scope may have changed meanwhile.
            if arrangement.namespace_selector() == Some(&selector) {
                arrangement.matching_namespaces = names;
                if std::mem::take(&mut arrangement.has_saved_namespaces) {
                    // This is the first real choice, so the entry waits for all its namespaces, as after a cold start.
                    arrangement.partitions.watched.clear();
                }
            }
        })
        .await;
}

fn tell_why_unknown(informer: &EntryInformer, namespaces: &MatchingNamespaces, errors_told: &mut u64) {
    let status = namespaces.status();
    let Some(cause) = status.health.cause().map(namespaces_unknown) else { return };
    let state = if status.health.state() == State::Forbidden { State::Forbidden } else { State::Loading };
    let is_news = std::mem::replace(errors_told, status.errors) != status.errors;
    // Write only to the placeholder partition. The scope may just have changed, and real partitions belong to
    // their reflectors.
    for awaited in informer
        .writers()
        .iter()
        .filter(|partition| partition.namespace().is_none() && !is_to_be_filled(partition))
    {
        if is_news {
            awaited.note(Activity::Failure(cause.clone()));
        }
        awaited.set_health(Health::new(state, Some(cause.clone())));
    }
}

/// If no namespace matches, the entry is ready and empty. Mark it stale while the watch of namespaces is not
/// ready, since one may match by now.
fn update_health_of_empty_scope(informer: &EntryInformer, namespaces: &MatchingNamespaces) {
    let health = namespaces.status().health;
    let state = if health.state() == State::Ready { State::Ready } else { State::Stale };
    for nowhere in informer.writers().iter().filter(|partition| partition.namespace() == Some(NO_NAMESPACE)) {
        nowhere.set_health(Health::new(state, health.cause().map(namespaces_unknown)));
    }
}

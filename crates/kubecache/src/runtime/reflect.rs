//! Mirrors one of our stores into kube-runtime's store, and yields the objects to reconcile.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use kube_runtime::{
    reflector::{self, ObjectRef, store::Writer},
    watcher::{self, Event},
};
use kubecache_fanout::{Subscribe, Subscription, internal::for_each_waiting};

use super::{
    failure, reference,
    updates::{Follower, Update, objects_of},
    yielding,
};
use crate::{Kind, Notice, Object, Store};

/// Returns the two things that kube-runtime's `applier` needs: a reflector store of `K`, and a stream that
/// fills that store and yields the objects to reconcile.
///
/// `triggers` is a subscription to `store`. Its filters only decide which changes trigger a reconcile. The
/// reflector store receives every change, and is up to date before each trigger. Every object is triggered
/// after each `InitDone`.
///
/// An object that is no longer watched, or cannot be decoded as `K`, is removed from the reflector store, so
/// that it is not reconciled from an old version. A decoding failure is only logged, because an error in the
/// stream would pause all other triggers.
pub fn reflect<K: Kind + Clone>(
    store: &Store<K>,
    triggers: Subscribe<K>,
) -> (reflector::Store<K>, impl Stream<Item = watcher::Result<ObjectRef<K>>> + Send + use<K>) {
    let (reader, writer) = reflector::store();
    let copy = KubeStore { reader: reader.clone(), writer };
    let state = (Follower::new(store), triggers.skip_initial().start(), copy);
    let rounds = stream::unfold(state, |(mut follower, mut triggers, mut copy)| async {
        // Take the triggers before the changes. The changes then include those behind the triggers, so kube's
        // store is up to date when a trigger is yielded.
        let triggered = take_triggers(&mut follower, &mut triggers).await?;
        let mut requests = Vec::new();
        for update in follower.take_round().await {
            copy.follow(update, &mut requests).await;
        }
        requests.extend(triggered.into_iter().filter(|request| copy.reader.get(request).is_some()).map(Ok));
        Some((stream::iter(requests), (follower, triggers, copy)))
    });
    (reader, yielding(rounds.flatten()))
}

/// Waits for a trigger or a change, and returns all waiting triggers. `None` once the store has stopped.
async fn take_triggers<K: Kind>(
    follower: &mut Follower<K>,
    triggers: &mut Subscription<K>,
) -> Option<Vec<ObjectRef<K>>> {
    let mut triggered = Vec::new();
    let mut note = |notice: Notice<K>| {
        triggered.extend(
            notice
                .into_change()
                .filter(|change| change.reason().is_none())
                .map(|it| reference_to(it.object())),
        );
    };
    tokio::select! {
        biased;
        Some(notice) = triggers.next() => note(notice),
        news = follower.until_notice() => news?,
    }
    for_each_waiting(triggers, note).await;
    Some(triggered)
}

fn reference_to<K: Kind>(object: &Object<K>) -> ObjectRef<K> {
    reference(object.name(), object.namespace())
}

struct KubeStore<K: Kind + Clone> {
    reader: reflector::Store<K>,
    writer: Writer<K>,
}

impl<K: Kind + Clone> KubeStore<K> {
    async fn follow(&mut self, update: Update<K>, requests: &mut Vec<watcher::Result<ObjectRef<K>>>) {
        match update {
            Update::Change(change) if change.reason().is_some() => self.remove(change.object()),
            Update::Unwatched(object) => self.remove(&object),
            Update::Change(change) => match decoded(change.object()) {
                Some(object) => {
                    requests.extend(change.is_initial().then(|| Ok(ObjectRef::from_obj(&object))));
                    self.writer.apply_watcher_event(&Event::Apply(object));
                }
                None => self.remove(change.object()),
            },
            Update::Lost { code, message } => requests.push(Err(failure(code, "Unwatched", &message))),
            Update::Reset(view) => {
                self.writer.apply_watcher_event(&Event::Init);
                for object in objects_of(view).filter_map(|object| decoded(&object)) {
                    requests.push(Ok(ObjectRef::from_obj(&object)));
                    self.writer.apply_watcher_event(&Event::InitApply(object));
                    tokio::task::consume_budget().await;
                }
                self.writer.apply_watcher_event(&Event::InitDone);
            }
        }
        tokio::task::consume_budget().await;
    }

    /// kube's store needs a decoded object to remove one. Ours may not decode as `K`, so this passes kube's
    /// own copy.
    fn remove(&mut self, object: &Object<K>) {
        if let Some(held) = self.reader.get(&reference_to(object)) {
            self.writer.apply_watcher_event(&Event::Delete(Arc::unwrap_or_clone(held)));
        }
    }
}

fn decoded<K: Kind>(object: &Object<K>) -> Option<K> {
    object
        .view()
        .inspect_err(|error| tracing::warn!(%error, "an object that does not fit its type is not reconciled"))
        .ok()
}

//! Runs kube-runtime's `reflector`, `applier` and `Controller` on the cache's watches.
//!
//! kube-runtime reconciles only from a store of its own, so **the reconciled kind is held a second time**,
//! decoded. Owned and related kinds are not. Nor does it know when a store is stale, or remember a write. The feature
//! `controller` has a runner without these limits.
//!
//! When objects stop being watched, because rights were revoked or a scope changed, these streams give an
//! error and never a `Delete`: clean-up code must not run for objects that still exist.

mod reflect;
mod updates;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    task::Poll,
};

use futures::{Stream, StreamExt, future::ready, stream, task::AtomicWaker};
use kube_client::core::Status;
use kube_runtime::{
    reflector::ObjectRef,
    watcher::{self, Event},
};
use kubecache_fanout::Subscribe;
use parking_lot::Mutex;
pub use reflect::reflect;
use updates::{Follower, Update, objects_of};

use crate::{Change, DeleteReason, Kind, Object, ObjectKey, Store};

/// A store's changes, as kube-runtime's `watcher` would give them.
///
/// One `Init` to `InitDone` spans all namespaces, and comes only when all can be read. It comes again after
/// objects have stopped being watched, and with no objects if the kind is no longer served. An object that does not fit
/// `K` is an error of its own; when it is deleted, the `Delete` has its last version that did fit.
pub fn events<K: Kind>(store: &Store<K>) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + use<K> {
    let rounds = stream::unfold(Follower::new(store), |mut follower| async {
        follower.until_news().await?;
        Some((stream::iter(follower.take_round().await), follower))
    });
    let mut last_fitting = HashMap::new();
    yielding(rounds.flatten().flat_map(move |update| stream::iter(events_of(update, &mut last_fitting))))
}

/// The objects that change, deleted ones included. This decodes nothing.
pub fn triggers<K: Kind>(changes: Subscribe<K>) -> impl Stream<Item = ObjectRef<K>> + Send + use<K> {
    watched_changes(changes).map(|change| reference(change.object().name(), change.object().namespace()))
}

/// The owners of kind `O`, before and after, of the objects that change. This decodes nothing.
///
/// A child that came and went unread still wakes its owners, since a reconcile may have seen it. For that, the
/// subscription's filters also run as an [observer](Subscribe::observe)'s.
pub fn owner_triggers<O: Kind, K: 'static>(
    changes: Subscribe<K>,
) -> impl Stream<Item = ObjectRef<O>> + Send + use<O, K> {
    let of_deleted = Arc::new((Mutex::new(HashSet::new()), AtomicWaker::new()));
    let for_observer = of_deleted.clone();
    let observer = changes.clone().observe(move |change| {
        if change.reason().is_some_and(|reason| reason != DeleteReason::Unwatched) {
            for_observer.0.lock().extend(owners_of::<O, K>(change));
            for_observer.1.wake();
        }
    });
    // The observer hears nothing of what was deleted before it, which a subscription from an old view does.
    let owners = watched_changes(changes).flat_map(|change| stream::iter(owners_of::<O, K>(&change)));
    let (mut owners, mut unsent) = (Box::pin(owners.fuse()), Vec::new());
    stream::poll_fn(move |context| {
        let _alive = &observer;
        of_deleted.1.register(context.waker());
        let next = owners.poll_next_unpin(context);
        if let Poll::Ready(Some(owner)) = &next {
            of_deleted.0.lock().remove(owner);
            return next;
        }
        unsent.extend(of_deleted.0.lock().drain());
        unsent.pop().map_or(next, |owner| Poll::Ready(Some(owner)))
    })
    .map(|owner| reference(owner.name(), owner.namespace()))
}

fn owners_of<O: Kind, K>(change: &Change<K>) -> HashSet<ObjectKey> {
    let resource = crate::kind::resource_of::<O>();
    let namespace = if resource.is_namespaced() { change.object().namespace() } else { "" };
    let owners = change.previous().into_iter().chain([change.object()]).flat_map(Object::owners);
    let of_the_kind = owners.filter(|owner| crate::kind::is_owner_of_kind(owner, &resource));
    of_the_kind.map(|owner| ObjectKey::new(namespace, owner.name())).collect()
}

/// A `Controller` on [`reflect`]. Add [`owner_triggers`] with its `reconcile_on`.
#[cfg(feature = "kube-runtime-unstable")]
pub fn controller<K: Kind + Clone + std::fmt::Debug>(
    store: &Store<K>,
    triggers: Subscribe<K>,
) -> kube_runtime::Controller<K> {
    use futures::TryStreamExt;

    let (reader, requests) = reflect(store, triggers);
    let reflected = reader.clone();
    let objects = requests.try_filter_map(move |request| {
        ready(Ok(reflected.get(&request).map(std::sync::Arc::unwrap_or_clone)))
    });
    kube_runtime::Controller::for_stream(objects, reader)
}

fn watched_changes<K: 'static>(changes: Subscribe<K>) -> impl Stream<Item = Change<K>> + Send + use<K> {
    let is_watched = |change: &Change<K>| change.reason() != Some(DeleteReason::Unwatched);
    changes.start().filter_map(move |notice| ready(notice.into_change().filter(is_watched)))
}

fn reference<K: Kind>(name: &str, namespace: &str) -> ObjectRef<K> {
    if namespace.is_empty() { ObjectRef::new(name) } else { ObjectRef::new(name).within(namespace) }
}

/// `last_fitting` holds, for each object that has stopped fitting `K`, the version that consumers still have.
fn events_of<K: Kind>(
    update: Update<K>,
    last_fitting: &mut HashMap<ObjectKey, Object<K>>,
) -> Box<dyn Iterator<Item = watcher::Result<Event<K>>> + Send> {
    let decode =
        |object: &Object<K>| object.view::<K>().map_err(|error| failure(422, "Invalid", &error.to_string()));
    let only = |event| Box::new(std::iter::once(event));
    match update {
        Update::Change(change) if change.reason().is_some() => {
            let earlier = last_fitting.remove(&change.object().key());
            let fallback = change.previous().into_iter().chain(&earlier);
            only(
                decode(change.object())
                    .or_else(|error| fallback.flat_map(decode).next().ok_or(error))
                    .map(Event::Delete),
            )
        }
        Update::Change(change) => {
            let decoded = decode(change.object());
            match (&decoded, change.previous()) {
                (Ok(_), _) if !last_fitting.is_empty() => _ = last_fitting.remove(&change.object().key()),
                (Err(_), Some(previous)) => {
                    _ = last_fitting.entry(previous.key()).or_insert_with(|| previous.clone())
                }
                _ => {}
            }
            only(decoded.map(Event::Apply))
        }
        Update::Unwatched(_) => Box::new(std::iter::empty()),
        Update::Lost { code, message } => only(Err(failure(code, "Unwatched", &message))),
        Update::Reset(view) => {
            last_fitting.clear();
            let objects = objects_of(view).map(move |object| decode(&object).map(Event::InitApply));
            Box::new(only(Ok(Event::Init)).chain(objects).chain([Ok(Event::InitDone)]))
        }
    }
}

/// Lets other tasks run now and then. Decoding a whole kind takes seconds, and its stream is always ready.
fn yielding<S: Stream + Send>(stream: S) -> impl Stream<Item = S::Item> + Send + use<S> {
    /// About a millisecond of decoding.
    const ITEMS_PER_TURN: usize = 24;
    let (mut stream, mut in_a_row) = (Box::pin(stream), 0);
    stream::poll_fn(move |context| {
        if in_a_row == ITEMS_PER_TURN {
            in_a_row = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let item = stream.poll_next_unpin(context);
        in_a_row = if item.is_ready() { in_a_row + 1 } else { 0 };
        item
    })
}

fn failure(code: u16, reason: &str, message: &str) -> watcher::Error {
    watcher::Error::WatchError(Status::failure(message, reason).with_code(code).boxed())
}

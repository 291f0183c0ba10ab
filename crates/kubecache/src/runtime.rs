//! Runs kube-runtime's `reflector`, `applier` and `Controller` on the cache's watches.
//!
//! kube-runtime reconciles only from its own store, so **the reconciled kind is held a second time**, in
//! decoded form. Owned and related kinds are not duplicated. kube-runtime also cannot tell when a store is
//! stale, and does not wait for its own writes. The feature `controller` has a runner without these limits.
//!
//! When objects stop being watched, because rights were revoked or a scope changed, these streams give an
//! error and never a `Delete`: clean-up code must not run for objects that still exist.
//!
//! ```
//! # use k8s_openapi::api::core::v1::Pod;
//! # use kubecache::{Cache, Entry};
//! use futures::StreamExt;
//! use kube_runtime::{WatchStreamExt, reflector};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = kubecache_testkit::FakeApi::new();
//! # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
//! #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
//! #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
//! # });
//! # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
//! # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
//! # cache.start();
//! # cache.all_synced().await?;
//! let (reader, writer) = reflector::store();
//! let events = kubecache::runtime::events(&cache.store::<Pod>()?);
//! tokio::spawn(reflector(writer, events).applied_objects().for_each(async |_| {}));
//!
//! reader.wait_until_ready().await?;
//! assert_eq!(reader.len(), 3);
//! # Ok(())
//! # }
//! ```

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

/// Returns a store's changes as the events of kube-runtime's `watcher`.
///
/// One sequence from `Init` to `InitDone` covers all namespaces, and is sent only when all of them can be
/// read. It is sent again after objects have stopped being watched, and is empty if the kind is no longer
/// served.
///
/// An object that cannot be decoded as `K` yields an error. When such an object is deleted, the `Delete`
/// carries its last version that could be decoded.
pub fn events<K: Kind>(store: &Store<K>) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + use<K> {
    let rounds = stream::unfold(Follower::new(store), |mut follower| async {
        follower.until_notice().await?;
        Some((stream::iter(follower.take_round().await), follower))
    });
    let mut last_fitting = HashMap::new();
    yielding(rounds.flatten().flat_map(move |update| stream::iter(events_of(update, &mut last_fitting))))
}

/// Yields a reference to each object that changes or is deleted. This decodes nothing.
pub fn triggers<K: Kind>(changes: Subscribe<K>) -> impl Stream<Item = ObjectRef<K>> + Send + use<K> {
    watched_changes(changes).map(|change| reference(change.object().name(), change.object().namespace()))
}

/// Yields the owners of kind `O` of each object that changes, from both its old and its new version. This
/// decodes nothing.
///
/// A child that was created and deleted before the stream was read still triggers its owners, because a
/// reconcile may have seen it. To achieve that, the subscription's filters also run in an
/// [observer](Subscribe::observe), so they must not block.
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
    // Deletes are taken from the subscription too. One that starts from an old view reports deletes from
    // before the observer existed.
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

/// Creates a kube-runtime `Controller` that is fed by [`reflect`]. Pass [`owner_triggers`] to its
/// `reconcile_on` to follow owned objects.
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

/// `last_fitting` holds, for each object that no longer decodes as `K`, the last version that consumers
/// received.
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

/// Makes the stream yield to other tasks regularly. It is always ready, and decoding a whole kind takes
/// seconds.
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

//! Runs kube-runtime's `reflector`, `applier` and `Controller` on the cache's watches.
//!
//! kube-runtime reconciles only from a store of its own, so **the reconciled kind is held a second time**,
//! decoded. Owned and related kinds are not.
//!
//! When objects stop being watched, because rights were revoked or a scope changed, these streams give an
//! error and never a `Delete`: clean-up code must not run for objects that still exist.

mod updates;

use std::{collections::HashSet, task::Poll};

use futures::{Stream, StreamExt, future::ready, stream};
use kube_client::core::Status;
use kube_runtime::{
    reflector::{self, ObjectRef},
    watcher::{self, Event},
};
use kubecache_fanout::Subscribe;
use updates::{Update, objects_of, updates};

use crate::{Change, DeleteReason, Kind, Object, Store};

/// A store's changes, as kube-runtime's `watcher` would give them.
///
/// One `Init` to `InitDone` spans all namespaces, and comes only when all can be read. It comes again after
/// objects have stopped being watched. An object that does not fit `K` is an error of its own.
pub fn events<K: Kind>(store: &Store<K>) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + use<K> {
    yielding(updates(store).flat_map(|update| stream::iter(events_of(update))))
}

/// What `applier` needs: kube's store of `K`, and a stream that fills it and names the objects to reconcile.
///
/// `triggers` is a subscription to `store`. Its filters and quieting drop triggers only: kube's store follows
/// every change, and is up to date before each trigger. Every object is triggered after each `InitDone`.
pub fn reflect<K: Kind + Clone>(
    store: &Store<K>,
    triggers: Subscribe<K>,
) -> (reflector::Store<K>, impl Stream<Item = watcher::Result<ObjectRef<K>>> + Send + use<K>) {
    let (reader, mut writer) = reflector::store();
    let (live, updates) = (store.clone(), updates(store));
    let triggers = triggers.skip_initial().start().filter_map(move |notice| {
        let key = notice
            .into_change()
            .filter(|change| change.reason().is_none())
            .map(|change| change.object().key());
        let current = key.and_then(|key| live.get(key.namespace(), key.name()).ok().flatten());
        ready(current.map(|object| Update::Apply { object, is_trigger: true }))
    });
    let events = stream::select(updates, triggers).flat_map(|update| {
        let is_trigger = matches!(update, Update::Reset(_) | Update::Apply { is_trigger: true, .. });
        stream::iter(events_of(update).map(move |event| (event, is_trigger)))
    });
    // kube's store shows a reset only once it is done, so its requests are held until then.
    let (mut held, mut is_resetting) = (Vec::new(), false);
    let requests = yielding(events).flat_map(move |(event, is_trigger)| {
        match event {
            Ok(event) => {
                writer.apply_watcher_event(&event);
                match &event {
                    Event::Init => is_resetting = true,
                    Event::InitDone => is_resetting = false,
                    Event::Apply(object) | Event::InitApply(object) if is_trigger => {
                        held.push(Ok(ObjectRef::from_obj(object)));
                    }
                    _ => {}
                }
            }
            Err(error) => held.push(Err(error)),
        }
        stream::iter(if is_resetting { Vec::new() } else { std::mem::take(&mut held) })
    });
    (reader, yielding(requests))
}

/// The objects that change, deleted ones included. This decodes nothing.
pub fn triggers<K: Kind>(changes: Subscribe<K>) -> impl Stream<Item = ObjectRef<K>> + Send + use<K> {
    watched_changes(changes).map(|change| reference(change.object().name(), change.object().namespace()))
}

/// The owners of kind `O`, before and after, of the objects that change. This decodes nothing.
pub fn owner_triggers<O: Kind, K: 'static>(
    changes: Subscribe<K>,
) -> impl Stream<Item = ObjectRef<O>> + Send + use<O, K> {
    let resource = crate::kind::resource_of::<O>();
    watched_changes(changes).flat_map(move |change| {
        let namespace = if resource.is_namespaced() { change.object().namespace() } else { "" };
        let owners = change
            .previous()
            .into_iter()
            .chain([change.object()])
            .flat_map(Object::owners)
            .filter(|owner| crate::kind::is_owner_of_kind(owner, &resource));
        let names: HashSet<_> = owners.map(|owner| owner.name()).collect();
        stream::iter(names.into_iter().map(|name| reference(name, namespace)).collect::<Vec<_>>())
    })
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

fn events_of<K: Kind>(update: Update<K>) -> Box<dyn Iterator<Item = watcher::Result<Event<K>>> + Send> {
    let decode =
        |object: Object<K>| object.view::<K>().map_err(|error| failure(422, "Invalid", &error.to_string()));
    let only = |event| Box::new(std::iter::once(event));
    match update {
        Update::Apply { object, .. } => only(decode(object).map(Event::Apply)),
        Update::Delete(object) => only(decode(object).map(Event::Delete)),
        Update::Lost { code, message } => only(Err(failure(code, "Unwatched", &message))),
        Update::Reset(view) => {
            let objects = objects_of(view).map(move |object| decode(object).map(Event::InitApply));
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

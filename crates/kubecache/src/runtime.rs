//! Runs kube-runtime's `reflector`, `applier` and `Controller` on the cache's watches.
//!
//! kube-runtime reconciles only from a store of its own, so **the reconciled kind is held a second time**,
//! decoded. Owned and related kinds are not.
//!
//! When objects stop being watched, because rights were revoked or a scope changed, these streams give an
//! error and never a `Delete`: clean-up code must not run for objects that still exist.

mod steps;

use std::collections::HashSet;

use futures::{Stream, StreamExt, future::ready, stream};
use kube_client::core::Status;
use kube_runtime::{
    reflector::{self, ObjectRef},
    watcher::{self, Event},
};
use kubecache_fanout::Subscribe;
use steps::{Step, steps};

use crate::{Change, DeleteReason, Kind, Object, Store};

/// A store's changes, as kube-runtime's `watcher` would give them.
///
/// One `Init` to `InitDone` spans all namespaces, and comes only when all can be read. It comes again after
/// objects have stopped being watched. An object that does not fit `K` is an error of its own.
pub fn events<K: Kind>(store: &Store<K>) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + use<K> {
    steps(store).flat_map(|step| stream::iter(events_of(step)))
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
    let (live, steps) = (store.clone(), steps(store));
    let triggers = triggers.skip_initial().start().filter_map(move |notice| {
        let key = notice
            .into_change()
            .filter(|change| change.reason().is_none())
            .map(|change| change.object().key());
        let current = key.and_then(|key| live.get(key.namespace(), key.name()).ok().flatten());
        ready(current.map(|object| Step::Apply { object, is_trigger: true }))
    });
    let requests = stream::select(steps, triggers).flat_map(move |step| {
        let is_trigger = matches!(step, Step::Reset(_) | Step::Apply { is_trigger: true, .. });
        let mut requests = Vec::new();
        for event in events_of(step) {
            match event {
                Ok(event) => {
                    writer.apply_watcher_event(&event);
                    if let (Event::Apply(object) | Event::InitApply(object), true) = (&event, is_trigger) {
                        requests.push(Ok(ObjectRef::from_obj(object)));
                    }
                }
                Err(error) => requests.push(Err(error)),
            }
        }
        stream::iter(requests)
    });
    (reader, requests)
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

fn events_of<K: Kind>(step: Step<K>) -> Box<dyn Iterator<Item = watcher::Result<Event<K>>> + Send> {
    let decode =
        |object: Object<K>| object.view::<K>().map_err(|error| failure(422, "Invalid", &error.to_string()));
    let only = |event| Box::new(std::iter::once(event));
    match step {
        Step::Apply { object, .. } => only(decode(object).map(Event::Apply)),
        Step::Delete(object) => only(decode(object).map(Event::Delete)),
        Step::Lost { code, message } => only(Err(failure(code, "Unwatched", &message))),
        Step::Reset(listing) => {
            let objects = listing.into_iter().map(move |object| decode(object).map(Event::InitApply));
            Box::new(only(Ok(Event::Init)).chain(objects).chain([Ok(Event::InitDone)]))
        }
    }
}

fn failure(code: u16, reason: &str, message: &str) -> watcher::Error {
    watcher::Error::WatchError(Status::failure(message, reason).with_code(code).boxed())
}

//! Maps changes to the keys that must be reconciled.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt, future,
    stream::{self, BoxStream, SelectAll},
};
use kubecache_fanout::{DEFAULT_QUEUE, Notice, StateChange};
use kubecache_store::{
    CallbackError, Change, DeleteReason, Filter, Object, ObjectKey, Operation, ReadError, ReadErrorKind,
    Resource,
};

use crate::{
    ControllerError, ControllerErrorKind, builder::ControllerSpec, internal::Input, queue::Priority,
};

type Wakes = Box<dyn Fn(&Object) -> Result<Vec<ObjectKey>, CallbackError> + Send + Sync>;

/// How the objects of another store relate to the reconciled ones.
pub(crate) enum Relation {
    Owned,
    /// An index of the reconciled store holds their names.
    NamedIn(String),
    /// The cache keeps a relation of this name.
    InGraph(String),
    Custom(Wakes),
    OnlyRead,
}

pub(crate) struct Related {
    pub(crate) input: Arc<dyn Input>,
    pub(crate) relation: Relation,
}

pub(crate) enum Event {
    /// A notice from the related store at this position, or from the reconciled store if `None`.
    Notice(Option<usize>, Notice),
    /// A partition of the related store at this position has listed again.
    Relisted(usize, Option<String>),
    Outside(ObjectKey),
    /// The entry with this key was removed, or its cache has stopped.
    Ended(String),
}

impl Event {
    /// Whether the event belongs to the first pass or a resync, or reports missed changes that may have
    /// belonged to one.
    fn is_routine(&self) -> bool {
        match self {
            Self::Notice(_, Notice::Change(change)) => change.is_initial() || change.is_resync(),
            Self::Notice(_, Notice::Missed(_)) => true,
            _ => false,
        }
    }
}

pub(crate) struct Triggers {
    primary: Arc<dyn Input>,
    related: Vec<Related>,
    skips_status_only: bool,
    /// The partitions of related stores that were synced according to their last notice.
    readable: HashSet<(usize, Option<String>)>,
}

/// Refuses restricted, offline and sharded stores. With a shard, for example, a reconciler would take
/// children in other shards for missing, and the single leader would serve only one shard.
pub(crate) fn refuse_partial_stores(spec: &ControllerSpec) -> Result<(), ControllerError> {
    for input in [&spec.primary].into_iter().chain(spec.related.iter().map(|related| &related.input)) {
        let collection = input.reader().collection();
        if input.is_restricted() {
            let problem = format!(
                "`{}` is from a restricted view, and a controller must see every object; give it the cache's own store",
                collection.key()
            );
            return Err(ControllerError::new(ControllerErrorKind::Invalid, problem));
        }
        if input.is_offline() {
            let problem = format!(
                "`{}` comes from a state file alone, and a controller must see the cluster as it is; give it a cache that has a server",
                collection.key()
            );
            return Err(ControllerError::new(ControllerErrorKind::Invalid, problem));
        }
        if let Some(shard) = collection.shard() {
            let problem = format!(
                "`{}` holds only shard {shard}, and a controller must see every object; give it an entry with no shard",
                collection.key()
            );
            return Err(ControllerError::new(ControllerErrorKind::Invalid, problem));
        }
    }
    Ok(())
}

/// Checks up front that the indexes and relations exist. Otherwise a mistake would show only when one is
/// first needed.
pub(crate) fn check_indexes(spec: &ControllerSpec) -> Result<(), ControllerError> {
    for related in &spec.related {
        if let Relation::InGraph(name) = &related.relation {
            let checked = spec.primary.check_relation(name, related.input.reader().collection().resource());
            checked.map_err(|error| ControllerError::new(ControllerErrorKind::Invalid, error))?;
        }
        if let Relation::NamedIn(index) = &related.relation {
            let tried = spec.primary.reader().select(&Filter::default().index(index, "").limit(0));
            tried.map_err(|error| ControllerError::new(ControllerErrorKind::Invalid, error))?;
        }
    }
    Ok(())
}

impl Triggers {
    /// Subscribes now. The events begin with an add for each reconciled object.
    pub(crate) fn start(spec: &mut ControllerSpec) -> (Self, SelectAll<BoxStream<'static, Event>>) {
        // Use `every_change`, because coalescing lets a child's add and delete cancel out, although a
        // reconcile may have seen the child in between.
        let follow = |origin, input: &Arc<dyn Input>, subscribe: kubecache_fanout::Subscribe| {
            let ended = Event::Ended(input.reader().collection().key().into());
            let notices = subscribe.states().every_change(DEFAULT_QUEUE).start();
            notices.map(move |notice| Event::Notice(origin, notice)).chain(stream::iter([ended])).boxed()
        };
        let mut events = SelectAll::new();
        // Changes get their own subscription, so that they do not queue behind the first pass or a resync. It
        // starts first, so that no change falls between the two subscriptions.
        let changes = follow(None, &spec.primary, spec.primary.subscribe().skip_initial());
        let routine = follow(None, &spec.primary, spec.primary.subscribe().replay().resync(spec.resync));
        events.push(changes);
        events.push(routine.filter(|event| future::ready(event.is_routine())).boxed());
        let mut readable = HashSet::new();
        for (position, Related { input, .. }) in spec.related.iter().enumerate() {
            events.push(follow(Some(position), input, input.subscribe().skip_initial()));
            events.push(relists(position, input.clone()));
            let with_data =
                input.reader().partitions().into_iter().filter(|it| it.health.state().is_synced());
            readable.extend(with_data.map(|partition| (position, partition.namespace)));
        }
        events.extend(spec.outside_triggers.drain(..).map(|keys| keys.map(Event::Outside).boxed()));
        let related = std::mem::take(&mut spec.related);
        (
            Self {
                primary: spec.primary.clone(),
                related,
                skips_status_only: spec.skips_status_only,
                readable,
            },
            events,
        )
    }

    /// Clears the namespace if the reconciled kind is cluster-scoped, whatever a closure or a stream has put
    /// there.
    pub(crate) fn normalized(&self, key: ObjectKey) -> ObjectKey {
        if self.resource().is_namespaced() { key } else { ObjectKey::new("", key.name()) }
    }

    pub(crate) fn woken_by(&mut self, origin: Option<usize>, notice: &Notice) -> (Vec<ObjectKey>, Priority) {
        match (origin, notice) {
            (Some(position), Notice::Missed(_)) => (self.all_related(position, None), Priority::Routine),
            (None, Notice::Missed(_)) => (self.all_keys(None), Priority::Routine),
            (_, Notice::Change(change)) if change.reason() == Some(DeleteReason::Unwatched) => {
                (Vec::new(), Priority::Routine)
            }
            (None, Notice::Change(change)) if change.is_initial() || change.is_resync() => {
                (vec![change.object().key()], Priority::Routine)
            }
            (None, Notice::Change(change)) if !(self.skips_status_only && is_status_only(change)) => {
                (vec![change.object().key()], Priority::Change)
            }
            (Some(position), Notice::Change(change)) => {
                match self.related_keys(&self.related[position].relation, change) {
                    Some(keys) => (keys, Priority::Change),
                    None => (self.all_keys(None), Priority::Routine),
                }
            }
            (Some(position), Notice::State(state)) => {
                (self.after_state_change(position, state), Priority::Routine)
            }
            _ => (Vec::new(), Priority::Routine),
        }
    }

    /// When a related partition becomes readable, returns every key that it may affect. What happened there
    /// while it was unreadable has produced no change events.
    fn after_state_change(&mut self, position: usize, state: &StateChange) -> Vec<ObjectKey> {
        let partition = (position, state.namespace().map(Into::into));
        if !state.health().state().is_synced() {
            self.readable.remove(&partition);
            return Vec::new();
        }
        if self.readable.insert(partition) {
            self.all_related(position, state.namespace())
        } else {
            Vec::new()
        }
    }

    /// Every key that an object in `namespace` of a related store might trigger.
    pub(crate) fn all_related(&self, position: usize, namespace: Option<&str>) -> Vec<ObjectKey> {
        match &self.related[position].relation {
            Relation::Owned | Relation::NamedIn(_) => self.all_keys(namespace),
            Relation::Custom(_) | Relation::InGraph(_) => self.all_keys(None),
            Relation::OnlyRead => Vec::new(),
        }
    }

    /// The keys that `change` affects. `None` if they cannot be determined.
    fn related_keys(&self, relation: &Relation, change: &Change) -> Option<Vec<ObjectKey>> {
        let object = change.object();
        let before_and_after = change.previous().into_iter().chain([object]);
        match relation {
            Relation::Owned => {
                let resource = self.resource();
                let owners = before_and_after.flat_map(Object::owners).filter(|owner| {
                    let group = owner.api_version().split_once('/').map_or("", |(group, _)| group);
                    (group, owner.kind()) == (resource.group(), resource.kind())
                });
                Some(
                    owners
                        .map(|owner| self.normalized(ObjectKey::new(object.namespace(), owner.name())))
                        .collect(),
                )
            }
            Relation::NamedIn(index) => {
                let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
                let found = self
                    .primary
                    .reader()
                    .select(&self.filter_in(namespace).index(index, object.name()))
                    .ok()?;
                let mut keys: Vec<_> = found.iter().map(Object::key).collect();
                // Only gaps in the index matter. An unreadable namespace is delivered as adds when it
                // recovers, and an unwatched one has nothing to reconcile.
                let is_about_index = |gap: &&ReadError| {
                    matches!(gap.kind(), ReadErrorKind::IndexBuilding | ReadErrorKind::IndexFailed)
                };
                for gap in found.gaps().iter().filter(is_about_index) {
                    keys.push(gap.object()?.clone());
                }
                Some(keys)
            }
            Relation::InGraph(name) => {
                let keys = before_and_after.map(|version| self.primary.related_keys(name, version));
                Some(keys.collect::<Option<Vec<_>>>()?.concat())
            }
            Relation::Custom(wakes) => {
                let mut keys = Vec::new();
                for version in before_and_after {
                    let woken = std::panic::catch_unwind(AssertUnwindSafe(|| wakes(version)))
                        .unwrap_or_else(|_| Err("it panicked".into()));
                    let woken = woken.inspect_err(
                        |error| tracing::warn!(object = %version.key(), %error, "a watch's closure failed"),
                    );
                    keys.extend(woken.ok()?.into_iter().map(|key| self.normalized(key)));
                }
                Some(keys)
            }
            Relation::OnlyRead => Some(Vec::new()),
        }
    }

    /// The keys of all readable objects. The others arrive as adds once they can be read.
    fn all_keys(&self, namespace: Option<&str>) -> Vec<ObjectKey> {
        let found = self.primary.reader().select(&self.filter_in(namespace));
        found.iter().flat_map(|listing| listing.iter().map(Object::key)).collect()
    }

    fn filter_in(&self, namespace: Option<&str>) -> Filter {
        match namespace.filter(|_| self.resource().is_namespaced()) {
            Some(namespace) => Filter::default().namespaces([namespace]),
            None => Filter::default(),
        }
    }

    fn resource(&self) -> Resource {
        self.primary.reader().collection().resource().clone()
    }
}

/// Yields an event whenever a partition relists. A child that was created and deleted while its watch was
/// down produces no change, but the reconcile that created it relies on learning of its deletion.
fn relists(position: usize, input: Arc<dyn Input>) -> BoxStream<'static, Event> {
    /// Each check visits every partition, so a busy store is checked at most this often.
    const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
    let counts = |input: &dyn Input| -> HashMap<_, _> {
        input
            .reader()
            .partitions()
            .into_iter()
            .map(|partition| (partition.namespace, partition.relists))
            .collect()
    };
    let rounds = stream::unfold(
        (input.commits(), counts(&*input), input),
        move |(mut commits, before, input)| async move {
            commits.as_mut()?.changed().await.ok()?;
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let now = counts(&*input);
            let relisted = now
                .iter()
                .filter(|(namespace, count)| **count > before.get(*namespace).copied().unwrap_or_default());
            let events: Vec<_> =
                relisted.map(|(namespace, _)| Event::Relisted(position, namespace.clone())).collect();
            Some((stream::iter(events), (commits, now, input)))
        },
    );
    rounds.flatten().boxed()
}

fn is_status_only(change: &Change) -> bool {
    let (Operation::Update, Some(before), after) = (change.operation(), change.previous(), change.object())
    else {
        return false;
    };
    let the_rest = |object: &Object| {
        let mut json = object.held_json().ok()?;
        json.as_object_mut()?.remove("status");
        let metadata = json.get_mut("metadata")?.as_object_mut()?;
        metadata.retain(|field, _| field != "resourceVersion" && field != "managedFields");
        Some(json)
    };
    // In a metadata-only store, the generation is the only sign that the spec has changed.
    let can_tell = !after.collection().is_metadata_only() || after.generation().is_some();
    can_tell
        && before.generation() == after.generation()
        && the_rest(before).is_some_and(|rest| Some(rest) == the_rest(after))
}

//! Says what a subscriber wants.

mod join;

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

pub use join::RevisionError;
use kubecache_store::{Change, Object, Revision, Selector, SelectorError, StoreReader, internal::Authorizer};
use serde_json::Value;

use crate::{
    Batches, Hub, Observer, SelfWrites, Subscription,
    cursor::WhenFull,
    filters::{DequeueFilter, EnqueueFilter, is_heartbeat},
    observer::Observing,
};

/// A fitting capacity for [`Subscribe::every_change`].
pub const DEFAULT_QUEUE: usize = 10_000;

/// A subscription that is being put together. End it with [`start`](Self::start),
/// [`batches`](Self::batches) or [`observe`](Self::observe).
///
/// By default, changes to one object coalesce while they wait: a slow subscriber skips versions, never
/// misses the final one, and holds up nobody. With a filter, starting to match is an add and ceasing to is a
/// delete.
#[must_use = "nothing is delivered until `start`, `batches` or `observe` is called"]
pub struct Subscribe<K = Value> {
    options: Options,
    decodes_to: PhantomData<fn() -> K>,
}

type KeyOf = dyn Fn(String) -> String + Send + Sync;

/// All that a subscriber has asked for.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) hub: Hub,
    pub(crate) enqueue_filter: EnqueueFilter,
    /// Set if the subscription is to a restricted view.
    viewer: Option<Viewer>,
    /// Gives the key of the entry that a name means.
    key_of: Option<Arc<KeyOf>>,
    pub(crate) dequeue_filter: DequeueFilter,
    pub(crate) replays: bool,
    /// The frozen views that the subscriber has, by their entries' keys.
    pub(crate) since: BTreeMap<String, Arc<dyn StoreReader>>,
    when_full: Option<WhenFull>,
    pub(crate) self_writes: Option<SelfWrites>,
    pub(crate) resync: Option<Duration>,
    debounce: Option<Duration>,
    pub(crate) is_unique: bool,
    pub(crate) makes_batches: bool,
}

#[derive(Clone)]
pub(crate) struct Viewer {
    pub(crate) authorizer: Arc<dyn Authorizer>,
    /// Where its observers run.
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Subscribe {
    pub(crate) fn for_viewer(self, viewer: Viewer) -> Self {
        self.with(|options| options.viewer = Some(viewer))
    }

    pub(crate) fn new(hub: Hub) -> Self {
        Self { options: Options { hub, ..Options::default() }, decodes_to: PhantomData }
    }

    pub(crate) fn with_key_of(self, key_of: Arc<KeyOf>) -> Self {
        self.with(|options| options.key_of = Some(key_of))
    }
}

impl<K: 'static> Subscribe<K> {
    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// The same, with objects that decode to `T`.
    pub fn cast<T>(self) -> Subscribe<T> {
        Subscribe { options: self.options, decodes_to: PhantomData }
    }

    /// Only the entries with these keys, and any given before. A cache also takes a kind, in any spelling.
    pub fn entries(self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|options| {
            let key_of = |name| options.key_of.iter().fold(name, |name, key_of| key_of(name));
            let keys: Vec<_> = keys.into_iter().map(Into::into).map(key_of).collect();
            options.enqueue_filter.keys.get_or_insert_default().extend(keys);
        })
    }

    /// Only these namespaces, and any given before. Cluster-scoped objects are not affected.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|options| {
            options
                .enqueue_filter
                .namespaces
                .get_or_insert_default()
                .extend(namespaces.into_iter().map(Into::into))
        })
    }

    /// Only objects whose labels match.
    pub fn labels(self, selector: Selector) -> Self {
        self.with(|options| {
            options.enqueue_filter.labels = std::mem::take(&mut options.enqueue_filter.labels).and(selector)
        })
    }

    /// [`labels`](Self::labels) from text as kubectl takes it, such as `app=web,tier in (a,b)`.
    ///
    /// # Errors
    /// If it is no selector.
    pub fn labels_from(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(self.labels(selector.parse()?))
    }

    /// Only objects for which `matches` holds. It runs as the subscriber reads, and must depend on the
    /// object alone. If it panics, the object does not match.
    pub fn matching(self, matches: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.with(|options| {
            options.dequeue_filter.predicates.push(Arc::new(move |object| matches(&object.clone().cast())))
        })
    }

    /// Begins with an add for every object there is, meets the live changes with no gap or repeat, and marks
    /// the point where all has loaded with [`Notice::Synced`](crate::Notice::Synced).
    pub fn replay(self) -> Self {
        self.with(|options| {
            options.replays = true;
            options.enqueue_filter.skips_initial = false;
        })
    }

    /// The opposite of [`replay`](Self::replay): leaves out the adds of each partition's first list, however
    /// late that comes.
    pub fn skip_initial(self) -> Self {
        self.with(|options| {
            options.replays = false;
            options.enqueue_filter.skips_initial = true;
        })
    }

    /// Includes each partition's state now, and whenever it changes. Where changes coalesce, so do states.
    pub fn states(self) -> Self {
        self.with(|options| options.enqueue_filter.wants_states = true)
    }

    /// Never coalesces. While `capacity` changes wait, more are lost, and a
    /// [`Notice::Missed`](crate::Notice::Missed) takes their place. First lists and replays always fit.
    pub fn every_change(self, capacity: usize) -> Self {
        self.with(|options| options.when_full = Some(WhenFull::Drop(capacity.max(1))))
    }

    /// Coalesces only while `backlog` changes wait, so that a subscriber that keeps up sees every one.
    pub fn coalesce_after(self, backlog: usize) -> Self {
        self.with(|options| options.when_full = Some(WhenFull::Coalesce(backlog)))
    }

    /// Delivers each matching object once, by uid, as an add: those that exist, those that live only for a
    /// moment, and those that come to match later. It implies [`replay`](Self::replay) and
    /// [`every_change`](Self::every_change).
    ///
    /// An object that leaves the selector and returns is not delivered again, unless 65,536 others have gone
    /// meanwhile. After an overflow, missed objects that still exist are delivered.
    pub fn unique(self) -> Self {
        self.replay().with(|options| options.is_unique = true)
    }

    /// Drops the changes for which `is_noise` holds. Events are never dropped.
    pub fn skip(self, is_noise: impl Fn(&Change<K>) -> bool + Send + Sync + 'static) -> Self {
        self.with(|options| {
            options.dequeue_filter.noise.push(Arc::new(move |change| is_noise(&change.clone().cast())))
        })
    }

    /// Drops updates to Leases, Endpoints and EndpointSlices.
    pub fn skip_heartbeats(self) -> Self {
        self.with(|options| options.dequeue_filter.noise.push(Arc::new(is_heartbeat)))
    }

    /// Drops updates that touch only trimmed or ignored fields. It does nothing for metadata-only entries,
    /// where a real change looks the same.
    pub fn skip_unchanged(self) -> Self {
        self.with(|options| options.dequeue_filter.skips_unchanged = true)
    }

    /// Drops the echoes of the writes that `writes` brackets.
    pub fn skip_self_writes(self, writes: &SelfWrites) -> Self {
        self.with(|options| options.self_writes = Some(writes.clone()))
    }

    /// Delivers every object again each `period`, from the store, as an update that
    /// [`is_resync`](Change::is_resync). Zero turns it off.
    pub fn resync(self, period: Duration) -> Self {
        self.with(|options| options.resync = Some(period).filter(|period| !period.is_zero()))
    }

    /// The window of its [`batches`](Self::batches), in place of each entry's. Zero gives one for each change.
    pub fn debounce(self, window: Duration) -> Self {
        self.with(|options| options.debounce = Some(window))
    }

    /// Begins with what has changed since `view`, a frozen view of one entry, in place of a replay of that entry.
    /// Call it once for each entry that you have a view of; a view of an entry that is not subscribed to is ignored.
    ///
    /// This works however old the view is. If the entry's log no longer reaches back to it, the view is
    /// compared with the store: an object that is gone then has the reason `vanished`, or `unwatched` if its
    /// namespace cannot be read or is still loading, and changes in between are not told.
    pub fn since(self, view: &Arc<dyn StoreReader>) -> Self {
        self.with(|options| _ = options.since.insert(view.collection().key().into(), view.freeze()))
    }

    /// Subscribes now, whenever the stream is first polled.
    pub fn start(self) -> Subscription<K> {
        Subscription::new(self.options.join())
    }

    /// Subscribes from just after `revision`, such as a [listing's](kubecache_store::Listing::revision), in place
    /// of a replay. Once this has succeeded, the subscriber may be as slow as any other.
    ///
    /// # Errors
    /// If an entry's log no longer reaches back that far. It holds the last 1,024 changes or 1 MiB of objects,
    /// and no Secret. [`since`](Self::since) takes a frozen view instead, and cannot fail.
    pub fn start_after(self, revision: Revision) -> Result<Subscription<K>, RevisionError> {
        self.options.join_after(revision).map(Subscription::new)
    }

    /// Subscribes now, for debounced batches in place of single changes. A reader that falls behind gets
    /// larger batches, and loses nothing.
    pub fn batches(mut self) -> Batches {
        self.options.makes_batches = true;
        self.options.enqueue_filter.wants_states = true;
        let window = self.options.debounce;
        Batches::new(self.options.join(), window)
    }

    /// Calls `see` for every change from now on that passes the filters; set none to see them all. It runs
    /// on a writer's thread, after the store is updated, and must not block.
    ///
    /// It hears each entry's changes in order, one at a time. If another thread is calling that entry's observers,
    /// or an observer itself causes a change, the news is passed on when the running call returns.
    ///
    /// Nothing waits for an observer, so replay, states, resync and `unique` do not apply, and a self-write
    /// is dropped only if its response came before its echo.
    ///
    /// On a restricted view it runs on a task instead, since it may have to wait for a review. If it falls
    /// [`DEFAULT_QUEUE`] changes behind, further ones coalesce.
    pub fn observe(self, see: impl Fn(&Change<K>) + Send + Sync + 'static) -> Observer {
        if let Some(viewer) = self.options.viewer.clone() {
            let live_changes = self.coalesce_after(DEFAULT_QUEUE).with(|options| {
                (options.replays, options.is_unique, options.resync) = (false, false, None);
                options.since.clear();
            });
            return Observer::on_task(&viewer.runtime, live_changes.start(), see);
        }
        let Options { hub, enqueue_filter, dequeue_filter, self_writes, .. } = self.options;
        let see = Box::new(move |change: Change| see(&change.cast()));
        Observer::new(
            hub,
            Observing { enqueue_filter, dequeue_filter, self_writes, see, has_ended: false.into() },
        )
    }
}

impl<K> Clone for Subscribe<K> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), decodes_to: PhantomData }
    }
}

impl<K> fmt::Debug for Subscribe<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribe").field("filter", &self.options.enqueue_filter).finish_non_exhaustive()
    }
}

//! The builder for subscriptions, batches and observers.

mod join;
#[cfg(feature = "restricted")]
pub(crate) mod viewer;

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

pub use join::RevisionError;
use kubecache_store::{Change, Object, Revision, Selector, SelectorError, StoreReader};
use serde_json::Value;

use crate::{
    Batches, Hub, Observer, SelfWrites, Subscription,
    cursor::WhenFull,
    filters::{DequeueFilter, EnqueueFilter, is_heartbeat},
    observer::ObserverHandle,
};

/// A reasonable capacity to pass to [`Subscribe::every_change`].
pub const DEFAULT_QUEUE: usize = 10_000;

/// A builder for a subscription. Finish it with [`start`](Self::start), [`batches`](Self::batches) or
/// [`observe`](Self::observe).
///
/// By default, changes to the same object coalesce while they wait to be read. A slow subscriber therefore
/// skips intermediate versions, but always gets the final one and never blocks a writer or another
/// subscriber. If you need each version, use [`every_change`](Self::every_change).
///
/// The objects that are already in the store are not delivered unless you ask for a [`replay`](Self::replay).
///
/// With a filter, an object that starts to match is delivered as an add, and one that stops matching as a
/// delete. So a delete does not always mean that the object has left the cluster.
#[must_use = "nothing is delivered until `start`, `batches` or `observe` is called"]
pub struct Subscribe<K = Value> {
    options: Options,
    decodes_to: PhantomData<fn() -> K>,
}

type KeyOf = dyn Fn(String) -> String + Send + Sync;

/// The settings that the builder has collected.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) hub: Hub,
    pub(crate) enqueue_filter: EnqueueFilter,
    /// Set if the subscription is to a restricted view.
    #[cfg(feature = "restricted")]
    viewer: Option<viewer::Viewer>,
    /// Translates a name given to `entries` into an entry's key.
    key_of: Option<Arc<KeyOf>>,
    pub(crate) dequeue_filter: DequeueFilter,
    pub(crate) replays: bool,
    /// The frozen views passed to `since`, by entry key.
    pub(crate) since: BTreeMap<String, Arc<dyn StoreReader>>,
    when_full: Option<WhenFull>,
    pub(crate) self_writes: Option<SelfWrites>,
    pub(crate) resync: Option<Duration>,
    debounce: Option<Duration>,
    pub(crate) is_unique: bool,
    pub(crate) makes_batches: bool,
}

impl Subscribe {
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

    /// Changes the type that the objects decode to, keeping all settings.
    pub fn cast<T>(self) -> Subscribe<T> {
        Subscribe { options: self.options, decodes_to: PhantomData }
    }

    /// Limits the subscription to the entries with these keys. Repeated calls add to the set. On a cache's
    /// subscription, you can also name a kind, in any spelling.
    pub fn entries(self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|options| {
            let key_of = |name| options.key_of.iter().fold(name, |name, key_of| key_of(name));
            let keys: Vec<_> = keys.into_iter().map(Into::into).map(key_of).collect();
            options.enqueue_filter.keys.get_or_insert_default().extend(keys);
        })
    }

    /// Limits the subscription to these namespaces. Repeated calls add to the set. Cluster-scoped objects are
    /// not affected.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|options| {
            options
                .enqueue_filter
                .namespaces
                .get_or_insert_default()
                .extend(namespaces.into_iter().map(Into::into))
        })
    }

    /// Limits the subscription to objects whose labels match. After repeated calls, all the selectors must
    /// match.
    pub fn labels(self, selector: Selector) -> Self {
        self.with(|options| {
            options.enqueue_filter.labels = std::mem::take(&mut options.enqueue_filter.labels).and(selector)
        })
    }

    /// Like [`labels`](Self::labels), but parses the selector from kubectl's syntax, such as
    /// `app=web,tier in (a,b)`.
    ///
    /// # Errors
    /// If the text is not a valid label selector.
    pub fn labels_from(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(self.labels(selector.parse()?))
    }

    /// Limits the subscription to objects for which `matches` returns `true`. It runs as the subscriber
    /// reads, and must depend only on the object. If it panics, the object does not match.
    pub fn matching(self, matches: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.with(|options| {
            options.dequeue_filter.predicates.push(Arc::new(move |object| matches(&object.clone().cast())))
        })
    }

    /// Begins with an add for every current object, and continues with live changes with no gap or repeat.
    /// [`Notice::Synced`](crate::Notice::Synced) marks the point at which everything has loaded.
    pub fn replay(self) -> Self {
        self.with(|options| {
            options.replays = true;
            options.enqueue_filter.skips_initial = false;
        })
    }

    /// Leaves out the adds from each partition's first list, even if that list arrives long after you
    /// subscribe. This is the opposite of [`replay`](Self::replay), and the later of the two calls wins.
    pub fn skip_initial(self) -> Self {
        self.with(|options| {
            options.replays = false;
            options.enqueue_filter.skips_initial = true;
        })
    }

    /// Also delivers each partition's current state, and every later change of state. States coalesce under
    /// the same conditions as changes.
    pub fn states(self) -> Self {
        self.with(|options| options.enqueue_filter.wants_states = true)
    }

    /// Delivers every change without coalescing. While `capacity` changes are waiting, further ones are lost,
    /// and a [`Notice::Missed`](crate::Notice::Missed) takes their place. First lists and replays do not
    /// count against the capacity.
    pub fn every_change(self, capacity: usize) -> Self {
        self.with(|options| options.when_full = Some(WhenFull::Drop(capacity.max(1))))
    }

    /// Coalesces only while at least `backlog` changes are waiting, so a subscriber that keeps up sees every
    /// change.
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

    /// Drops the changes for which `is_noise` returns `true`. Changes to Kubernetes Events are never dropped.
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

    /// Drops the updates caused by the program's own writes, as recorded in `writes`.
    pub fn skip_self_writes(self, writes: &SelfWrites) -> Self {
        self.with(|options| options.self_writes = Some(writes.clone()))
    }

    /// Delivers every object again each `period`, from the store, as an update that
    /// [`is_resync`](Change::is_resync). Zero turns it off.
    pub fn resync(self, period: Duration) -> Self {
        self.with(|options| options.resync = Some(period).filter(|period| !period.is_zero()))
    }

    /// Sets the debounce window for [`batches`](Self::batches), overriding each entry's own. Zero produces
    /// one batch per change.
    pub fn debounce(self, window: Duration) -> Self {
        self.with(|options| options.debounce = Some(window))
    }

    /// Begins with what has changed since `view`, a frozen view of one entry, in place of a replay of that entry.
    /// Call it once for each entry that you have a view of; a view of an entry that is not subscribed to is ignored.
    ///
    /// This works however old the view is. If the entry's log no longer reaches back to it, the view is
    /// compared with the store, and intermediate versions are not delivered. An object that is gone then has
    /// the reason `vanished`, or `unwatched` if its namespace cannot be read or is still loading.
    pub fn since(self, view: &Arc<dyn StoreReader>) -> Self {
        self.with(|options| _ = options.since.insert(view.collection().key().into(), view.freeze()))
    }

    /// Starts the subscription. It collects changes from this call on, even if the stream is first polled
    /// later.
    pub fn start(self) -> Subscription<K> {
        Subscription::new(self.options.join())
    }

    /// Starts the subscription just after `revision`, such as a
    /// [listing's](kubecache_store::Listing::revision), instead of with a replay. The log's limits matter
    /// only for this call: afterwards the subscriber can fall behind like any other.
    ///
    /// # Errors
    /// If the revision is not from this cache, or an entry's log no longer reaches back that far. A log holds
    /// the last 1,024 changes or 1 MiB of objects, and never holds Secrets. Read again and start from the new
    /// revision, or use [`since`](Self::since), which takes a frozen view and cannot fail.
    pub fn start_after(self, revision: Revision) -> Result<Subscription<K>, RevisionError> {
        self.options.join_after(revision).map(Subscription::new)
    }

    /// Starts the subscription, delivering debounced batches instead of single changes. A reader that falls
    /// behind gets larger batches, and loses nothing.
    pub fn batches(mut self) -> Batches {
        self.options.makes_batches = true;
        self.options.enqueue_filter.wants_states = true;
        let window = self.options.debounce;
        Batches::new(self.options.join(), window)
    }

    /// Calls `see` for every change from now on that passes the filters. It runs on a writer's thread, after
    /// the store is updated, so it must not block.
    ///
    /// Each entry's changes arrive in order, one at a time. If another thread is already calling that entry's
    /// observers, or an observer itself causes a change, the change is delivered after the running call
    /// returns.
    ///
    /// An observer has no queue, so `replay`, `states`, `resync` and `unique` do not apply. For the same
    /// reason, a self-write is dropped only if its response arrived before its echo.
    ///
    /// On a restricted view it runs on a task instead, since it may have to wait for a review. If it falls
    /// [`DEFAULT_QUEUE`] changes behind, further ones coalesce.
    pub fn observe(self, see: impl Fn(&Change<K>) + Send + Sync + 'static) -> Observer {
        #[cfg(feature = "restricted")]
        if let Some(viewer) = self.options.viewer.clone() {
            return viewer.observe(self, see);
        }
        let Options { hub, enqueue_filter, dequeue_filter, self_writes, .. } = self.options;
        let see = Box::new(move |change: Change| see(&change.cast()));
        Observer::new(
            hub,
            ObserverHandle { enqueue_filter, dequeue_filter, self_writes, see, has_ended: false.into() },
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

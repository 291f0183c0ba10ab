//! Says what a subscriber wants.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use kubecache_store::{Change, Object, Selector};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Batches, Hub, Observer, SelfWrites, Subscription,
    interest::{Interest, Sieve, is_heartbeat},
    mailbox::{Extras, Mailbox, WhenFull},
    observer::Observing,
    reader::Reader,
    self_write::Holding,
    unique::Seen,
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
    plan: Plan,
    decodes_to: PhantomData<fn() -> K>,
}

#[derive(Clone)]
struct Plan {
    hub: Hub,
    interest: Interest,
    sieve: Sieve,
    extras: Extras,
    when_full: Option<WhenFull>,
    self_writes: Option<SelfWrites>,
    resync: Option<Duration>,
    debounce: Option<Duration>,
    is_unique: bool,
}

impl Subscribe {
    pub(crate) fn new(hub: Hub) -> Self {
        let (interest, sieve, extras) = Default::default();
        let plan = Plan {
            hub,
            interest,
            sieve,
            extras,
            when_full: None,
            self_writes: None,
            resync: None,
            debounce: None,
            is_unique: false,
        };
        Self { plan, decodes_to: PhantomData }
    }
}

impl<K: 'static> Subscribe<K> {
    fn with(mut self, change: impl FnOnce(&mut Plan)) -> Self {
        change(&mut self.plan);
        self
    }

    /// The same, with objects that decode to `T`.
    pub fn cast<T>(self) -> Subscribe<T> {
        Subscribe { plan: self.plan, decodes_to: PhantomData }
    }

    /// Only the entries with these keys, and any given before.
    pub fn entries(self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|plan| plan.interest.keys.get_or_insert_default().extend(keys.into_iter().map(Into::into)))
    }

    /// Only these namespaces, and any given before. Cluster-scoped objects are not affected.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|plan| {
            plan.interest.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into))
        })
    }

    /// Only objects whose labels match.
    pub fn labels(self, selector: Selector) -> Self {
        self.with(|plan| plan.interest.labels = std::mem::take(&mut plan.interest.labels).and(selector))
    }

    /// Only objects for which `matches` holds. It runs as the subscriber reads, and must depend on the
    /// object alone. If it panics, the object does not match.
    pub fn matching(self, matches: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.with(|plan| plan.sieve.predicates.push(Arc::new(move |object| matches(&object.clone().cast()))))
    }

    /// Begins with an add for every object there is, meets the live changes with no gap or repeat, and marks
    /// the point where all has loaded with [`Notice::Synced`](crate::Notice::Synced).
    pub fn replay(self) -> Self {
        self.with(|plan| (plan.extras.replay, plan.interest.skips_initial) = (true, false))
    }

    /// The opposite of [`replay`](Self::replay): leaves out the adds of each partition's first list, however
    /// late that comes.
    pub fn skip_initial(self) -> Self {
        self.with(|plan| (plan.extras.replay, plan.interest.skips_initial) = (false, true))
    }

    /// Includes each partition's state now, and whenever it changes. Where changes coalesce, so do states.
    pub fn states(self) -> Self {
        self.with(|plan| plan.extras.states = true)
    }

    /// Never coalesces. While `capacity` changes wait, more are lost, and a
    /// [`Notice::Missed`](crate::Notice::Missed) takes their place. First lists and replays always fit.
    pub fn every_change(self, capacity: usize) -> Self {
        self.with(|plan| plan.when_full = Some(WhenFull::Drop(capacity.max(1))))
    }

    /// Coalesces only while `backlog` changes wait, so that a subscriber that keeps up sees every one.
    pub fn coalesce_after(self, backlog: usize) -> Self {
        self.with(|plan| plan.when_full = Some(WhenFull::Coalesce(backlog)))
    }

    /// Delivers each matching object once, by uid, as an add: those that exist, those that live only for a
    /// moment, and those that come to match later. It implies [`replay`](Self::replay) and
    /// [`every_change`](Self::every_change).
    ///
    /// An object that leaves the selector and returns is not delivered again, unless 65,536 others have gone
    /// meanwhile. After an overflow, missed objects that still exist are delivered.
    pub fn unique(self) -> Self {
        self.replay().with(|plan| plan.is_unique = true)
    }

    /// Drops the changes for which `is_noise` holds. Events are never dropped.
    pub fn skip(self, is_noise: impl Fn(&Change<K>) -> bool + Send + Sync + 'static) -> Self {
        self.with(|plan| plan.sieve.noise.push(Arc::new(move |change| is_noise(&change.clone().cast()))))
    }

    /// Drops updates to Leases, Endpoints and EndpointSlices.
    pub fn skip_heartbeats(self) -> Self {
        self.with(|plan| plan.sieve.noise.push(Arc::new(is_heartbeat)))
    }

    /// Drops updates that touch only trimmed or ignored fields. It does nothing for metadata-only entries,
    /// where a real change looks the same.
    pub fn skip_unchanged(self) -> Self {
        self.with(|plan| plan.sieve.skips_unchanged = true)
    }

    /// Drops the echoes of the writes that `writes` brackets.
    pub fn skip_self_writes(self, writes: &SelfWrites) -> Self {
        self.with(|plan| plan.self_writes = Some(writes.clone()))
    }

    /// Delivers every object again each `period`, from the store, as an update that
    /// [`is_resync`](Change::is_resync). Zero turns it off.
    pub fn resync(self, period: Duration) -> Self {
        self.with(|plan| plan.resync = Some(period).filter(|period| !period.is_zero()))
    }

    /// The window of its [`batches`](Self::batches), in place of each entry's. Zero gives one for each change.
    pub fn debounce(self, window: Duration) -> Self {
        self.with(|plan| plan.debounce = Some(window))
    }

    /// Subscribes now, whenever the stream is first polled.
    pub fn start(self) -> Subscription<K> {
        let when_full = match (self.plan.when_full, self.plan.is_unique) {
            (None, false) => WhenFull::Coalesce(0),
            (None | Some(WhenFull::Coalesce(_)), true) => WhenFull::Drop(DEFAULT_QUEUE),
            (Some(chosen), _) => chosen,
        };
        Subscription::new(self.plan.join(when_full))
    }

    /// Subscribes now, for debounced batches in place of single changes. A reader that falls behind gets
    /// larger batches, and loses nothing.
    pub fn batches(mut self) -> Batches {
        self.plan.extras = Extras { entry_synced: true, states: false, ..self.plan.extras };
        let window = self.plan.debounce;
        Batches::new(self.plan.join(WhenFull::Coalesce(DEFAULT_QUEUE)), window)
    }

    /// Calls `see` for every change from now on that passes the filters; set none to see them all. It runs
    /// on the writer's task, after the store is updated, and must not block.
    ///
    /// Nothing waits for an observer, so replay, states, resync and `unique` do not apply, and a self-write
    /// is dropped only if its response came before its echo.
    pub fn observe(self, see: impl Fn(&Change<K>) + Send + Sync + 'static) -> Observer {
        let Plan { hub, interest, sieve, self_writes, .. } = self.plan;
        Observer::new(
            hub,
            Observing { interest, sieve, self_writes, see: Box::new(move |change| see(&change.cast())) },
        )
    }
}

impl Plan {
    fn join(self, when_full: WhenFull) -> Reader {
        let mailbox = Arc::new(Mailbox::new(self.interest, self.extras, when_full));
        {
            let mut registry = self.hub.registry().write();
            if registry.is_closed {
                mailbox.close();
            } else {
                mailbox.join(&registry.topics);
                registry.mailboxes.push(mailbox.clone());
            }
        }
        Reader {
            hub: self.hub,
            mailbox,
            sieve: self.sieve,
            holding: self.self_writes.map(Holding::new),
            seen: self.is_unique.then(Seen::default),
            resync: self.resync.map(|period| (period, Instant::now().checked_add(period))),
            makes_batches: self.extras.entry_synced,
            ready: Default::default(),
            count: 0,
        }
    }
}

impl<K> Clone for Subscribe<K> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), decodes_to: PhantomData }
    }
}

impl<K> fmt::Debug for Subscribe<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribe").field("interest", &self.plan.interest).finish_non_exhaustive()
    }
}

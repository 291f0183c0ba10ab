//! Checks the ways to follow the cache other than a replay: observers, frozen views, and subscriptions that
//! start from a view or its revision.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use kubecache::{
    Cache, Change, Notice, Revision, Store,
    changes::{Observer, Subscription},
};

use super::{ENTRIES, World};
use crate::{
    Mirror, Versions,
    mirror::{follow, versions_readable},
};

pub(super) struct Followers {
    /// The changes that the observer has received since the last check.
    observed: Arc<Mutex<Vec<Change>>>,
    _observer: Observer,
    /// The state of each entry, rebuilt from the observed changes.
    rebuilt: [Versions; ENTRIES.len()],
    /// A subscription to every entry, with the revision of the last change that it delivered.
    everything: (Subscription, Option<Revision>),
    /// Frozen views, each with its entry's key and what it held when it was frozen.
    views: Vec<(&'static str, Store, Versions)>,
}

impl Followers {
    pub(super) fn of(cache: &Cache) -> Self {
        let observed = Arc::<Mutex<Vec<Change>>>::default();
        let heard = observed.clone();
        let observe =
            move |change: &Change| heard.lock().unwrap_or_else(PoisonError::into_inner).push(change.clone());
        Self {
            observed,
            _observer: cache.subscribe().observe(observe),
            rebuilt: Default::default(),
            everything: (cache.subscribe().start(), None),
            views: Vec::new(),
        }
    }
}

impl World {
    pub(super) fn freeze(&mut self, key: &'static str) -> Result<String> {
        let view = self.cache.store_named(key)?.freeze();
        let held = versions_readable(&view)?;
        self.followers.views.push((key, view, held));
        Ok(format!("freeze {key}"))
    }

    /// Adds a subscriber that begins with one of the views.
    pub(super) fn resume(&mut self) -> Result<String> {
        let Some((key, view, _)) = self.random.choice(&self.followers.views) else {
            return Ok("no view to resume from".into());
        };
        let subscribe = self.cache.store_named(key)?.subscribe();
        let revision = view.revision().context("a view has no revision")?;
        let (how, subscription) = match self.random.u32(..3) {
            0 => ("the view", subscribe.since(view.reader()).start()),
            // A union of one is a view without a revision, so it is compared with the store.
            1 => {
                let union = kubecache_store::Union::new(view.collection());
                let union = union.with(None, view.reader().clone(), kubecache_store::Membership::Required);
                ("its differences", subscribe.since(&(Arc::new(union) as _)).start())
            }
            _ => ("its revision", subscribe.start_after(revision)?),
        };
        self.mirrors.push((key, Mirror::after(view, subscription)?));
        Ok(format!("resume {key} at {revision} from {how}"))
    }

    /// Reads a little of the subscription to everything, which must keep to the order of revisions.
    pub(super) fn read_across_kinds(&mut self) -> Result<String> {
        let (subscription, last) = &mut self.followers.everything;
        for change in subscription.drain().take(self.random.usize(1..20)).filter_map(Notice::into_change) {
            let before = std::mem::replace(last, change.revision());
            ensure!(before < change.revision(), "out of order: {change:?} after revision {before:?}");
        }
        Ok("the subscriber to everything reads".into())
    }

    /// Checks that the observer's state equals each store's, and that no frozen view has changed.
    pub(super) fn check_followers(&mut self) -> Result<()> {
        let Followers { observed, rebuilt, views, .. } = &mut self.followers;
        let observed = std::mem::take(&mut *observed.lock().unwrap_or_else(PoisonError::into_inner));
        for ((key, _), rebuilt) in ENTRIES.into_iter().zip(rebuilt) {
            for change in observed.iter().filter(|change| change.object().entry() == key) {
                follow(rebuilt, change).context("the observer")?;
            }
            let held = versions_readable(&self.cache.store_named(key)?)?;
            ensure!(*rebuilt == held, "observer differs: it has {rebuilt:?}, and {key} holds {held:?}");
        }
        for (key, view, then) in views {
            ensure!(versions_readable(view)? == *then, "a view of {key} has changed since it held {then:?}");
        }
        Ok(())
    }
}

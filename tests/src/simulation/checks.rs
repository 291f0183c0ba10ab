//! The invariants that the simulation checks.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use kubecache::State;
use serde_json::Value;

use super::{ANCHORS, ENTRIES, NAMESPACES, World};
use crate::{versions_held, versions_served};

/// Two entries that each probe and watch once a second, with room for the fallbacks of one attempt.
const REQUESTS_A_SECOND: f64 = 5.0;
const BURST: f64 = 20.0;

impl World {
    pub(super) fn check_no_partial_read(&self) -> Result<()> {
        for key in ["configmaps", "web"] {
            let store = self.cache.store_named(key)?;
            let listing = store.query().partial()?;
            for namespace in NAMESPACES {
                for anchor in ANCHORS {
                    let is_listed = listing
                        .iter()
                        .any(|object| (object.namespace(), object.name()) == (namespace, anchor));
                    let is_denied = matches!(store.get(namespace, anchor), Ok(None))
                        || (listing.coverage().covers(namespace) && !is_listed);
                    ensure!(!is_denied, "partial read: {key} says that {namespace}/{anchor} does not exist");
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_no_tight_loop(&self, passed: Duration) -> Result<()> {
        let mut counts = BTreeMap::<_, f64>::new();
        for request in
            self.api.take_requests().into_iter().filter(|request| request.parameter("continue").is_none())
        {
            *counts
                .entry((request.uri.split('?').next().map(String::from), request.namespace))
                .or_default() += 1.0;
        }
        for (target, count) in counts {
            ensure!(
                count <= BURST + REQUESTS_A_SECOND * passed.as_secs_f64(),
                "tight loop: {count} requests for {target:?} in {passed:?}"
            );
        }
        Ok(())
    }

    pub(super) fn check_convergence(&mut self) -> Result<()> {
        for ((key, kind), scope) in ENTRIES.into_iter().zip(&self.scopes) {
            let store = self.cache.store_named(key)?;
            ensure!(store.state() == State::Ready, "not healed: {key} is {:?}", store.health());
            let belongs = |object: &Value| {
                scope.iter().any(|name| object["metadata"]["namespace"] == *name)
                    && (key != "web" || object["metadata"]["labels"]["app"] == "web")
            };
            let (held, served) =
                (versions_held(&store)?, versions_served(self.api.objects(kind).into_iter().filter(belongs)));
            ensure!(held == served, "store differs: {key} holds {held:?}, and the server {served:?}");
            for (_, mirror) in self.mirrors.iter_mut().filter(|(followed, _)| *followed == key) {
                let rebuilt = mirror.read(usize::MAX).context(key)?;
                ensure!(
                    *rebuilt == served,
                    "subscriber differs: {key} gave {rebuilt:?}, and the server has {served:?}"
                );
            }
        }
        let store = self.cache.store_named("configmaps")?;
        let (by_index, by_label) =
            (store.query().index("app", "web").keys()?, store.query().labels("app=web").keys()?);
        ensure!(by_index == by_label, "index differs: {by_index:?} against {by_label:?}");
        Ok(())
    }
}

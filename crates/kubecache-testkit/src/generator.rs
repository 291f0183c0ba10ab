//! Seeded clusters that look like production.

mod churn;
mod dice;
mod managed;
mod platform;
mod pod;
mod workload;

use std::collections::BTreeSet;

pub use churn::Churn;
use dice::Dice;
use serde_json::Value;
use workload::Workload;

const PODS_PER_NODE: usize = 50;

/// Generates the objects of a realistic cluster.
///
/// The cluster has namespaces, nodes, and Deployments of very different sizes. Each Deployment comes with its
/// ReplicaSets, pods of about 9.6 KB, configuration and events. There are also a few objects of every other
/// built-in kind. A real API server accepts them all, and the same settings always give the same objects.
///
/// ```
/// use kubecache_testkit::{FakeApi, Generator};
///
/// let (api, generator) = (FakeApi::new(), Generator::new(7, 10));
/// api.load(generator.objects())?;
/// let before = api.objects("pods");
/// assert_eq!(before.len(), 10);
///
/// // A rollout replaces pods, and keeps their number.
/// generator.churn().roll_out(&api)?;
/// assert_ne!(api.objects("pods"), before);
/// assert_eq!(api.objects("pods").len(), 10);
/// # Ok::<(), kubecache_diagnostics::Cause>(())
/// ```
///
/// Names are random, so a test should look them up instead of spelling them out. Use
/// [`FakeApi::apply`](crate::FakeApi::apply) for objects whose content matters to the test.
#[derive(Clone, Debug)]
pub struct Generator {
    seed: u64,
    pods: usize,
    most_replicas: usize,
}

impl Generator {
    /// Describes a cluster with this many pods. A different `seed` gives different names and contents.
    pub fn new(seed: u64, pods: usize) -> Self {
        Self { seed, pods, most_replicas: (pods / 10).max(3) }
    }

    /// Gives every pod its own Deployment. This is the worst case for the cache's compression, which relies
    /// on similar siblings.
    #[must_use]
    pub fn with_single_replicas(mut self) -> Self {
        self.most_replicas = 1;
        self
    }

    /// Yields every object, each after its namespace and its owner. Objects are generated lazily, with uids,
    /// creation times and managedFields. The first namespace is `default`.
    pub fn objects(&self) -> impl Iterator<Item = Value> + Send + use<> {
        let (namespaces, nodes) = (self.namespaces(), self.nodes());
        let mut dice = Dice::new(self.seed, "platform");
        let mut shared: Vec<_> = namespaces.iter().map(|name| platform::namespace(&mut dice, name)).collect();
        shared.extend(platform::cluster_wide(&mut dice));
        shared.extend(namespaces.iter().flat_map(|namespace| platform::in_namespace(&mut dice, namespace)));
        let machines = (0..nodes).map(move |number| platform::node(&mut dice, number));
        let workloads = self.workloads().flat_map(move |workload| workload.objects(nodes));
        shared.into_iter().chain(machines).chain(workloads).map(managed::with_managed_fields)
    }

    /// Returns a source of further changes to this cluster, such as container restarts and rollouts.
    pub fn churn(&self) -> Churn {
        Churn::new(Dice::new(self.seed, "churn"), self.workloads().collect(), self.nodes())
    }

    fn nodes(&self) -> usize {
        (self.pods / PODS_PER_NODE).max(1)
    }

    fn namespaces(&self) -> Vec<String> {
        let mut dice = Dice::new(self.seed, "namespaces");
        let mut names = vec!["default".to_owned()];
        while names.len() < (self.pods / 100).clamp(3, 50) {
            let name = format!("{}-{}", dice.noun(), dice.pick(&["prod", "prod", "staging", "dev"]));
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    fn workloads(&self) -> impl Iterator<Item = Workload> + Send + use<> {
        let (namespaces, most_replicas, mut left) = (self.namespaces(), self.most_replicas, self.pods);
        let (mut dice, mut taken) = (Dice::new(self.seed, "workloads"), BTreeSet::new());
        std::iter::from_fn(move || {
            // Most Deployments are small, yet most pods belong to the large ones.
            let sizes = match dice.between(1..=1000) {
                1..=700 => 1..=3,
                701..=920 => 4..=12,
                921..=993 => 13..=60,
                _ => 100..=500,
            };
            let replicas =
                Some(dice.between(sizes).min(most_replicas).min(left)).filter(|&replicas| replicas > 0)?;
            left -= replicas;
            // The first namespaces are the busiest.
            let reach = dice.between(0..=namespaces.len() - 1);
            let namespace = &namespaces[dice.between(0..=reach)];
            let name = std::iter::repeat_with(|| dice.service_name())
                .find(|name| taken.insert((namespace.clone(), name.clone())))?;
            Some(Workload { seed: dice.seed(), namespace: namespace.clone(), name, replicas, revision: 0 })
        })
    }
}

use std::collections::BTreeSet;

use crate::{Collection, FieldSelector, PartitionStatus, Selector, Shard, State, internal::NO_NAMESPACE};

/// The namespaces, selectors and shard that an answer includes. Within them, an object that is missing from
/// the answer does not exist. Outside them, the answer says nothing either way.
///
/// Only what is known counts: a namespace that is still loading is not covered yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// Whether every namespace is covered, apart from those that belong to another [`shard`](Self::shard).
    pub cluster_wide: bool,
    /// The namespaces that are covered, if not all are.
    pub namespaces: BTreeSet<String>,
    /// Namespaces that were tried and are forbidden.
    pub denied: BTreeSet<String>,
    /// Candidate namespaces that were not tried, because of the limit on partitions.
    pub skipped: BTreeSet<String>,
    /// Objects that do not match this label selector are not covered.
    pub labels: Selector,
    /// Objects that do not match this field selector are not covered. It includes both the requirements that
    /// the server applies and those that the cache does.
    pub fields: FieldSelector,
    /// If this is set, the objects of other shards are not covered.
    pub shard: Option<Shard>,
}

impl Coverage {
    /// Computes what these partitions of a collection cover.
    pub fn new(collection: &Collection, partitions: &[PartitionStatus]) -> Self {
        let fields = collection.fields().clone().and(collection.local_fields().clone());
        let mut coverage = Self {
            labels: collection.labels().clone(),
            fields,
            shard: collection.shard(),
            ..Self::default()
        };
        for partition in partitions {
            match (partition.health.state(), &partition.namespace) {
                (state, None) => coverage.cluster_wide |= state.is_synced(),
                (_, Some(namespace))
                    if namespace == NO_NAMESPACE || collection.is_in_another_shard(namespace) => {}
                (state, Some(namespace)) if state.is_synced() => {
                    coverage.namespaces.extend([namespace.clone()])
                }
                (State::Forbidden, Some(namespace)) => coverage.denied.extend([namespace.clone()]),
                _ => {}
            }
        }
        coverage
    }

    /// Adds what another partition of the same collection covers.
    pub(crate) fn extend(&mut self, other: Self) {
        self.cluster_wide |= other.cluster_wide;
        self.namespaces.extend(other.namespaces);
        self.denied.extend(other.denied);
    }

    /// Whether `namespace` is covered.
    pub fn covers(&self, namespace: &str) -> bool {
        (self.cluster_wide || self.namespaces.contains(namespace))
            && self.shard.is_none_or(|shard| shard.may_hold_in(namespace))
    }
}

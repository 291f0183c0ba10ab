//! A set of relations, and the indexes that they need.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, LazyLock},
};

use kubecache_store::{Collection, Index, Object, Resource};

use crate::{
    Relation, built_in,
    referrer::{Referrer, TargetKind, is_same_kind},
    selected::SelectedBy,
};

/// The name of the relation from an object to its owners. It needs no index of its own, because every store
/// already indexes ownerReferences.
pub(crate) const OWNER: &str = "owner";

/// The set of relations that a cache indexes. It is cheap to clone.
///
/// This does not watch anything. A query fails if it needs a kind that is not watched, so watch all of
/// [`kinds`](Self::kinds), or narrow the query with [`Graph::only`](crate::Graph::only).
#[derive(Clone)]
#[must_use]
pub struct Relations(pub(crate) Arc<[Indexed]>);

#[derive(Clone)]
pub(crate) struct Indexed {
    pub(crate) referrer: Arc<Referrer>,
    pub(crate) index: Index,
    /// Cached answers to which objects select a given set of labels. It is `None` except in a cache's own
    /// copy of the relations.
    pub(crate) selected_by: Option<Arc<SelectedBy>>,
}

/// Creates a single index for referrers of different kinds, which picks the referrer by each object's kind.
/// That way it can be added to an entry that was given by name, before discovery has resolved its kind.
fn share_an_index(name: &str, referrers: Vec<Referrer>) -> impl Iterator<Item = Indexed> + use<> {
    let referrers: Vec<_> = referrers.into_iter().map(Arc::new).collect();
    let all = referrers.clone();
    let index = Index::from_fn(name, move |object: &Object| {
        let referrer =
            all.iter().find(|referrer| is_same_kind(&referrer.resource, object.collection().resource()));
        referrer.map_or(Ok(Vec::new()), |referrer| referrer.index_keys(object))
    });
    referrers.into_iter().map(move |referrer| Indexed { referrer, index: index.clone(), selected_by: None })
}

impl Relations {
    /// Only the `owner` relation. It costs nothing, because every store already indexes ownerReferences.
    pub fn owners() -> Self {
        Self(Arc::default())
    }

    /// The `owner` relation, and the references and label selectors of Kubernetes' built-in kinds.
    ///
    /// | Relation | From | To |
    /// |---|---|---|
    /// | `owner` | Any kind | Its owners |
    /// | `config-map`, `secret`, `claim`, `service-account`, `node` | Kinds with a pod spec | What it names |
    /// | `secret` | Ingresses, ServiceAccounts, PersistentVolumes, StorageClasses | Secrets |
    /// | `service-selector` | Services | The pods that they select |
    /// | `budget-selector` | PodDisruptionBudgets | The pods that they select |
    /// | `policy-selector` | NetworkPolicies | The pods that they select |
    /// | `service` | EndpointSlices, Ingresses | Services |
    /// | `ingress-class` | Ingresses | IngressClasses |
    /// | `volume` | PersistentVolumeClaims | PersistentVolumes |
    /// | `storage-class` | PersistentVolumeClaims, PersistentVolumes | StorageClasses |
    /// | `scale-target` | HorizontalPodAutoscalers | What they scale |
    /// | `role` | RoleBindings, ClusterRoleBindings | Roles or ClusterRoles |
    /// | `service-account` | RoleBindings, ClusterRoleBindings | ServiceAccounts |
    /// | `event` | Events | The objects that they are about |
    ///
    /// The kinds with a pod spec are Pods, PodTemplates, and the workloads that have a pod template.
    pub fn builtin() -> Self {
        static BUILT_IN: LazyLock<Relations> =
            LazyLock::new(|| Relations(share_an_index("relations", built_in::referrers()).collect()));
        BUILT_IN.clone()
    }

    /// Returns these relations with `relation` added.
    pub fn with(self, relation: Relation) -> Self {
        let name = format!("relation {} ({})", relation.0.pointers[0].relation, self.0.len());
        Self(self.0.iter().cloned().chain(share_an_index(&name, vec![relation.0])).collect())
    }

    /// The relations' names, sorted.
    pub fn names(&self) -> BTreeSet<&str> {
        let pointers = self.0.iter().flat_map(|indexed| &indexed.referrer.pointers);
        pointers.map(|pointer| &*pointer.relation).chain([OWNER]).collect()
    }

    /// Every kind at either end of a relation, without duplicates. Watch them all to get answers with no
    /// gaps. Kinds that only the objects themselves name, such as those of owners, are not included.
    pub fn kinds(&self) -> Vec<Resource> {
        let mut kinds = Vec::<Resource>::new();
        for kind in self.mentioned_kinds() {
            if kinds.iter().all(|known| !is_same_kind(known, kind)) {
                kinds.push(kind.clone());
            }
        }
        kinds
    }

    pub(crate) fn kind_called(&self, group: &str, kind: &str) -> Option<&Resource> {
        self.mentioned_kinds().find(|known| (known.kind(), known.group()) == (kind, group))
    }

    fn mentioned_kinds(&self) -> impl Iterator<Item = &Resource> {
        self.0.iter().flat_map(|Indexed { referrer, .. }| {
            let targets = referrer.pointers.iter().filter_map(|pointer| match &pointer.to {
                TargetKind::Fixed(to) => Some(to),
                TargetKind::Stated(_) => None,
            });
            [&referrer.resource].into_iter().chain(targets)
        })
    }

    /// Returns the indexes that a store of `kind` needs for these relations. Add them to any store that you
    /// create yourself, such as a fake one.
    pub fn indexes_for(&self, kind: &Resource) -> Vec<Index> {
        self.indexes_in(&Collection::new("", kind.clone()), true)
    }

    pub(crate) fn indexes_in(&self, collection: &Collection, is_kind_known: bool) -> Vec<Index> {
        let is_needed = |Indexed { referrer, .. }: &&Indexed| {
            referrer.can_be_read_in(collection)
                && (!is_kind_known || is_same_kind(&referrer.resource, collection.resource()))
        };
        let mut indexes: Vec<_> =
            self.0.iter().filter(is_needed).map(|indexed| indexed.index.clone()).collect();
        indexes.dedup();
        indexes
    }
}

impl fmt::Debug for Relations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relations").field(&self.names()).finish()
    }
}

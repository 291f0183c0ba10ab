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

/// The relation of an object to its owners, which every store indexes anyway.
pub(crate) const OWNER: &str = "owner";

/// The relations that a cache keeps. It is cheap to clone.
#[derive(Clone)]
#[must_use]
pub struct Relations(pub(crate) Arc<[Indexed]>);

#[derive(Clone)]
pub(crate) struct Indexed {
    pub(crate) referrer: Arc<Referrer>,
    pub(crate) index: Index,
    /// Only the copy that a cache has remembers answers.
    pub(crate) selected_by: Option<Arc<SelectedBy>>,
}

/// One index for referrers of different kinds. An entry that is given by name gets it before its kind is known.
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
    /// Only `owner`, which costs nothing.
    pub fn owners() -> Self {
        Self(Arc::default())
    }

    /// Owners, and what Kubernetes' own kinds name and select.
    ///
    /// | Relation | From | To |
    /// |---|---|---|
    /// | `owner` | Any kind | Its owners |
    /// | `config-map`, `secret`, `claim`, `service-account`, `node` | Pods, PodTemplates, and the workloads that have a pod template | What the pod spec names |
    /// | `secret` | Ingresses, ServiceAccounts, PersistentVolumes, StorageClasses | Secrets |
    /// | `service-selector`, `budget-selector`, `policy-selector` | Services, PodDisruptionBudgets, NetworkPolicies | The pods that they select |
    /// | `service` | EndpointSlices, Ingresses | Services |
    /// | `ingress-class` | Ingresses | IngressClasses |
    /// | `volume` | PersistentVolumeClaims | PersistentVolumes |
    /// | `storage-class` | PersistentVolumeClaims, PersistentVolumes | StorageClasses |
    /// | `scale-target` | HorizontalPodAutoscalers | What they scale |
    /// | `role`, `service-account` | RoleBindings, ClusterRoleBindings | Roles or ClusterRoles, and ServiceAccounts |
    /// | `event` | Events | The objects that they are about |
    pub fn builtin() -> Self {
        static BUILT_IN: LazyLock<Relations> =
            LazyLock::new(|| Relations(share_an_index("relations", built_in::referrers()).collect()));
        BUILT_IN.clone()
    }

    /// These and one more.
    pub fn with(self, relation: Relation) -> Self {
        let name = format!("relation {} ({})", relation.0.pointers[0].relation, self.0.len());
        Self(self.0.iter().cloned().chain(share_an_index(&name, vec![relation.0])).collect())
    }

    /// The relations' names, sorted.
    pub fn names(&self) -> BTreeSet<&str> {
        let pointers = self.0.iter().flat_map(|indexed| &indexed.referrer.pointers);
        pointers.map(|pointer| &*pointer.relation).chain([OWNER]).collect()
    }

    /// Every kind at either end of one, once. Watch them all to get answers with no gaps.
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

    /// The indexes that a store of `kind` needs, such as a fake one.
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

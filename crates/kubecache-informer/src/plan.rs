//! Which partitions an entry should have. This is a pure function of its scope and of what the server has refused.

use std::collections::BTreeSet;

use kubecache_diagnostics::{Cause, Resource};
use kubecache_store::{
    Membership,
    internal::{NO_NAMESPACE, PartitionSet},
};

use crate::scope::ResolvedScope;

/// How an entry chooses namespaces to try ("candidates") when its cluster-wide list is forbidden.
#[derive(Clone, Debug)]
pub struct CandidateRules {
    /// The client's namespace, which is always a candidate.
    pub own_namespace: String,
    /// The most namespaces that one entry watches individually.
    pub max_partitions: usize,
}

/// What is known once the server has refused the cluster-wide list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NamespaceFallback {
    pub(crate) refusal: Cause,
    pub(crate) search: NamespaceSearch,
}

/// The progress of listing the cluster's namespaces, to find more candidates.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NamespaceSearch {
    Running,
    /// The set is empty if the user may not list namespaces.
    Found(BTreeSet<String>),
    /// The list kept failing, and the entry no longer waits for it.
    Failed(Cause),
}

/// Whether a refusal of the cluster-wide list leads to trying single namespaces.
pub(crate) fn may_fall_back(scope: &ResolvedScope, resource: &Resource) -> bool {
    matches!(scope, ResolvedScope::Widest(_)) && resource.is_namespaced()
}

/// Computes an entry's partitions. `current` is the previous plan, whose namespaces are kept in preference to
/// new ones if not all fit.
pub(crate) fn plan(
    scope: &ResolvedScope,
    resource: &Resource,
    fallback: Option<&NamespaceFallback>,
    rules: &CandidateRules,
    current: &PartitionSet,
) -> PartitionSet {
    let watched = match (scope, fallback) {
        (ResolvedScope::Widest(given), Some(fallback)) if resource.is_namespaced() => {
            return plan_candidates(given, fallback, rules, current);
        }
        (ResolvedScope::Namespaces(names), _) if resource.is_namespaced() => {
            names.iter().map(|name| (Some(name.clone()), Membership::Required)).collect()
        }
        _ => [(None, Membership::Required)].into(),
    };
    PartitionSet { watched, ..PartitionSet::default() }
}

fn plan_candidates(
    given: &BTreeSet<String>,
    fallback: &NamespaceFallback,
    rules: &CandidateRules,
    current: &PartitionSet,
) -> PartitionSet {
    let none = BTreeSet::new();
    let found = if let NamespaceSearch::Found(names) = &fallback.search { names } else { &none };
    let named = given.iter().chain([&rules.own_namespace]);
    let is_first_choice = current.refusal.is_none() || current.is_searching;
    PartitionSet {
        refusal: Some(fallback.refusal.clone()),
        is_searching: fallback.search == NamespaceSearch::Running,
        ..choose(named, found, is_first_choice, rules, current)
    }
}

/// Computes the partitions of a namespaced kind whose scope is a label selector. `matching` is `None` until
/// the matching namespaces are known.
pub(crate) fn plan_labelled(
    matching: Option<&BTreeSet<String>>,
    rules: &CandidateRules,
    current: &PartitionSet,
) -> PartitionSet {
    match matching {
        None => PartitionSet { awaits_namespaces: true, ..PartitionSet::default() },
        Some(names) if names.is_empty() => PartitionSet {
            watched: [(Some(NO_NAMESPACE.into()), Membership::Required)].into(),
            ..PartitionSet::default()
        },
        Some(names) => {
            choose([], names, current.awaits_namespaces || current.watched.is_empty(), rules, current)
        }
    }
}

/// Chooses as many candidates as fit: the `named` ones, then those in `found` that are already watched, and
/// then the rest. The entry waits for the namespaces of its first choice to load, but not for those added
/// later.
fn choose<'n>(
    named: impl IntoIterator<Item = &'n String>,
    found: &'n BTreeSet<String>,
    is_first_choice: bool,
    rules: &CandidateRules,
    current: &PartitionSet,
) -> PartitionSet {
    let membership_now = |name: &String| current.watched.get(&Some(name.clone())).copied();
    let newcomer = if is_first_choice { Membership::Candidate } else { Membership::LateCandidate };
    let mut set = PartitionSet::default();
    for name in
        named.into_iter().chain(found.iter().filter(|name| membership_now(name).is_some())).chain(found)
    {
        let namespace = Some(name.clone());
        if set.watched.len() < rules.max_partitions || set.watched.contains_key(&namespace) {
            set.watched.insert(namespace, membership_now(name).unwrap_or(newcomer));
        } else {
            set.skipped.insert(name.clone());
        }
    }
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &str) -> BTreeSet<String> {
        names.split_whitespace().map(Into::into).collect()
    }

    /// Plans with a limit of three partitions. `found` is `None` until the cluster-wide list has been
    /// refused.
    fn plan_pods(scope: &ResolvedScope, found: Option<&str>, current: &PartitionSet) -> PartitionSet {
        let fallback = found.map(|found| NamespaceFallback {
            refusal: Cause::from_status(403, "no"),
            search: NamespaceSearch::Found(names(found)),
        });
        let rules = CandidateRules { own_namespace: "own".into(), max_partitions: 3 };
        plan(scope, &Resource::namespaced("v1", "Pod", "pods"), fallback.as_ref(), &rules, current)
    }

    fn describe(set: &PartitionSet) -> Vec<String> {
        let describe = |(name, membership): (&Option<String>, _)| {
            format!("{} {membership:?}", name.as_deref().unwrap_or("*"))
        };
        set.watched.iter().map(describe).collect()
    }

    #[test]
    fn only_the_widest_scope_falls_back_and_only_once_it_is_refused() {
        let none = PartitionSet::default();
        let widest = ResolvedScope::Widest(names("given"));
        assert_eq!(describe(&plan_pods(&widest, None, &none)), ["* Required"]);
        assert_eq!(describe(&plan_pods(&widest, Some(""), &none)), ["given Candidate", "own Candidate"]);
        assert_eq!(describe(&plan_pods(&ResolvedScope::Cluster, Some("a"), &none)), ["* Required"]);
        let named = plan_pods(&ResolvedScope::Namespaces(names("a b")), Some("c"), &none);
        assert_eq!((describe(&named), named.refusal), (vec!["a Required".into(), "b Required".into()], None));
    }

    #[test]
    fn a_cluster_scoped_kind_has_one_partition_whatever_the_scope() {
        let rules = CandidateRules { own_namespace: "own".into(), max_partitions: 3 };
        let (scope, nodes) =
            (ResolvedScope::Namespaces(names("a")), Resource::cluster_scoped("v1", "Node", "nodes"));
        assert_eq!(describe(&plan(&scope, &nodes, None, &rules, &PartitionSet::default())), ["* Required"]);
    }

    #[test]
    fn at_the_limit_given_namespaces_come_first_and_watched_ones_keep_their_place() {
        let scope = ResolvedScope::Widest(names("given"));
        let first = plan_pods(&scope, Some("m n"), &PartitionSet::default());
        assert_eq!(describe(&first), ["given Candidate", "m Candidate", "own Candidate"]);
        let second = plan_pods(&scope, Some("a m n"), &first);
        assert_eq!((describe(&second), &second.skipped), (describe(&first), &names("a n")));
        let third = plan_pods(&scope, Some("a n"), &second);
        assert_eq!(describe(&third), ["a LateCandidate", "given Candidate", "own Candidate"]);
    }
}

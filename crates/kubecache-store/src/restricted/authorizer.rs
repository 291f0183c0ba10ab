//! The interface through which a restricted store asks what its viewer may read.

use std::{collections::BTreeSet, pin::Pin};

use kubecache_diagnostics::{Cause, CauseKind, Health, Resource, State, Verb};

/// The rights of one viewer. No method may block. Any of them may run the user's code, so do not call them
/// with a lock held.
pub trait Authorizer: Send + Sync + 'static {
    /// Checks exactly this right, in one namespace or cluster-wide. If the answer is not known yet, starts an
    /// access review. Most callers want [`decide`](Self::decide), which also considers the related rights.
    fn authorize(&self, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision;

    /// Whether the program has granted the viewer all read access to `resource` in `namespace`. Such a grant
    /// overrides any review.
    fn is_granted(&self, resource: &Resource, namespace: &str) -> bool {
        let _ = (resource, namespace);
        false
    }

    /// The namespaces in which to check the viewer's rights, for a read that names no namespace.
    fn namespaces(&self, resource: &Resource) -> KnownNamespaces;

    /// Whether the rights in all namespaces of this entry were decided so recently that those decisions are
    /// still cached. If so, a pending review must be for a new namespace.
    fn has_tried_all_namespaces(&self, verb: Verb, entry: &str) -> bool {
        let _ = (verb, entry);
        false
    }

    /// Makes [`has_tried_all_namespaces`](Self::has_tried_all_namespaces) true for a while.
    fn note_all_namespaces_tried(&self, verb: Verb, entry: &str) {
        let _ = (verb, entry);
    }

    /// Completes when a review changes a decision at any time after this call.
    fn changed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>>;

    /// Decides whether the viewer has both `list` and `verb` in `place`. A cluster-wide right applies in
    /// every namespace.
    fn decide(&self, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision {
        let namespace = place.namespace().filter(|_| resource.is_namespaced());
        if namespace.is_some_and(|namespace| self.is_granted(resource, namespace)) {
            return Decision::Allowed;
        }
        let decide = |verb| match self.authorize(verb, resource, Place::ClusterWide) {
            Decision::Denied(_) if namespace.is_some() => self.authorize(verb, resource, place),
            cluster_wide => cluster_wide,
        };
        match decide(Verb::List) {
            Decision::Allowed if verb != Verb::List => decide(verb),
            listing => listing,
        }
    }
}

/// Where a right is checked.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// In all namespaces at once, or for a cluster-scoped kind.
    ClusterWide,
    /// In a namespace that the viewer has named, or already knows of.
    Named(&'a str),
    /// In a namespace that the cache checks on its own, for a read of all namespaces. Later answers must not
    /// reveal that check. If the viewer named the namespace and got a cached denial immediately, they could
    /// infer that it holds objects.
    Tried(&'a str),
}

impl<'a> Place<'a> {
    /// Returns the place for a namespace that the viewer has named. As in Kubernetes, the empty name means
    /// all namespaces.
    pub fn named(namespace: &'a str) -> Self {
        if namespace.is_empty() { Self::ClusterWide } else { Self::Named(namespace) }
    }

    /// The namespace, or `None` if the place is cluster-wide.
    pub fn namespace(self) -> Option<&'a str> {
        match self {
            Self::ClusterWide => None,
            Self::Named(namespace) | Self::Tried(namespace) => Some(namespace),
        }
    }
}

/// Whether the viewer has one right, as far as that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The viewer has the right.
    Allowed,
    /// The access review has not finished yet.
    Pending,
    /// The viewer lacks this verb.
    Denied(Verb),
    /// The access review failed, which counts as a denial. The text names the cause and the remedy, and is
    /// safe to show to the viewer.
    Failed(std::sync::Arc<str>),
}

impl Decision {
    /// Returns the health that the viewer sees in a place with this decision: loading or forbidden. `None` if
    /// reading is allowed.
    pub fn refusal(&self, resource: &Resource) -> Option<Health> {
        self.refusal_of(&resource.to_string())
    }

    /// `what` names the resource in the message, and may include the place, as in "pods cluster-wide".
    pub(super) fn refusal_of(&self, what: &str) -> Option<Health> {
        let (state, kind, message) = match self {
            Self::Allowed => return None,
            Self::Pending => {
                (State::Loading, CauseKind::WaitingForReview, "the viewer's rights are being reviewed".into())
            }
            Self::Denied(verb) => {
                let message = format!("the viewer may not {verb} {what}; grant them `{verb}` on it");
                (State::Forbidden, CauseKind::ViewerDenied, message)
            }
            Self::Failed(problem) => (State::Forbidden, CauseKind::ReviewFailed, problem.to_string()),
        };
        Some(Health::new(state, Some(Cause::new(kind, message))))
    }
}

/// Namespaces in which a viewer may have rights.
#[derive(Debug, Default)]
pub struct KnownNamespaces {
    /// Their names.
    pub names: BTreeSet<String>,
    /// Whether `names` is complete. If not, the namespaces of the store's objects are checked too.
    pub are_all: bool,
    /// Whether the cluster's namespaces are still loading, and will be added to `names` afterwards.
    pub are_loading: bool,
}

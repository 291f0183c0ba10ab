//! Who says what a viewer may read.

use std::{collections::BTreeSet, pin::Pin};

use kubecache_diagnostics::{Cause, CauseKind, Health, Resource, State, Verb};

/// The rights of one viewer. No method waits, and any may run the user's code.
pub trait Authorizer: Send + Sync + 'static {
    /// Whether the viewer has just this right, in one namespace or cluster-wide. If that is not known, this starts a review.
    fn authorize(&self, verb: Verb, resource: &Resource, place: Place<'_>) -> Decision;

    /// Whether all reading is allowed there, whatever any review says.
    fn is_granted(&self, resource: &Resource, namespace: &str) -> bool {
        let _ = (resource, namespace);
        false
    }

    /// The namespaces that are worth trying for a read that names none.
    fn namespaces(&self, resource: &Resource) -> KnownNamespaces;

    /// Whether every namespace of this entry has been decided, so lately that none of those decisions is forgotten.
    /// One that is pending must then be new.
    fn has_tried_all_namespaces(&self, verb: Verb, entry: &str) -> bool {
        let _ = (verb, entry);
        false
    }

    /// Makes [`has_tried_all_namespaces`](Self::has_tried_all_namespaces) true for a while.
    fn note_all_namespaces_tried(&self, verb: Verb, entry: &str) {
        let _ = (verb, entry);
    }

    /// Completes when a review has changed a decision, counting from this call.
    fn changed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>>;

    /// Whether the viewer may `list` there, and use `verb` too. A cluster-wide right holds in every namespace.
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

/// Where a right is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// In all namespaces at once, or for a cluster-scoped kind.
    ClusterWide,
    /// In a namespace that the viewer has named, or knows of.
    Named(&'a str),
    /// In a namespace that is tried for a read of all. No later answer may show that it was: if a denial came at once,
    /// the viewer could tell that the namespace holds objects.
    Tried(&'a str),
}

impl<'a> Place<'a> {
    /// To Kubernetes, the empty name means all namespaces.
    pub fn named(namespace: &'a str) -> Self {
        if namespace.is_empty() { Self::ClusterWide } else { Self::Named(namespace) }
    }

    /// `None` if it is cluster-wide.
    pub fn namespace(self) -> Option<&'a str> {
        match self {
            Self::ClusterWide => None,
            Self::Named(namespace) | Self::Tried(namespace) => Some(namespace),
        }
    }
}

/// What is known of one right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The viewer has it.
    Allowed,
    /// Its review is under way.
    Pending,
    /// The viewer lacks this verb.
    Denied(Verb),
    /// Its review has failed, which denies it. The text names cause and remedy, and is safe to show to the viewer.
    Failed(std::sync::Arc<str>),
}

impl Decision {
    /// How a place reads to which this decision applies, unless it is allowed.
    pub fn refusal(&self, resource: &Resource) -> Option<Health> {
        self.refusal_of(&resource.to_string())
    }

    /// `what` is a resource, and perhaps where.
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
    /// Whether the viewer has rights in no other. Otherwise those of the store's objects are tried too.
    pub are_all: bool,
    /// Whether the cluster's namespaces will be among them, once they have loaded.
    pub are_loading: bool,
}

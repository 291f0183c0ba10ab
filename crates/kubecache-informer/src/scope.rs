//! Where an entry looks for objects.

use std::collections::BTreeSet;

use kubecache_store::Selector;

/// A scope whose namespaces have been checked, with the client's own filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ResolvedScope {
    /// All namespaces, through one watch.
    #[default]
    Cluster,
    /// These namespaces, each through a watch of its own.
    Namespaces(BTreeSet<String>),
    /// The cluster if that is allowed, and otherwise these candidates and any others that are found.
    Widest(BTreeSet<String>),
    /// The namespaces whose labels match, each through a watch of its own.
    Labelled(Selector),
}

impl ResolvedScope {
    /// The scope that satisfies two callers at once, of whom `other` came second. `None` if only the whole cluster
    /// would, for which neither has asked.
    pub fn joined(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (ours, theirs) if ours == theirs => ours,
            (Self::Labelled(_), Self::Labelled(_) | Self::Namespaces(_))
            | (Self::Namespaces(_), Self::Labelled(_)) => {
                return None;
            }
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => Self::Namespaces(&ours | &theirs),
            (
                Self::Namespaces(ours) | Self::Widest(ours),
                Self::Namespaces(theirs) | Self::Widest(theirs),
            ) => Self::Widest(&ours | &theirs),
            // Going cluster-wide for good could cost the other caller the namespaces that it can read.
            (Self::Namespaces(names) | Self::Widest(names), _) | (_, Self::Widest(names)) => {
                Self::Widest(names)
            }
            (Self::Labelled(_), _) => Self::Widest(BTreeSet::new()),
            _ => Self::Cluster,
        })
    }
}

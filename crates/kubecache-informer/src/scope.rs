//! Where an entry looks for objects.

use std::collections::BTreeSet;

use kubecache_store::Selector;

/// A scope whose namespace names have been validated, and in which "the client's namespace" has been replaced
/// by its name.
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
    /// Returns a scope that satisfies two callers, where `other` is the later one's. Returns `None` if only
    /// the whole cluster would satisfy both, but neither asked for that.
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
            // Keep the fallback: with `Cluster`, a forbidden list would cost one caller the namespaces that
            // it can read.
            (Self::Namespaces(names) | Self::Widest(names), _) | (_, Self::Widest(names)) => {
                Self::Widest(names)
            }
            (Self::Labelled(_), _) => Self::Widest(BTreeSet::new()),
            _ => Self::Cluster,
        })
    }
}

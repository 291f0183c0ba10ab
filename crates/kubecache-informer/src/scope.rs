//! Where an entry looks for objects.

use std::collections::BTreeSet;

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
}

impl ResolvedScope {
    /// The scope that satisfies two callers at once, of whom `other` came second.
    #[must_use]
    pub fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => Self::Namespaces(&ours | &theirs),
            (
                Self::Namespaces(ours) | Self::Widest(ours),
                Self::Namespaces(theirs) | Self::Widest(theirs),
            ) => Self::Widest(&ours | &theirs),
            // Going cluster-wide for good could cost the other caller the namespaces that it can read.
            (Self::Namespaces(names) | Self::Widest(names), _) | (_, Self::Widest(names)) => {
                Self::Widest(names)
            }
            _ => Self::Cluster,
        }
    }
}

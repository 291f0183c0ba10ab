use kubecache_informer::internal::{CandidateRules, ResolvedScope};

use crate::{IntoSelector, SelectorError};

/// Where an entry looks for objects. Cluster-scoped kinds ignore it. The default is the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope(
    /// `None` is the client's own namespace, which is not known yet.
    pub(crate) Option<ResolvedScope>,
);

impl Default for Scope {
    fn default() -> Self {
        Self::cluster()
    }
}

impl Scope {
    /// All namespaces, through one watch. A 403 makes the entry forbidden.
    pub fn cluster() -> Self {
        Self(Some(ResolvedScope::Cluster))
    }

    /// These namespaces, each through a watch of its own. An empty list is an error, and never means all.
    pub fn namespaces(namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Some(ResolvedScope::Namespaces(namespaces.into_iter().map(Into::into).collect())))
    }

    /// The namespaces whose labels match, each through a watch of its own, as their labels change. This needs `list`
    /// and `watch` on namespaces.
    ///
    /// One that is forbidden is left out of listings, and so is one that has only just come to match, until it has
    /// loaded. The coverage tells. If none match, the entry is ready and empty.
    ///
    /// # Errors
    /// If the selector is bad.
    pub fn namespaces_labelled(selector: impl IntoSelector) -> Result<Self, SelectorError> {
        Ok(Self(Some(ResolvedScope::Labelled(selector.into_selector()?))))
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn own_namespace() -> Self {
        Self(None)
    }

    /// The whole cluster if that is allowed, and otherwise every candidate namespace that is.
    ///
    /// The candidates are these, the client's own, and the cluster's if they can be listed. What is denied is
    /// tried again at least once a minute, so a later grant shows up by itself.
    pub fn widest_allowed(candidates: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Some(ResolvedScope::Widest(candidates.into_iter().map(Into::into).collect())))
    }

    /// [`widest_allowed`](Self::widest_allowed), with no candidates but those that the cache finds itself.
    pub fn widest() -> Self {
        Self(Some(ResolvedScope::Widest([].into())))
    }

    /// Checks the names and their number, and fills in the client's namespace.
    pub(crate) fn resolve(self, rules: &CandidateRules) -> Result<ResolvedScope, String> {
        let scope = self.0.unwrap_or_else(|| ResolvedScope::Namespaces([rules.own_namespace.clone()].into()));
        if matches!(&scope, ResolvedScope::Labelled(selector) if selector.is_empty()) {
            return Err(
                "the namespace selector is empty, which never means all; give a label, or watch the cluster"
                    .into(),
            );
        }
        let (ResolvedScope::Namespaces(names) | ResolvedScope::Widest(names)) = &scope else {
            return Ok(scope);
        };
        names.iter().try_for_each(|name| check_namespace(name))?;
        let limit = rules.max_partitions;
        match (&scope, names.len()) {
            (ResolvedScope::Namespaces(_), 0) => {
                Err("the list of namespaces is empty, which never means all; name one, or watch the cluster"
                    .into())
            }
            (ResolvedScope::Namespaces(_), count) if count > limit => Err(format!(
                "{count} namespaces are more than the limit of {limit}; watch the cluster, or raise `max_partitions`"
            )),
            _ => Ok(scope),
        }
    }
}

pub(crate) fn check_namespace(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.is_empty() {
        Err("a namespace is empty, which never means all; name one, or watch the cluster".into())
    } else if name.len() > 63 || !name.chars().all(is_allowed) || name.trim_matches('-') != name {
        let name: String = name.chars().take(70).collect();
        Err(format!(
            "`{name}` is not a namespace; write up to 63 lower-case letters, digits and inner dashes"
        ))
    } else {
        Ok(())
    }
}

use std::collections::BTreeSet;

/// Where an entry looks for objects. Cluster-scoped kinds ignore it. The default is the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(pub(crate) Reach);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    Cluster,
    Namespaces(BTreeSet<String>),
    /// With the candidates that were given.
    Widest(BTreeSet<String>),
    /// Becomes `Namespaces` once the client is known.
    Own,
}

impl Scope {
    /// All namespaces, through one watch. A 403 makes the entry forbidden.
    pub fn cluster() -> Self {
        Self(Reach::Cluster)
    }

    /// These namespaces, each through a watch of its own. An empty list is an error, and never means all.
    pub fn namespaces(namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Reach::Namespaces(namespaces.into_iter().map(Into::into).collect()))
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn own_namespace() -> Self {
        Self(Reach::Own)
    }

    /// The whole cluster if that is allowed, and otherwise every candidate namespace that is.
    ///
    /// The candidates are these, the client's own, and the cluster's if they can be listed. What is denied is
    /// tried again at least once a minute, so a later grant shows up by itself.
    pub fn widest_allowed(candidates: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Reach::Widest(candidates.into_iter().map(Into::into).collect()))
    }

    /// [`widest_allowed`](Self::widest_allowed), with no candidates but those that the cache finds itself.
    pub fn widest() -> Self {
        Self(Reach::Widest(BTreeSet::new()))
    }
}

impl Reach {
    /// Checks the names and their number, and fills in the client's namespace.
    pub(crate) fn checked(self, own: &str, limit: usize) -> Result<Self, String> {
        let (Self::Namespaces(names) | Self::Widest(names)) = &self else {
            return if self == Self::Own {
                Self::Namespaces([own.to_owned()].into()).checked(own, limit)
            } else {
                Ok(self)
            };
        };
        names.iter().try_for_each(|name| check_namespace(name))?;
        match (&self, names.len()) {
            (Self::Namespaces(_), 0) => {
                Err("the list of namespaces is empty, which never means all; name one, or watch the cluster"
                    .into())
            }
            (Self::Namespaces(_), count) if count > limit => Err(format!(
                "{count} namespaces are more than the limit of {limit}; watch the cluster, or raise `max_partitions`"
            )),
            _ => Ok(self),
        }
    }

    /// What satisfies two callers at once.
    pub(crate) fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => Self::Namespaces(&ours | &theirs),
            (
                Self::Namespaces(ours) | Self::Widest(ours),
                Self::Namespaces(theirs) | Self::Widest(theirs),
            ) => Self::Widest(&ours | &theirs),
            // Going cluster-wide for good could cost the other caller the namespaces that it can read.
            (Self::Widest(names), _) | (_, Self::Widest(names)) => Self::Widest(names),
            _ => Self::Cluster,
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

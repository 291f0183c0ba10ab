use std::fmt;

/// A resource of the Kubernetes API in one version, such as `deployments` in `apps/v1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    /// A resource whose objects live in namespaces.
    pub fn namespaced(
        api_version: impl Into<String>,
        kind: impl Into<String>,
        plural: impl Into<String>,
    ) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced: true }
    }

    /// A resource whose objects have no namespace.
    pub fn cluster_scoped(
        api_version: impl Into<String>,
        kind: impl Into<String>,
        plural: impl Into<String>,
    ) -> Self {
        Self { namespaced: false, ..Self::namespaced(api_version, kind, plural) }
    }

    /// The API version, such as `apps/v1`, or `v1` for the core group.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The API group, such as `apps`. It is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The version without the group, such as `v1`.
    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    /// The Kind, such as `Deployment`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The plural name used in URLs, such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// Whether this is the core group's Secret, whose values must be shown only on request.
    pub fn is_secret(&self) -> bool {
        self.group().is_empty() && self.kind == "Secret"
    }
}

/// `deployments.apps`, or `pods` for the core group.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

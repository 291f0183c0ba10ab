use kubecache_informer::internal::{CandidateRules, ResolvedScope};

use crate::{IntoSelector, SelectorError};

/// The namespaces that an entry watches. Cluster-scoped kinds ignore it. The default is the whole cluster.
///
/// If you do not know what your users may read, use [`widest_allowed`](Self::widest_allowed):
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use kubecache::Scope;
/// use kubecache_testkit::Fault;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// api.inject(Fault::deny().except_namespaces(["shop"]));
/// let scope = Scope::widest_allowed(["shop", "blog"]);
/// let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).scope(scope).build()?;
/// cache.start();
/// cache.all_synced().await?;
///
/// // The listing leaves out the forbidden namespace, and its coverage says so.
/// let listing = cache.store::<Pod>()?.list()?;
/// assert_eq!(listing.len(), 2);
/// assert!(listing.coverage().denied.contains("blog"));
/// # Ok(())
/// # }
/// ```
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
    /// Watches all namespaces with one watch. A 403 makes the entry forbidden.
    pub fn cluster() -> Self {
        Self(Some(ResolvedScope::Cluster))
    }

    /// Watches these namespaces, with one watch each. An empty list is an error; it never means all
    /// namespaces.
    pub fn namespaces(namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Some(ResolvedScope::Namespaces(namespaces.into_iter().map(Into::into).collect())))
    }

    /// Watches the namespaces whose labels match, with one watch each, and follows changes to their labels.
    /// This needs `list` and `watch` on namespaces.
    ///
    /// Listings leave out a namespace that is forbidden, and one that has just started to match and is still
    /// loading. A listing's coverage says which namespaces it includes. If no namespace matches, the entry is
    /// ready and empty.
    ///
    /// # Errors
    /// If the selector is bad.
    pub fn namespaces_labelled(selector: impl IntoSelector) -> Result<Self, SelectorError> {
        Ok(Self(Some(ResolvedScope::Labelled(selector.into_selector()?))))
    }

    /// Watches the namespace of the kubeconfig's context, or of the pod that the program runs in.
    pub fn own_namespace() -> Self {
        Self(None)
    }

    /// Watches the whole cluster if that is allowed, and otherwise every candidate namespace that is allowed.
    ///
    /// The candidates are `candidates`, the client's own namespace, and the cluster's namespaces if they can
    /// be listed. Whatever is denied is tried again at least once a minute, so rights that are granted later
    /// take effect without a restart.
    pub fn widest_allowed(candidates: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Some(ResolvedScope::Widest(candidates.into_iter().map(Into::into).collect())))
    }

    /// Like [`widest_allowed`](Self::widest_allowed), with only the candidates that the cache finds itself.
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

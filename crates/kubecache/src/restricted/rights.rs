//! Where a viewer's rights come from.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::Client;

use super::grants::Grants;
use crate::{Resource, Verb, scope::check_namespace};

pub(super) type Closure = dyn Fn(Verb, &Resource, Option<&str>) -> bool + Send + Sync;

/// What one viewer may read, for [`Cache::restricted`](crate::Cache::restricted).
///
/// Every read needs the verb `list`. [`fetch`](crate::Store::fetch) needs `get` too, and a subscription
/// `watch`.
///
/// Rights come from a fixed list ([`none`](Self::none) and [`allow`](Self::allow)), from a closure
/// ([`from_fn`](Self::from_fn)), or from the cluster's own authorization ([`of_user`](Self::of_user)).
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecache::{Cache, Entry};
/// use kubecache::Rights;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// # let cache = Cache::builder(api.client()).entry(Entry::of::<Pod>()).build()?;
/// # cache.start();
/// # cache.all_synced().await?;
/// let rights = Rights::from_fn(|_verb, _resource, namespace| namespace == Some("shop"));
/// let pods = cache.restricted(rights).store::<Pod>()?;
/// assert_eq!(pods.query().namespace("shop").count()?, 2);
/// assert_eq!(pods.get("blog", "web-0").unwrap_err().http_hint(), 403);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rights {
    pub(super) grants: Grants,
    /// Decides about everything that `grants` does not allow.
    pub(super) access_check: Option<AccessCheck>,
    /// If set, a read that names no namespace checks only these namespaces, and those in `grants`.
    pub(super) candidates: Option<BTreeSet<String>>,
    pub(super) review_period: Duration,
}

#[derive(Clone)]
pub(super) enum AccessCheck {
    Closure(Arc<Closure>),
    Server(Client, Box<UserInfo>),
}

impl Rights {
    /// Denies everything, until you [`allow`](Self::allow) something.
    pub fn none() -> Self {
        Self {
            grants: Grants::default(),
            access_check: None,
            candidates: None,
            review_period: Duration::from_secs(30),
        }
    }

    /// Lets a closure decide. It receives the verb, the resource and the namespace. The namespace `None`
    /// stands for all namespaces, or for a cluster-scoped kind. The closure is asked about `None` first, and
    /// if it allows that, no single namespace is checked.
    ///
    /// The closure is called for every read, so it must be quick. Its answers may change over time. If it
    /// panics, access is denied.
    pub fn from_fn(
        is_allowed: impl Fn(Verb, &Resource, Option<&str>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { access_check: Some(AccessCheck::Closure(Arc::new(is_allowed))), ..Self::none() }
    }

    /// Allows what the server would allow `kubectl --as name --as-group …`, by sending SubjectAccessReviews.
    /// The user of `client` needs the right to `create` those. If a review fails, access is denied.
    pub fn of_user(client: Client, name: &str, groups: impl IntoIterator<Item: Into<String>>) -> Self {
        let groups = Some(groups.into_iter().map(Into::into).collect());
        Self::of_user_info(client, UserInfo { username: Some(name.into()), groups, ..UserInfo::default() })
    }

    /// Like [`of_user`](Self::of_user), with a uid and extra fields too, as a TokenReview gives them. A user
    /// without a name is denied everything.
    pub fn of_user_info(client: Client, user: UserInfo) -> Self {
        Self { access_check: Some(AccessCheck::Server(client, Box::new(user))), ..Self::none() }
    }

    /// Also allows `list`, `watch` and `get` on these kinds in these namespaces.
    ///
    /// Name one of the 28 built-in kinds in any spelling. Name any other kind by its plural or Kind followed
    /// by its group, such as `certificates.cert-manager.io`. A name without a group is taken to be in the
    /// core group, so that a CRD with the same name can never match it. `*` means all kinds, including
    /// Secrets.
    ///
    /// There is no wildcard for namespaces; use [`allow_cluster_wide`](Self::allow_cluster_wide). An invalid
    /// namespace is logged and allows nothing.
    pub fn allow(
        mut self,
        kinds: impl IntoIterator<Item: AsRef<str>>,
        namespaces: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.grants.add(kinds, Some(valid(namespaces)));
        self
    }

    /// Like [`allow`](Self::allow), in all namespaces. Only this allows a cluster-scoped kind.
    pub fn allow_cluster_wide(mut self, kinds: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.grants.add(kinds, None);
        self
    }

    /// Limits the namespaces that are checked for a read that names none. By default, all namespaces that the
    /// cache knows of are checked, at the cost of one review each. This grants nothing, and a namespace that
    /// a read names is still reviewed.
    pub fn candidate_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.candidates.get_or_insert_default().extend(valid(namespaces));
        self
    }

    /// Sets how often a right that is in use is reviewed again. A right that has not been used for twice as
    /// long is forgotten. The period is clamped to between 2 s and an hour. Default: 30 s.
    pub fn review_every(mut self, period: Duration) -> Self {
        self.review_period = period.clamp(Duration::from_secs(2), Duration::from_secs(3600));
        self
    }
}

fn valid(namespaces: impl IntoIterator<Item: Into<String>>) -> BTreeSet<String> {
    let is_valid = |name: &String| {
        check_namespace(name).inspect_err(|problem| tracing::warn!(problem, "a right is ignored")).is_ok()
    };
    namespaces.into_iter().map(Into::into).filter(is_valid).collect()
}

impl fmt::Debug for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rights").field("grants", &self.grants).finish_non_exhaustive()
    }
}

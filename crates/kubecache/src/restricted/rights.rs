//! Where a viewer's rights come from.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::Client;

use super::grants::Grants;
use crate::{Resource, Verb, scope::check_namespace};

pub(super) type Closure = dyn Fn(Verb, &Resource, Option<&str>) -> bool + Send + Sync;

/// What one viewer may read, for [`Cache::restricted`](crate::Cache::restricted).
///
/// Every read needs the verb `list`. [`fetch`](crate::Store::fetch) needs `get` too, and a subscription `watch`.
#[derive(Clone)]
#[must_use]
pub struct Rights {
    pub(super) grants: Grants,
    /// Who is asked about all that `grants` does not allow.
    pub(super) judge: Option<Judge>,
    /// Set if a read that names no namespace tries only these, and those of `grants`.
    pub(super) candidates: Option<BTreeSet<String>>,
    pub(super) review_period: Duration,
}

#[derive(Clone)]
pub(super) enum Judge {
    Closure(Arc<Closure>),
    Server(Client, Box<UserInfo>),
}

impl Rights {
    /// No rights at all, until you [`allow`](Self::allow) some.
    pub fn none() -> Self {
        Self {
            grants: Grants::default(),
            judge: None,
            candidates: None,
            review_period: Duration::from_secs(30),
        }
    }

    /// Whatever `is_allowed` says. It gets the verb, the resource and the namespace, where `None` asks for all namespaces
    /// at once, or for a cluster-scoped kind. That is asked first, and a yes holds everywhere.
    ///
    /// It is asked at every read, so it must be quick, and it may change its mind. If it panics, that denies.
    pub fn from_fn(
        is_allowed: impl Fn(Verb, &Resource, Option<&str>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { judge: Some(Judge::Closure(Arc::new(is_allowed))), ..Self::none() }
    }

    /// What the server allows `kubectl --as name --as-group …`. The user of `client` must be allowed to `create`
    /// SubjectAccessReviews. A review that fails denies.
    pub fn of_user(client: Client, name: &str, groups: impl IntoIterator<Item: Into<String>>) -> Self {
        let groups = Some(groups.into_iter().map(Into::into).collect());
        Self::of_user_info(client, UserInfo { username: Some(name.into()), groups, ..UserInfo::default() })
    }

    /// Like [`of_user`](Self::of_user), with a uid and extra fields too, as a TokenReview gives them. A user without a name
    /// is denied everything.
    pub fn of_user_info(client: Client, user: UserInfo) -> Self {
        Self { judge: Some(Judge::Server(client, Box::new(user))), ..Self::none() }
    }

    /// Also allows `list`, `watch` and `get` on these kinds in these namespaces.
    ///
    /// A kind is one of the 28 built-in ones in any spelling, any other by its plural or Kind with its group, such as
    /// `certificates.cert-manager.io`, or `*` for all, Secrets included. Any other name is taken to be in the core group, so that
    /// it can never come to mean a namesake. A namespace has no wildcard; what is no namespace allows nothing, and is logged.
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

    /// A read that names no namespace tries only these, in place of all that the cache knows of. This allows nothing, but saves a
    /// review for each other namespace. One that a read names is still reviewed.
    pub fn candidate_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.candidates.get_or_insert_default().extend(valid(namespaces));
        self
    }

    /// How often the server is asked again about a right that is in use. One that has not been used for twice as long is
    /// forgotten. Default: 30 s. It is kept between 2 s and an hour.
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

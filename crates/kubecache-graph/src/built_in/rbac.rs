//! Bindings and service accounts.

use kubecache_store::Resource;

use super::{each, json_referrer, kinds};
use crate::referrer::{Pointer, Referrer};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const SERVICE_ACCOUNT: usize = 0;
const CLUSTER_ROLE: usize = 1;
const ROLE: usize = 2;

pub(super) fn referrers() -> Vec<Referrer> {
    vec![
        binding(Resource::namespaced(RBAC, "RoleBinding", "rolebindings")),
        binding(Resource::cluster_scoped(RBAC, "ClusterRoleBinding", "clusterrolebindings")),
        json_referrer(
            kinds::service_account(),
            [Pointer::by_name("secret", kinds::secret())],
            |account, found| {
                for secret in each(&account["secrets"]).chain(each(&account["imagePullSecrets"])) {
                    found.name(0, &secret["name"]);
                }
                Ok(())
            },
        ),
    ]
}

fn binding(resource: Resource) -> Referrer {
    let is_namespaced = resource.is_namespaced();
    let mut pointers = vec![
        Pointer::by_name("service-account", kinds::service_account()).across_namespaces(),
        Pointer::by_name("role", Resource::cluster_scoped(RBAC, "ClusterRole", "clusterroles")),
    ];
    pointers
        .extend(is_namespaced.then(|| Pointer::by_name("role", Resource::namespaced(RBAC, "Role", "roles"))));
    json_referrer(resource, pointers, move |binding, found| {
        let is_role = is_namespaced && binding["roleRef"]["kind"] == "Role";
        found.name(if is_role { ROLE } else { CLUSTER_ROLE }, &binding["roleRef"]["name"]);
        for subject in each(&binding["subjects"]) {
            let name = subject["name"].as_str().unwrap_or_default();
            // A service account can be bound by its user name too.
            let as_user = name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
            match (subject["kind"].as_str(), as_user.filter(|(namespace, _)| !namespace.is_empty())) {
                (Some("ServiceAccount"), _) => {
                    found.name_in(SERVICE_ACCOUNT, &subject["namespace"], &subject["name"])
                }
                (Some("User"), Some((namespace, name))) => {
                    found.name_in(SERVICE_ACCOUNT, &namespace.into(), &name.into())
                }
                _ => {}
            }
        }
        Ok(())
    })
}

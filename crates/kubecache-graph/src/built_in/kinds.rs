//! The kinds that take part in more than one relation.

use kubecache_store::Resource;

pub(super) fn core(kind: &str, plural: &str) -> Resource {
    Resource::namespaced("v1", kind, plural)
}

pub(super) fn pod() -> Resource {
    core("Pod", "pods")
}

pub(super) fn secret() -> Resource {
    core("Secret", "secrets")
}

pub(super) fn claim() -> Resource {
    core("PersistentVolumeClaim", "persistentvolumeclaims")
}

pub(super) fn service_account() -> Resource {
    core("ServiceAccount", "serviceaccounts")
}

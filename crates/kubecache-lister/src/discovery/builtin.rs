use std::sync::LazyLock;

use kubecache_diagnostics::Resource;

use super::{Discovery, ServedResource};

const NETWORKING: &str = "networking.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// apiVersion, Kind, plural, short names.
type Row = (&'static str, &'static str, &'static str, &'static [&'static str]);

const NAMESPACED: [Row; 21] = [
    ("v1", "Pod", "pods", &["po"]),
    ("v1", "Service", "services", &["svc"]),
    ("v1", "ConfigMap", "configmaps", &["cm"]),
    ("v1", "Secret", "secrets", &[]),
    ("v1", "Event", "events", &["ev"]),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", &["pvc"]),
    ("v1", "ServiceAccount", "serviceaccounts", &["sa"]),
    ("v1", "LimitRange", "limitranges", &["limits"]),
    ("v1", "ResourceQuota", "resourcequotas", &["quota"]),
    ("apps/v1", "Deployment", "deployments", &["deploy"]),
    ("apps/v1", "DaemonSet", "daemonsets", &["ds"]),
    ("apps/v1", "StatefulSet", "statefulsets", &["sts"]),
    ("apps/v1", "ReplicaSet", "replicasets", &["rs"]),
    ("batch/v1", "Job", "jobs", &[]),
    ("batch/v1", "CronJob", "cronjobs", &["cj"]),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", &["hpa"]),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", &["pdb"]),
    (NETWORKING, "Ingress", "ingresses", &["ing"]),
    (NETWORKING, "NetworkPolicy", "networkpolicies", &["netpol"]),
    (RBAC, "Role", "roles", &[]),
    (RBAC, "RoleBinding", "rolebindings", &[]),
];

const CLUSTER_SCOPED: [Row; 7] = [
    ("v1", "Node", "nodes", &["no"]),
    ("v1", "Namespace", "namespaces", &["ns"]),
    ("v1", "PersistentVolume", "persistentvolumes", &["pv"]),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses", &["sc"]),
    (NETWORKING, "IngressClass", "ingressclasses", &[]),
    (RBAC, "ClusterRole", "clusterroles", &[]),
    (RBAC, "ClusterRoleBinding", "clusterrolebindings", &[]),
];

impl Discovery {
    /// The 28 kinds that are known without asking the server.
    pub fn builtin() -> &'static Self {
        static BUILTIN: LazyLock<Discovery> = LazyLock::new(|| {
            let namespaced = NAMESPACED.map(|(version, kind, plural, short)| {
                let mut served = ServedResource::new(Resource::namespaced(version, kind, plural), short);
                let is_in_all = matches!(kind, "Pod" | "Service")
                    || matches!(version, "apps/v1" | "batch/v1" | "autoscaling/v2");
                served.categories.extend(is_in_all.then(|| "all".into()));
                served
            });
            let others = CLUSTER_SCOPED.map(|(version, kind, plural, short)| {
                ServedResource::new(Resource::cluster_scoped(version, kind, plural), short)
            });
            namespaced.into_iter().chain(others).collect()
        });
        &BUILTIN
    }
}

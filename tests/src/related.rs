//! Objects that use each built-in relation, and that a real server accepts.

use serde_json::{Value, json};

/// The edges that go out of [`objects`], with `NS` for the namespace.
pub const LINKS: &[&str] = &[
    "ClusterRoleBinding NS-web -role-> ClusterRole NS-role found",
    "ClusterRoleBinding NS-web -service-account-> ServiceAccount web found",
    "CronJob nightly -secret-> Secret password found",
    "DaemonSet agent -secret-> Secret password found",
    "Deployment web -secret-> Secret password found",
    "EndpointSlice web-1 -service-> Service web found",
    "Event earlier -event-> Pod web-0 missing",
    "Event started -event-> Pod web-0 found",
    "HorizontalPodAutoscaler web -scale-target-> Deployment web found",
    "Ingress web -ingress-class-> IngressClass NS-class found",
    "Ingress web -secret-> Secret tls found",
    "Ingress web -service-> Service fallback missing",
    "Ingress web -service-> Service web found",
    "Job once -secret-> Secret password found",
    "NetworkPolicy all -policy-selector-> Pod web-0 found",
    "PersistentVolume NS-volume -secret-> Secret password found",
    "PersistentVolume NS-volume -storage-class-> StorageClass NS-fast found",
    "PersistentVolumeClaim data -storage-class-> StorageClass NS-fast found",
    "PersistentVolumeClaim data -volume-> PersistentVolume NS-volume found",
    "Pod web-0 -claim-> PersistentVolumeClaim data found",
    "Pod web-0 -claim-> PersistentVolumeClaim web-0-scratch missing",
    "Pod web-0 -config-map-> ConfigMap gone missing",
    "Pod web-0 -config-map-> ConfigMap settings found",
    "Pod web-0 -node-> Node NS-node found",
    "Pod web-0 -owner-> ReplicaSet web-1 missing",
    "Pod web-0 -secret-> Secret password found",
    "Pod web-0 -service-account-> ServiceAccount web found",
    "PodDisruptionBudget web -budget-selector-> Pod web-0 found",
    "ReplicaSet web-1 -secret-> Secret password found",
    "ReplicationController old -secret-> Secret password found",
    "RoleBinding web -role-> Role reader found",
    "RoleBinding web -service-account-> ServiceAccount web found",
    "Service web -service-selector-> Pod web-0 found",
    "ServiceAccount web -secret-> Secret pull missing",
    "StatefulSet db -secret-> Secret password found",
    "StorageClass NS-fast -secret-> Secret tls found",
];

/// Builds the objects in `namespace`. The names of cluster-scoped ones begin with `namespace`, to keep them
/// unique.
pub fn objects(namespace: &str) -> Vec<Value> {
    const NETWORKING: &str = "networking.k8s.io/v1";
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let global = |name: &str| format!("{namespace}-{name}");
    let object = |api_version: &str, kind: &str, name: &str, mut body: Value| {
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
            (api_version.into(), kind.into(), name.into());
        if !name.starts_with(namespace) {
            body["metadata"]["namespace"] = namespace.into();
        }
        body
    };
    let (web, other) = (json!({"app": "web"}), json!({"app": "other"}));
    let containers = json!([{"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "password"}}]}]);
    let template = |restart: &str| json!({"metadata": {"labels": other}, "spec": {"containers": containers, "restartPolicy": restart}});
    let workload = |kind, name| {
        object(
            "apps/v1",
            kind,
            name,
            json!({"spec": {"selector": {"matchLabels": other}, "template": template("Always")}}),
        )
    };
    let job = json!({"spec": {"template": template("Never")}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let backend = |name| json!({"service": {"name": name, "port": {"number": 80}}});
    let event = |name, uid| {
        object(
            "v1",
            "Event",
            name,
            json!({"involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": "web-0", "uid": uid}}),
        )
    };
    let csi = json!({"driver": "example.com", "volumeHandle": "1", "nodeStageSecretRef": {"namespace": namespace, "name": "password"}});
    let scaling = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2});
    vec![
        object(
            "v1",
            "Pod",
            "web-0",
            json!({
                "metadata": {"labels": web, "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "an-earlier-one"}]},
                "spec": {"nodeName": global("node"), "serviceAccountName": "web", "containers": containers, "volumes": [
                    {"name": "a", "configMap": {"name": "settings"}}, {"name": "b", "projected": {"sources": [{"configMap": {"name": "gone"}}]}},
                    {"name": "c", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}},
                ]},
            }),
        ),
        object("v1", "Node", &global("node"), json!({})),
        object("v1", "Secret", "password", json!({})),
        object("v1", "Secret", "tls", json!({})),
        object("v1", "ConfigMap", "settings", json!({})),
        object("v1", "ServiceAccount", "web", json!({"imagePullSecrets": [{"name": "pull"}]})),
        workload("Deployment", "web"),
        workload("ReplicaSet", "web-1"),
        workload("StatefulSet", "db"),
        workload("DaemonSet", "agent"),
        object(
            "v1",
            "ReplicationController",
            "old",
            json!({"spec": {"selector": other, "template": template("Always")}}),
        ),
        object("batch/v1", "Job", "once", job.clone()),
        object(
            "batch/v1",
            "CronJob",
            "nightly",
            json!({"spec": {"schedule": "0 0 * * *", "jobTemplate": job}}),
        ),
        object("v1", "Service", "web", json!({"spec": {"selector": web, "ports": [{"port": 80}]}})),
        object("v1", "Service", "by-hand", json!({"spec": {"ports": [{"port": 80}]}})),
        object(
            "v1",
            "Service",
            "outside",
            json!({"spec": {"type": "ExternalName", "externalName": "example.com", "selector": web}}),
        ),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({"spec": {"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "db"]}]}}}),
        ),
        object("policy/v1", "PodDisruptionBudget", "none", json!({"spec": {}})),
        object(NETWORKING, "NetworkPolicy", "all", json!({"spec": {"podSelector": {}}})),
        object(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            "web-1",
            json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "addressType": "IPv4"}),
        ),
        object(
            NETWORKING,
            "IngressClass",
            &global("class"),
            json!({"spec": {"controller": "example.com/ingress"}}),
        ),
        object(
            NETWORKING,
            "Ingress",
            "web",
            json!({"spec": {
                "ingressClassName": global("class"), "defaultBackend": backend("fallback"), "tls": [{"secretName": "tls"}],
                "rules": [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend("web")}]}}],
            }}),
        ),
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            &global("fast"),
            json!({"provisioner": "example.com", "parameters": {
                "csi.storage.k8s.io/provisioner-secret-name": "tls", "csi.storage.k8s.io/provisioner-secret-namespace": namespace,
                "csi.storage.k8s.io/node-stage-secret-name": "${pvc.name}", "csi.storage.k8s.io/node-stage-secret-namespace": namespace,
            }}),
        ),
        object(
            "v1",
            "PersistentVolume",
            &global("volume"),
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": global("fast"), "csi": csi}}),
        ),
        object(
            "v1",
            "PersistentVolumeClaim",
            "data",
            json!({"spec": {"accessModes": claim["accessModes"], "resources": claim["resources"], "volumeName": global("volume"), "storageClassName": global("fast")}}),
        ),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": scaling})),
        object(RBAC, "Role", "reader", json!({})),
        object(RBAC, "ClusterRole", &global("role"), json!({})),
        object(
            RBAC,
            "RoleBinding",
            "web",
            json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "ServiceAccount", "name": "web"}, {"kind": "User", "name": "web"}]}),
        ),
        object(
            RBAC,
            "ClusterRoleBinding",
            &global("web"),
            json!({
                "roleRef": {"kind": "ClusterRole", "name": global("role")}, "subjects": [{"kind": "User", "name": format!("system:serviceaccount:{namespace}:web")}],
            }),
        ),
        event("started", ""),
        event("earlier", "an-earlier-one"),
    ]
}

//! Generates nodes, namespaces, and a few objects of each remaining built-in kind.

use serde_json::{Value, json};

use super::dice::{Dice, PRESENT, timestamp};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";

/// Adds the type, the name and the system fields to `body`.
pub(super) fn object(
    dice: &mut Dice,
    (api_version, kind): (&str, &str),
    namespace: &str,
    name: &str,
    mut body: Value,
) -> Value {
    (body["apiVersion"], body["kind"]) = (api_version.into(), kind.into());
    let metadata = &mut body["metadata"];
    (metadata["name"], metadata["uid"]) = (name.into(), dice.uid().into());
    if metadata["creationTimestamp"].is_null() {
        metadata["creationTimestamp"] = timestamp(dice.past(90)).into();
    }
    if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    body
}

pub(super) fn node_address(number: usize) -> String {
    format!("10.{}.{}.{}", 32 + number % 3, number / 240, 10 + number % 240)
}

pub(super) fn node_name(number: usize) -> String {
    format!("ip-{}.eu-north-1.compute.internal", node_address(number).replace('.', "-"))
}

pub(super) fn node(dice: &mut Dice, number: usize) -> Value {
    let (name, zone, cores) =
        (node_name(number), format!("eu-north-1{}", ["a", "b", "c"][number % 3]), dice.pick(&[16, 32, 48]));
    let size = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", 4 * cores), "pods": "110", "ephemeral-storage": "100Gi"});
    let conditions = [("MemoryPressure", "SufficientMemory"), ("DiskPressure", "NoDiskPressure"), ("PIDPressure", "SufficientPID"), ("Ready", "Ready")].map(|(kind, reason)| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "reason": format!("Kubelet{reason}"),
            "lastHeartbeatTime": timestamp(PRESENT - dice.between(0..=300) as i64), "lastTransitionTime": timestamp(dice.past(60)),
        })
    });
    let images = Value::from_iter((0..dice.between(15..=40)).map(|_| {
        let image = format!("registry.example/{}/{}", dice.noun(), dice.service_name());
        json!({"names": [format!("{image}@sha256:{}", dice.hex(64)), format!("{image}:{}", dice.version())], "sizeBytes": dice.between(10_000_000..=1_000_000_000)})
    }));
    let body = json!({
        "metadata": {"labels": {
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/zone": zone, "pool": dice.pick(&["general", "spot", "memory"]),
        }},
        "spec": {"podCIDR": format!("100.{}.{}.0/24", 64 + number / 256, number % 256), "providerID": format!("cloud:///{zone}/i-{}", dice.hex(17))},
        "status": {
            "capacity": size, "allocatable": size, "conditions": conditions, "images": images,
            "addresses": [{"type": "InternalIP", "address": node_address(number)}, {"type": "Hostname", "address": name}],
            "nodeInfo": {
                "machineID": dice.hex(32), "systemUUID": dice.uid(), "bootID": dice.uid(), "kernelVersion": "6.12.8", "osImage": "Linux",
                "containerRuntimeVersion": "containerd://2.1.0", "kubeletVersion": "v1.34.3", "operatingSystem": "linux", "architecture": "amd64",
            },
        },
    });
    object(dice, ("v1", "Node"), "", &name, body)
}

pub(super) fn namespace(dice: &mut Dice, name: &str) -> Value {
    let body =
        json!({"metadata": {"labels": {"kubernetes.io/metadata.name": name}}, "status": {"phase": "Active"}});
    object(dice, ("v1", "Namespace"), "", name, body)
}

fn reading_pods() -> Value {
    json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]})
}

fn binding(role_kind: &str, role: &str, namespace: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "observer", "namespace": namespace}],
    })
}

pub(super) fn cluster_wide(dice: &mut Dice) -> Vec<Value> {
    let volume = json!({"spec": {
        "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "fast", "persistentVolumeReclaimPolicy": "Retain",
        "csi": {"driver": "disk.example", "volumeHandle": format!("vol-{}", dice.hex(17))},
    }});
    let objects = [
        (
            ("storage.k8s.io/v1", "StorageClass"),
            "fast",
            json!({"provisioner": "disk.example", "reclaimPolicy": "Delete"}),
        ),
        (("v1", "PersistentVolume"), "archive", volume),
        ((NETWORKING, "IngressClass"), "public", json!({"spec": {"controller": "ingress.example/proxy"}})),
        ((RBAC, "ClusterRole"), "observer", reading_pods()),
        ((RBAC, "ClusterRoleBinding"), "observer", binding("ClusterRole", "observer", "default")),
    ];
    objects.map(|(kind, name, body)| object(dice, kind, "", name, body)).into()
}

pub(super) fn in_namespace(dice: &mut Dice, namespace: &str) -> Vec<Value> {
    let template = |app: &str, restart: &str| json!({"metadata": {"labels": {"app": app}}, "spec": {"restartPolicy": restart, "containers": [{"name": app, "image": format!("registry.example/{app}:1.0")}]}});
    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule = json!({"host": format!("{namespace}.example"), "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "fast", "resources": {"requests": {"storage": "10Gi"}}});
    let scaled = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "queue"});
    let objects = [
        (("v1", "ServiceAccount"), "observer", json!({})),
        ((RBAC, "Role"), "observer", reading_pods()),
        ((RBAC, "RoleBinding"), "observer", binding("Role", "observer", namespace)),
        (
            ("v1", "LimitRange"),
            "claims",
            json!({"spec": {"limits": [{"type": "PersistentVolumeClaim", "max": {"storage": "1Ti"}}]}}),
        ),
        (("v1", "ResourceQuota"), "controllers", json!({"spec": {"hard": {"replicationcontrollers": "0"}}})),
        (("v1", "PersistentVolumeClaim"), "uploads", json!({"spec": claim, "status": {"phase": "Pending"}})),
        (
            (NETWORKING, "NetworkPolicy"),
            "default-deny",
            json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}),
        ),
        ((NETWORKING, "Ingress"), "web", json!({"spec": {"ingressClassName": "public", "rules": [rule]}})),
        (
            ("apps/v1", "DaemonSet"),
            "log-agent",
            json!({"spec": {"selector": selector("log-agent"), "template": template("log-agent", "Always")}}),
        ),
        (
            ("apps/v1", "StatefulSet"),
            "queue",
            json!({"spec": {"replicas": 0, "serviceName": "queue", "selector": selector("queue"), "template": template("queue", "Always")}}),
        ),
        (
            ("autoscaling/v2", "HorizontalPodAutoscaler"),
            "queue",
            json!({"spec": {"scaleTargetRef": scaled, "minReplicas": 1, "maxReplicas": 9}}),
        ),
        (
            ("policy/v1", "PodDisruptionBudget"),
            "queue",
            json!({"spec": {"maxUnavailable": "25%", "selector": selector("queue")}}),
        ),
        (
            ("batch/v1", "Job"),
            "migrate",
            json!({"spec": {"completions": 1, "template": template("migrate", "Never")}}),
        ),
        (
            ("batch/v1", "CronJob"),
            "backup",
            json!({"spec": {"schedule": "17 3 * * *", "jobTemplate": {"spec": {"template": template("backup", "OnFailure")}}}}),
        ),
    ];
    objects.map(|(kind, name, body)| object(dice, kind, namespace, name, body)).into()
}

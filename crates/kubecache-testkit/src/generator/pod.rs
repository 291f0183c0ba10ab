//! Pods, with the defaults that the server and its admission would have filled in.

use serde_json::{Value, json};

use super::{
    dice::{Dice, timestamp},
    platform::{node_address, node_name, object},
};

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn reference_to(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true})
}

/// The name and value of an environment variable.
pub(super) fn setting(dice: &mut Dice, app: &str) -> (String, String) {
    let (topic, other) = (dice.noun(), dice.noun());
    let (suffix, value) = match dice.between(0..=8) {
        0 => (
            "endpoint",
            format!("http://{}.{other}.svc:{}", dice.service_name(), dice.pick(&[80, 8080, 9090, 50051])),
        ),
        1 => ("database", format!("{topic}-{}.sql.example", dice.suffix(8))),
        2 => ("queue", format!("{other}.{topic}.v{}", dice.between(1..=4))),
        3 => ("deadline_ms", (50 * dice.between(1..=600)).to_string()),
        4 => (other, dice.percent(50).to_string()),
        5 => ("max_workers", dice.between(2..=200).to_string()),
        6 => ("account_id", dice.hex(20)),
        7 => ("bucket", format!("{other}-{topic}-{}", dice.hex(6))),
        _ => ("caller", app.into()),
    };
    (format!("{topic}_{suffix}").to_uppercase(), value)
}

fn container(dice: &mut Dice, app: &str, name: &str, image: &str, settings: usize) -> Value {
    let mut env = vec![
        json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}),
    ];
    while env.len() <= settings {
        let (key, value) = setting(dice, app);
        if env.iter().all(|variable| variable["name"] != key) {
            env.push(match dice.percent(10) {
                true => json!({"name": key, "valueFrom": {"secretKeyRef": {"name": format!("{app}-secrets"), "key": format!("{}-key", dice.noun())}}}),
                false => json!({"name": key, "value": value}),
            });
        }
    }
    let memory = dice.pick(&[100, 200, 300, 400, 500]);
    json!({
        "name": name, "image": image, "env": env, "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "resources": {"requests": {"cpu": format!("{}m", 10 * dice.between(1..=48)), "memory": format!("{memory}Mi")}, "limits": {"memory": format!("{}Mi", 2 * memory)}},
    })
}

pub(super) fn spec(dice: &mut Dice, app: &str, image: &str) -> Value {
    let (port, settings) =
        (dice.pick(&[3000, 8000, 8080, 8443, 9000]), dice.between(9..=24).min(dice.between(9..=24)));
    let mut main = container(dice, app, app, image, settings);
    main["ports"] = json!([{"name": "http", "containerPort": port, "protocol": "TCP"}]);
    for (probe, path, chance) in [("readinessProbe", "/ready", 100), ("livenessProbe", "/alive", 60)] {
        if dice.percent(chance) {
            main[probe] = json!({
                "httpGet": {"path": path, "port": port, "scheme": "HTTP"}, "initialDelaySeconds": dice.between(1..=60),
                "periodSeconds": dice.pick(&[5, 10, 30]), "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3,
            });
        }
    }
    if dice.percent(40) {
        main["args"] = (0..dice.between(1..=4))
            .map(|_| format!("--{}-limit={}", dice.noun(), dice.between(1..=500)))
            .collect();
    }
    if dice.percent(30) {
        main["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "runAsUser": dice.pick(&[1000, 65532])});
    }
    let mut spec = json!({
        "serviceAccountName": app, "restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler",
        "securityContext": {}, "terminationGracePeriodSeconds": dice.pick(&[30, 30, 60]),
    });
    let volumes = [
        (
            50,
            "/etc/settings",
            json!({"name": "settings", "configMap": {"name": format!("{app}-config"), "defaultMode": 420}}),
        ),
        (
            15,
            "/etc/keys",
            json!({"name": "keys", "secret": {"secretName": format!("{app}-secrets"), "defaultMode": 420}}),
        ),
        (15, "/scratch", json!({"name": "scratch", "emptyDir": {}})),
    ];
    for (_, path, volume) in volumes.into_iter().filter(|(chance, ..)| dice.percent(*chance)) {
        push(&mut main["volumeMounts"], json!({"name": volume["name"], "mountPath": path}));
        push(&mut spec["volumes"], volume);
    }
    push(&mut spec["containers"], main);
    if dice.percent(25) {
        push(&mut spec["containers"], container(dice, app, "proxy", "registry.example/mesh/proxy:2.4.1", 3));
    }
    spec
}

fn admit(dice: &mut Dice, spec: &mut Value) {
    let volume = format!("kube-api-access-{}", dice.suffix(5));
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
    ]);
    push(
        &mut spec["volumes"],
        json!({"name": volume, "projected": {"defaultMode": 420, "sources": sources}}),
    );
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        push(
            &mut container["volumeMounts"],
            json!({"name": volume, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}),
        );
    }
    spec["tolerations"] = ["not-ready", "unreachable"]
        .map(|taint| json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}))
        .into();
}

pub(super) fn running(dice: &mut Dice, replica_set: &Value, name: &str, nodes: usize) -> Value {
    let (mut pod, node, start) =
        (replica_set["spec"]["template"].clone(), dice.between(0..=nodes - 1), dice.past(30));
    admit(dice, &mut pod["spec"]);
    pod["spec"]["nodeName"] = node_name(node).into();
    pod["metadata"]["generateName"] = format!("{}-", text(&replica_set["metadata"]["name"])).into();
    pod["metadata"]["ownerReferences"] = json!([reference_to(replica_set)]);
    pod["metadata"]["creationTimestamp"] = timestamp(start).into();

    let (is_ready, up) = (dice.percent(98), start + dice.between(1..=20) as i64);
    let serving = up + dice.between(4..=70) as i64;
    let milestones = [
        ("PodReadyToStartContainers", true, up),
        ("Initialized", true, start),
        ("Ready", is_ready, serving),
        ("ContainersReady", is_ready, serving),
        ("PodScheduled", true, start),
    ];
    let conditions = milestones.map(|(kind, holds, at)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": timestamp(at)}));
    let containers = Value::from_iter(pod["spec"]["containers"].as_array().into_iter().flatten().map(|container| {
        let image = text(&container["image"]);
        let mut status = json!({
            "name": container["name"], "image": image, "ready": is_ready, "started": true, "restartCount": 0,
            "imageID": format!("{}@sha256:{}", image.split(':').next().unwrap_or_default(), Dice::new(0, image).hex(64)),
            "containerID": format!("containerd://{}", dice.hex(64)), "state": {"running": {"startedAt": timestamp(up)}},
            "volumeMounts": container["volumeMounts"],
        });
        if dice.percent(8) {
            restart(dice, &mut status, up);
        }
        status
    }));
    let (host, address) =
        (node_address(node), format!("100.{}.{}.{}", 64 + node / 256, node % 256, dice.between(2..=250)));
    pod["status"] = json!({
        "phase": "Running", "qosClass": "Burstable", "startTime": timestamp(start), "conditions": conditions, "containerStatuses": containers,
        "hostIP": host, "hostIPs": [{"ip": host}], "podIP": address, "podIPs": [{"ip": address}],
    });
    object(dice, ("v1", "Pod"), text(&replica_set["metadata"]["namespace"]), name, pod)
}

/// Records in a container's status that it crashed and came back at `now`.
pub(super) fn restart(dice: &mut Dice, status: &mut Value, now: i64) {
    let (reason, code) = dice.pick(&[("Error", 1), ("OOMKilled", 137)]);
    status["lastState"] = json!({"terminated": {
        "exitCode": code, "reason": reason, "containerID": status["containerID"],
        "startedAt": status["state"]["running"]["startedAt"], "finishedAt": timestamp(now),
    }});
    status["restartCount"] = (status["restartCount"].as_u64().unwrap_or(0) + 1).into();
    status["containerID"] = format!("containerd://{}", dice.hex(64)).into();
    status["state"] = json!({"running": {"startedAt": timestamp(now)}});
}

pub(super) fn event(dice: &mut Dice, pod: &Value) -> Value {
    let (name, namespace, container) =
        (text(&pod["metadata"]["name"]), text(&pod["metadata"]["namespace"]), &pod["spec"]["containers"][0]);
    let (severity, reason, message) = match dice.between(0..=2) {
        0 => (
            "Normal",
            "Pulled",
            format!("Pulled image {} in {}ms", container["image"], dice.between(200..=30_000)),
        ),
        1 => ("Normal", "Started", format!("Started container {}", text(&container["name"]))),
        _ => (
            "Warning",
            "Unhealthy",
            format!("Readiness probe of {} got no answer", text(&pod["status"]["podIP"])),
        ),
    };
    let body = json!({
        "type": severity, "reason": reason, "message": message, "count": dice.between(1..=9),
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod["metadata"]["uid"]},
        "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
        "firstTimestamp": pod["status"]["startTime"], "lastTimestamp": timestamp(dice.past(1)),
    });
    let name = format!("{name}.{}", dice.hex(16));
    object(dice, ("v1", "Event"), namespace, &name, body)
}

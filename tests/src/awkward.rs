//! A real cluster with objects of every kind that has columns, in the shapes that are easy to print wrongly.

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Value, json};
use xtask::{cluster::Cluster, tools::Tools};

use crate::Admin;

/// An object with this finalizer is deleted right after it is created, so that it stays terminating.
const HOLD: &str = "example.com/hold";

/// Starts a separate cluster, since nodes and default classes would disturb other tests. It has the objects
/// of `awkward.yaml` in `shop` and `other`, and `random_pods` generated pods in `random`.
///
/// # Errors
/// If it does not start, or refuses an object.
pub async fn cluster(name: &str, random_pods: u64) -> Result<(Cluster, Admin)> {
    let dir = xtask::target().join(format!("clusters/{name}-{}", std::process::id()));
    let cluster = Cluster::start(&Tools::from_environment()?, &dir, &[])?;
    let admin = Admin::of(cluster.access()).await?;
    let written: Vec<Vec<Value>> = serde_saphyr::from_multiple(include_str!("awkward.yaml"))?;
    for object in written.into_iter().flatten().chain((0..random_pods).map(pod)) {
        admin
            .plant(&object)
            .await
            .with_context(|| format!("{} {}", object["kind"], object["metadata"]["name"]))?;
        if object["metadata"]["finalizers"][0] == HOLD {
            admin.delete(&object).await?;
        }
    }
    Ok((cluster, admin))
}

fn one_of<const N: usize>(dice: &mut Rng, choices: [Value; N]) -> Value {
    choices[dice.usize(..N)].clone()
}

fn container_status(dice: &mut Rng, name: &str, is_init: bool) -> Value {
    let ended = |code: i32, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason}});
    let state = match dice.u8(..10) {
        0..3 => ended(0, "Completed"),
        3 if is_init => ended(0, "Completed"),
        3..6 => json!({"running": {}}),
        _ => one_of(
            dice,
            [
                json!({}),
                json!({"waiting": {}}),
                json!({"waiting": {"reason": "PodInitializing"}}),
                json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                json!({"terminated": {"exitCode": 137, "signal": 9}}),
                ended(0, ""),
                ended(1, "Error"),
                ended(3, ""),
                ended(137, "OOMKilled"),
            ],
        ),
    };
    let finished_at =
        one_of(dice, [Value::Null, "2020-01-01T00:00:00Z".into(), "2023-06-01T00:00:00Z".into()]);
    let last_state =
        one_of(dice, [json!({}), json!({"terminated": {"exitCode": 1, "finishedAt": finished_at}})]);
    json!({
        "name": name, "image": "a", "imageID": "", "state": state, "lastState": last_state,
        "ready": dice.u8(..4) > 0, "started": dice.u8(..4) > 0, "restartCount": dice.choice([0, 0, 1, 9]),
    })
}

/// Generates a random pod. Together, these pods reach every branch of the server's table printer.
fn pod(seed: u64) -> Value {
    let dice = &mut Rng::with_seed(seed);
    let (mut spec, mut status) = (json!({}), json!({}));
    for (list, statuses, fewest) in
        [("initContainers", "initContainerStatuses", 0), ("containers", "containerStatuses", 1)]
    {
        let is_init = fewest == 0;
        let names: Vec<_> =
            (0..dice.usize(fewest..fewest + 3)).map(|number| format!("c{fewest}-{number}")).collect();
        let container = |name| json!({"name": name, "image": "a", "restartPolicy": (is_init && dice.bool()).then_some("Always")});
        spec[list] = names.iter().map(container).collect();
        if dice.u8(..6) > 0 {
            status[statuses] = names.iter().map(|name| container_status(dice, name, is_init)).collect();
        }
    }
    let gates = [json!({"conditionType": "example.com/a"}), json!({"conditionType": "example.com/b"})];
    spec["readinessGates"] = gates[..dice.usize(..=2)].into();
    let mut conditions = Vec::new();
    for condition_type in ["Initialized", "Ready", "example.com/a"] {
        conditions
            .push(json!({"type": condition_type, "status": if dice.bool() { "True" } else { "False" }}));
    }
    match dice.u8(..6) {
        0 => conditions.push(json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"})),
        1 => status["nominatedNodeName"] = "node-2".into(),
        _ => {
            (spec["nodeName"], status["podIP"]) =
                (format!("node-{}", dice.u8(8..12)).into(), format!("10.0.0.{}", seed % 200 + 1).into())
        }
    }
    status["conditions"] = conditions.into();
    status["phase"] = dice.choice(["Pending", "Running", "Running", "Succeeded", "Failed", "Unknown"]).into();
    status["reason"] = dice.choice(["", "", "", "", "Evicted", "NodeLost"]).into();
    let finalizers = Vec::from_iter((dice.u8(..8) == 0).then_some(HOLD));
    let metadata = json!({"namespace": "random", "name": format!("pod-{seed}"), "finalizers": finalizers});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

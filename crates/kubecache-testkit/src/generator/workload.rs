//! Generates a Deployment with its ReplicaSets, pods, configuration and events.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    dice::{Dice, timestamp},
    platform::object,
    pod,
};

/// All of a workload's objects can be generated again from these fields, so none has to be kept in memory.
#[derive(Clone, Debug)]
pub(super) struct Workload {
    pub(super) seed: u64,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) replicas: usize,
    /// How many rollouts there have been since the start.
    pub(super) revision: usize,
}

impl Workload {
    fn dice(&self, purpose: &str) -> Dice {
        Dice::new(self.seed, purpose)
    }

    fn dice_of_revision(&self, purpose: &str) -> Dice {
        self.dice(&format!("{purpose} {}", self.revision))
    }

    pub(super) fn objects(&self, nodes: usize) -> Vec<Value> {
        let (mut dice, name) = (self.dice("objects"), &self.name);
        let deployment = self.deployment();
        let replica_set = self.replica_set(&deployment, self.replicas);
        let pods = self.pods(&replica_set, nodes);
        let eventful: Vec<_> = pods.iter().filter(|_| dice.percent(10)).collect();
        let events: Vec<_> = eventful.into_iter().map(|pod| pod::event(&mut dice, pod)).collect();
        let mut objects = vec![deployment.clone(), replica_set];
        if dice.percent(30) {
            objects.push(Self { revision: usize::MAX, ..self.clone() }.replica_set(&deployment, 0));
        }
        let settings = if dice.percent(5) { dice.between(60..=400) } else { dice.between(8..=30) };
        let config: String = (0..settings)
            .map(|_| pod::setting(&mut dice, name))
            .map(|(key, value)| format!("{}: {value}\n", key.to_lowercase()))
            .collect();
        let keys = (0..dice.between(1..=4)).map(|_| {
            let length = dice.pick(&[24, 32, 64, 1200]);
            (format!("{}-key", dice.noun()), STANDARD.encode(dice.suffix(length)))
        });
        let mut bodies = vec![
            ("Secret", "-secrets", json!({"type": "Opaque", "data": Value::from_iter(keys)})),
            ("ConfigMap", "-config", json!({"data": {"settings.yaml": config}})),
        ];
        if dice.percent(70) {
            let ports = json!([{"name": "http", "protocol": "TCP", "port": 80, "targetPort": "http"}]);
            bodies.push((
                "Service",
                "",
                json!({"spec": {"type": "ClusterIP", "selector": self.selector(), "ports": ports}}),
            ));
        }
        for (kind, suffix, mut body) in bodies {
            body["metadata"] = json!({"labels": deployment["metadata"]["labels"]});
            objects.push(object(&mut dice, ("v1", kind), &self.namespace, &format!("{name}{suffix}"), body));
        }
        objects.into_iter().chain(pods).chain(events).collect()
    }

    fn selector(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name})
    }

    fn template(&self) -> Value {
        let (mut dice, mut changing, name) =
            (self.dice("template"), self.dice_of_revision("template"), &self.name);
        let (team, stage) = self.namespace.split_once('-').unwrap_or(("platform", "prod"));
        let version = changing.version();
        let mut labels = json!({
            "app.kubernetes.io/name": name, "app.kubernetes.io/version": version, "team": team, "env": stage,
            "tier": dice.pick(&["frontend", "backend", "data", "batch"]),
        });
        let more_labels = [
            ("app.kubernetes.io/instance", format!("{name}-{team}")),
            ("app.kubernetes.io/managed-by", "Helm".into()),
            ("app.kubernetes.io/part-of", dice.noun().into()),
            ("helm.sh/chart", format!("{name}-{}", dice.version())),
            ("cost-center", format!("cc-{}", dice.between(1000..=9999))),
        ];
        more_labels
            .into_iter()
            .filter(|_| dice.percent(40))
            .for_each(|(key, value)| labels[key] = value.into());
        let mut annotations = json!({"checksum/config": changing.hex(64)});
        let more_annotations = [
            ("prometheus.io/scrape", "true".into()),
            ("build.example/commit", changing.hex(40)),
            ("kubectl.kubernetes.io/restartedAt", timestamp(changing.past(30))),
        ];
        more_annotations
            .into_iter()
            .filter(|_| dice.percent(33))
            .for_each(|(key, value)| annotations[key] = value.into());
        let image = format!("registry.example/{team}/{name}:{version}-{}", changing.hex(7));
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod::spec(&mut dice, name, &image)})
    }

    pub(super) fn deployment(&self) -> Value {
        let template = self.template();
        let body = json!({
            "metadata": {"labels": template["metadata"]["labels"], "annotations": {"deployment.kubernetes.io/revision": (self.revision + 1).to_string()}},
            "spec": {"replicas": self.replicas, "selector": {"matchLabels": self.selector()}, "template": template},
            "status": {"replicas": self.replicas, "readyReplicas": self.replicas, "availableReplicas": self.replicas, "updatedReplicas": self.replicas},
        });
        object(&mut self.dice("deployment"), ("apps/v1", "Deployment"), &self.namespace, &self.name, body)
    }

    pub(super) fn replica_set_name(&self) -> String {
        format!("{}-{}", self.name, self.template_hash())
    }

    fn template_hash(&self) -> String {
        self.dice_of_revision("hash").suffix(10)
    }

    pub(super) fn replica_set(&self, deployment: &Value, replicas: usize) -> Value {
        let (mut template, mut selector) = (self.template(), self.selector());
        for labels in [&mut template["metadata"]["labels"], &mut selector] {
            labels["pod-template-hash"] = self.template_hash().into();
        }
        let body = json!({
            "metadata": {"labels": template["metadata"]["labels"], "ownerReferences": [pod::reference_to(deployment)]},
            "spec": {"replicas": replicas, "selector": {"matchLabels": selector}, "template": template},
            "status": {"replicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas},
        });
        object(
            &mut self.dice_of_revision("replica set"),
            ("apps/v1", "ReplicaSet"),
            &self.namespace,
            &self.replica_set_name(),
            body,
        )
    }

    pub(super) fn pod_names(&self) -> BTreeSet<String> {
        let (mut dice, prefix, mut names) =
            (self.dice_of_revision("names"), self.replica_set_name(), BTreeSet::new());
        while names.len() < self.replicas {
            names.insert(format!("{prefix}-{}", dice.suffix(5)));
        }
        names
    }

    pub(super) fn pods(&self, replica_set: &Value, nodes: usize) -> Vec<Value> {
        let mut dice = self.dice_of_revision("pods");
        self.pod_names().iter().map(|name| pod::running(&mut dice, replica_set, name, nodes)).collect()
    }
}

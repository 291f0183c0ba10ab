//! Pods. There are so many that they are read through a view, and not as JSON.

use std::time::SystemTime;

use compact_str::{CompactString, format_compact};
use kubecache_store::{DecodeError, Object};
use serde::{Deserialize, de::IgnoredAny};

use super::{NONE, age, name};
use crate::{Cell, Column, ColumnType, cell::parse_time, column::Source};

pub(super) fn columns() -> Vec<Column> {
    let text = |name, cell| Column::new(name, ColumnType::Text, Source::Pod(cell));
    let restarts = Source::Pod(|pod| match pod.restarts {
        Restarts { count: count @ 1.., last: Some(last) } => Cell::Restarts { count, last },
        Restarts { count, .. } => count.into(),
    });
    vec![
        name(),
        text("Ready", |pod| format!("{}/{}", pod.ready, pod.containers).into()),
        text("Status", |pod| pod.status.as_str().into()),
        Column::new("Restarts", ColumnType::Integer, restarts).served_as_text(),
        age(),
        text("IP", |pod| pod.address.as_deref().into()).or(NONE).wide(),
        text("Node", |pod| pod.node.as_deref().into()).or(NONE).wide(),
        text("Nominated Node", |pod| pod.nominated_node.as_deref().into()).or(NONE).wide(),
        text("Readiness Gates", |pod| pod.gates.map(|(passed, all)| format!("{passed}/{all}")).into())
            .or(NONE)
            .wide(),
    ]
}

#[derive(Default)]
pub(crate) struct PodSummary {
    ready: usize,
    /// Sidecars included.
    containers: usize,
    status: CompactString,
    restarts: Restarts,
    address: Option<CompactString>,
    node: Option<CompactString>,
    nominated_node: Option<CompactString>,
    /// How many readiness gates are passed, and how many there are.
    gates: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Restarts {
    count: i64,
    last: Option<SystemTime>,
}

impl Restarts {
    fn of<'a>(containers: impl Iterator<Item = &'a ContainerStatus>) -> Self {
        containers.fold(Self::default(), |sum, container| Self {
            count: sum.count + i64::from(container.restart_count),
            last: sum.last.max(
                container
                    .last_state
                    .terminated
                    .as_ref()
                    .and_then(|end| parse_time(end.finished_at.as_ref()?)),
            ),
        })
    }
}

impl PodSummary {
    pub(crate) fn of(object: &Object) -> Result<Self, DecodeError> {
        let mut pod: Pod = object.view()?;
        if !pod.runs_plainly() {
            pod.conditions = object.view::<WithConditions>()?.status.conditions;
        }
        let (spec, status) = (&pod.spec, &pod.status);

        // Init containers count up to the first that the pod is waiting for.
        let init = &status.init_container_statuses;
        let blocker = init
            .iter()
            .position(|container| !container.has_succeeded() && !pod.is_started_sidecar(container));
        let reached = &init[..blocker.map_or(init.len(), |position| position + 1)];
        let is_ready_sidecar = |container: &&ContainerStatus| {
            container.ready && !container.has_succeeded() && pod.is_started_sidecar(container)
        };
        let mut ready = reached.iter().filter(is_ready_sidecar).count();

        let mut word =
            blocker.map_or_else(|| pod.overall_status().into(), |position| pod.init_status(position));
        let mut restarts = Restarts::of(reached.iter());
        if blocker.is_none() || pod.is_true("Initialized") {
            let sidecars = reached.iter().filter(|container| pod.is_sidecar(container));
            restarts = Restarts::of(sidecars.chain(&status.container_statuses));
            let running =
                status.container_statuses.iter().filter(|container| container.is_ready_and_running()).count();
            ready += running;
            word = pod.status_by_containers(word, running > 0);
        }
        if object.deleted_at().is_some() {
            if status.reason == "NodeLost" {
                word = "Unknown".into();
            } else if !matches!(status.phase.as_str(), "Succeeded" | "Failed") {
                word = "Terminating".into();
            }
        }

        let containers =
            spec.containers.len() + spec.init_containers.iter().filter(|init| init.is_sidecar()).count();
        let passed_gates =
            spec.readiness_gates.iter().filter(|gate| pod.is_true(&gate.condition_type)).count();
        let gates = (!spec.readiness_gates.is_empty()).then_some((passed_gates, spec.readiness_gates.len()));
        let [address, node, nominated_node] =
            [pod.status.pod_ip, pod.spec.node_name, pod.status.nominated_node_name]
                .map(|text| Some(text).filter(|text| !text.is_empty()));
        Ok(Self { ready, containers, status: word, restarts, address, node, nominated_node, gates })
    }
}

impl Pod {
    /// Most pods do, and no cell of theirs depends on which conditions are true.
    fn runs_plainly(&self) -> bool {
        let is_done = |init: &ContainerStatus| init.has_succeeded() || self.is_started_sidecar(init);
        self.status.phase == "Running"
            && self.status.reason.is_empty()
            && self.spec.readiness_gates.is_empty()
            && self.status.conditions.iter().all(|condition| condition.reason != "SchedulingGated")
            && self.status.init_container_statuses.iter().all(is_done)
            && self.status.container_statuses.iter().all(ContainerStatus::is_ready_and_running)
    }

    fn is_true(&self, condition_type: &str) -> bool {
        let found = self.conditions.iter().find(|condition| condition.r#type == condition_type);
        found.is_some_and(|condition| condition.status == "True")
    }

    fn is_sidecar(&self, container: &ContainerStatus) -> bool {
        self.spec.init_containers.iter().any(|init| init.name == container.name && init.is_sidecar())
    }

    fn is_started_sidecar(&self, container: &ContainerStatus) -> bool {
        container.started == Some(true) && self.is_sidecar(container)
    }

    /// What is shown if no container has anything to say.
    fn overall_status(&self) -> &str {
        let is_gated = |condition: &Condition| {
            condition.r#type == "PodScheduled" && condition.reason == "SchedulingGated"
        };
        match self.status.reason.as_str() {
            _ if self.conditions.iter().any(is_gated) => "SchedulingGated",
            "" => &self.status.phase,
            reason => reason,
        }
    }

    fn init_status(&self, position: usize) -> CompactString {
        let container = &self.status.init_container_statuses[position];
        match (&container.state.terminated, container.waiting_reason()) {
            (Some(end), _) => format_compact!("Init:{}", end.word()),
            (None, Some(reason)) if reason != "PodInitializing" => format_compact!("Init:{reason}"),
            _ => format_compact!("Init:{position}/{}", self.spec.init_containers.len()),
        }
    }

    /// The first container that waits or has ended speaks for the pod, unless it has completed while others run.
    fn status_by_containers(&self, otherwise: CompactString, is_any_running: bool) -> CompactString {
        let word_of = |container: &ContainerStatus| {
            container
                .waiting_reason()
                .map(Into::into)
                .or_else(|| container.state.terminated.as_ref().map(Terminated::word))
        };
        match self.status.container_statuses.iter().find_map(word_of).unwrap_or(otherwise) {
            word if word != "Completed" || !is_any_running => word,
            _ if self.is_true("Ready") => "Running".into(),
            _ => "NotReady".into(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: Spec,
    status: Status,
    /// Empty if it [runs plainly](Self::runs_plainly).
    #[serde(skip)]
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WithConditions {
    status: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionReason {
    reason: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "null_as_empty")]
    containers: Vec<IgnoredAny>,
    init_containers: Vec<InitContainer>,
    node_name: CompactString,
    readiness_gates: Vec<ReadinessGate>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<IgnoredAny>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InitContainer {
    name: CompactString,
    restart_policy: CompactString,
}

impl InitContainer {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: CompactString,
    reason: CompactString,
    conditions: Vec<ConditionReason>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    #[serde(rename = "podIP")]
    pod_ip: CompactString,
    nominated_node_name: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: CompactString,
    status: CompactString,
    reason: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: CompactString,
    ready: bool,
    started: Option<bool>,
    restart_count: i32,
    state: ContainerState,
    last_state: ContainerState,
}

impl ContainerStatus {
    fn waiting_reason(&self) -> Option<&str> {
        self.state.waiting.as_ref().map(|waiting| waiting.reason.as_str()).filter(|reason| !reason.is_empty())
    }

    fn has_succeeded(&self) -> bool {
        self.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)
    }

    fn is_ready_and_running(&self) -> bool {
        self.ready
            && self.state.running.is_some()
            && self.state.terminated.is_none()
            && self.waiting_reason().is_none()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    reason: CompactString,
    exit_code: i32,
    signal: i32,
    finished_at: Option<CompactString>,
}

impl Terminated {
    fn word(&self) -> CompactString {
        match (self.reason.as_str(), self.signal) {
            ("", 0) => format_compact!("ExitCode:{}", self.exit_code),
            ("", signal) => format_compact!("Signal:{signal}"),
            (reason, _) => reason.into(),
        }
    }
}

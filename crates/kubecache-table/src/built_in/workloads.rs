//! The columns of workloads and PodDisruptionBudgets.

use serde_json::Value;

use super::{
    Field, NONE, UNSET, age, integer, is_terminating, joined, label_selector, labels, name, text, typed,
};
use crate::{
    Cell, Column, ColumnType,
    cell::{jsonpath_text, parse_time},
};

/// The spec that has the pod template and its selector. A CronJob's is that of its jobs.
fn workload_spec(object: &Value) -> &Value {
    object["spec"].pointer("/jobTemplate/spec").unwrap_or(&object["spec"])
}

fn of_containers(object: &Value, field: &str) -> Cell<'static> {
    let containers = workload_spec(object)["template"]["spec"]["containers"].items();
    joined(containers.iter().map(|container| container[field].text()), ",")
}

fn containers() -> Column {
    text("Containers", |object| of_containers(object, "name")).wide()
}

fn images() -> Column {
    text("Images", |object| of_containers(object, "image")).wide()
}

fn selector() -> Column {
    text("Selector", |object| label_selector(&workload_spec(object)["selector"])).or(NONE).wide()
}

fn desired_replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn ready_of_desired() -> Column {
    text("Ready", |object| {
        format!("{}/{}", object["status"]["readyReplicas"].integer(), desired_replicas(object)).into()
    })
}

pub(super) fn deployments() -> Vec<Column> {
    vec![
        name(),
        ready_of_desired(),
        integer("Up-to-date", |deployment| deployment["status"]["updatedReplicas"].integer().into()),
        integer("Available", |deployment| deployment["status"]["availableReplicas"].integer().into()),
        age(),
        containers(),
        images(),
        selector(),
    ]
}

pub(super) fn stateful_sets() -> Vec<Column> {
    vec![name(), ready_of_desired(), age(), containers(), images()]
}

pub(super) fn replica_sets() -> Vec<Column> {
    vec![
        name(),
        integer("Desired", |set| desired_replicas(set).into()),
        integer("Current", |set| set["status"]["replicas"].integer().into()),
        integer("Ready", |set| set["status"]["readyReplicas"].integer().into()),
        age(),
        containers(),
        images(),
        selector(),
    ]
}

/// The same columns as for a ReplicaSet, except that the selector is a plain map.
pub(super) fn replication_controllers() -> Vec<Column> {
    let selector = text("Selector", |controller| labels(&controller["spec"]["selector"])).or(NONE).wide();
    replica_sets().into_iter().filter(|column| column.name() != "Selector").chain([selector]).collect()
}

pub(super) fn daemon_sets() -> Vec<Column> {
    vec![
        name(),
        integer("Desired", |set| set["status"]["desiredNumberScheduled"].integer().into()),
        integer("Current", |set| set["status"]["currentNumberScheduled"].integer().into()),
        integer("Ready", |set| set["status"]["numberReady"].integer().into()),
        integer("Up-to-date", |set| set["status"]["updatedNumberScheduled"].integer().into()),
        integer("Available", |set| set["status"]["numberAvailable"].integer().into()),
        text("Node Selector", |set| labels(&set["spec"]["template"]["spec"]["nodeSelector"])).or(NONE),
        age(),
        containers(),
        images(),
        selector(),
    ]
}

pub(super) fn jobs() -> Vec<Column> {
    vec![
        name(),
        text("Status", job_status),
        text("Completions", job_completions),
        typed("Duration", ColumnType::Age, job_duration),
        age(),
        containers(),
        images(),
        selector(),
    ]
}

fn job_status(job: &Value) -> Cell<'_> {
    let is_true = |wanted: &&str| {
        let found = job["status"]["conditions"].items().iter().find(|condition| condition["type"] == *wanted);
        found.is_some_and(|condition| condition["status"] == "True")
    };
    let finished = ["Complete", "Failed"].into_iter().find(is_true);
    let terminating = is_terminating(job).then_some("Terminating");
    let halting = ["Suspended", "FailureTarget", "SuccessCriteriaMet"].into_iter().find(is_true);
    finished.or(terminating).or(halting).unwrap_or("Running").into()
}

fn job_completions(job: &Value) -> Cell<'_> {
    let succeeded = job["status"]["succeeded"].integer();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].integer()) {
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}").into(),
        (completions, _) => format!("{succeeded}/{}", completions.unwrap_or(1)).into(),
    }
}

fn job_duration(job: &Value) -> Cell<'_> {
    match ["startTime", "completionTime"].map(|field| parse_time(job["status"][field].text())) {
        [None, _] => Cell::Empty,
        [Some(start), None] => Cell::Age(start),
        [Some(start), Some(end)] => end.duration_since(start).map_or("<invalid>".into(), Cell::Duration),
    }
}

pub(super) fn cron_jobs() -> Vec<Column> {
    vec![
        name(),
        text("Schedule", |job| job["spec"]["schedule"].cell()),
        text("Timezone", |job| job["spec"]["timeZone"].cell()).or(NONE),
        text("Suspend", |job| {
            job["spec"]["suspend"].as_bool().map(|is_on| if is_on { "True" } else { "False" }).into()
        })
        .or(UNSET),
        integer("Active", |job| job["status"]["active"].items().len().into()),
        typed("Last Schedule", ColumnType::Age, |job| job["status"]["lastScheduleTime"].age()).or(NONE),
        age(),
        containers(),
        images(),
        selector(),
    ]
}

pub(super) fn disruption_budgets() -> Vec<Column> {
    vec![
        name(),
        text("Min Available", |budget| budget["spec"].get("minAvailable").map(jsonpath_text).into())
            .or("N/A"),
        text("Max Unavailable", |budget| budget["spec"].get("maxUnavailable").map(jsonpath_text).into())
            .or("N/A"),
        integer("Allowed Disruptions", |budget| budget["status"]["disruptionsAllowed"].integer().into()),
        age(),
    ]
}

use kubecache_diagnostics::Cause;
use serde_json::Value;

use super::{
    dice::{Dice, PRESENT},
    managed::with_managed_fields,
    pod,
    workload::Workload,
};
use crate::FakeApi;

/// Changes a [`FakeApi`] that holds a [`Generator`](super::Generator)'s cluster. The number of objects
/// stays the same, while names, uids, owners and labels come and go.
#[derive(Clone, Debug)]
pub struct Churn {
    dice: Dice,
    workloads: Vec<Workload>,
    nodes: usize,
}

impl Churn {
    pub(super) fn new(dice: Dice, workloads: Vec<Workload>, nodes: usize) -> Self {
        Self { dice, workloads, nodes }
    }

    /// Makes one random change: usually a container restart, and sometimes a rollout.
    ///
    /// # Errors
    /// If `api` does not hold the generated cluster.
    pub fn step(&mut self, api: &FakeApi) -> Result<(), Cause> {
        if self.dice.percent(15) { self.roll_out(api) } else { self.restart_container(api) }
    }

    /// Restarts a container of one random pod, which updates that pod's status.
    ///
    /// # Errors
    /// As [`step`](Self::step).
    pub fn restart_container(&mut self, api: &FakeApi) -> Result<(), Cause> {
        let Some(position) = self.pick_workload() else { return Ok(()) };
        let workload = &self.workloads[position];
        let name = workload
            .pod_names()
            .into_iter()
            .nth(self.dice.between(0..=workload.replicas - 1))
            .unwrap_or_default();
        let mut pod = api.get("pods", &workload.namespace, &name).unwrap_or_default();
        if let Some(status) = pod.pointer_mut("/status/containerStatuses/0") {
            pod::restart(&mut self.dice, status, PRESENT);
        }
        api.load([pod])
    }

    /// Replaces the ReplicaSet and the pods of one random Deployment. Each new pod first appears as
    /// `Pending`.
    ///
    /// # Errors
    /// As [`step`](Self::step).
    pub fn roll_out(&mut self, api: &FakeApi) -> Result<(), Cause> {
        let Some(position) = self.pick_workload() else { return Ok(()) };
        let old = self.workloads[position].clone();
        let workload = &mut self.workloads[position];
        workload.revision += 1;
        let deployment = workload.deployment();
        let replica_set = workload.replica_set(&deployment, workload.replicas);
        let pods = workload.pods(&replica_set, self.nodes);
        api.load([deployment, replica_set].map(with_managed_fields))?;
        for (pod, replaced) in pods.into_iter().zip(old.pod_names()) {
            let mut pending = pod.clone();
            pending["status"] = Value::from_iter([("phase", "Pending")]);
            api.load([pending, pod].map(with_managed_fields))?;
            api.delete("pods", &old.namespace, &replaced)?;
        }
        api.delete("replicasets", &old.namespace, &old.replica_set_name())
    }

    fn pick_workload(&mut self) -> Option<usize> {
        Some(self.dice.between(0..=self.workloads.len().checked_sub(1)?))
    }
}

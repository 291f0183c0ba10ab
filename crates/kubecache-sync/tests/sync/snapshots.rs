//! The status and snapshot JSON, in every phase and state. Front ends rely on their field names.

use std::time::SystemTime;

use kubecache_diagnostics::{Cause, CauseKind, DropReason, Encoding, Health, PartitionStatus, State, Verb};

use crate::{Rig, pass};

fn check(name: &str, rig: &Rig) {
    let status = rig.orchestrator.status();
    insta::assert_json_snapshot!(name, (&status, status.snapshot()), {
        ".**.syncStarted" => "[time]", ".**.syncedAt" => "[time]", ".**.lastErrorAt" => "[time]", ".**.staleSince" => "[time]",
    });
}

fn synced(namespace: Option<&str>, items: usize) -> PartitionStatus {
    let mut partition = PartitionStatus::new(namespace, State::Ready);
    (partition.items, partition.bytes, partition.synced_at) = (items, 600 * items, Some(SystemTime::now()));
    partition
}

fn failing(mut partition: PartitionStatus, state: State, cause: Cause) -> PartitionStatus {
    partition.health = Health::new(state, Some(cause.clone()));
    partition.record_failure(cause);
    partition
}

#[tokio::test(start_paused = true)]
async fn status_and_snapshot_in_every_phase_and_state() {
    let rig = Rig::new(|_| {});
    let refusal = |code| Cause::from_status(code, "refused").with_verb(Verb::List);
    check("not_started", &rig);

    tokio::spawn(rig.orchestrator.start().unwrap());
    let mut denied = failing(PartitionStatus::default(), State::Forbidden, refusal(403));
    denied.excluded = true;
    rig.pods.change(|pods| {
        (pods.partitions, pods.encoding, pods.forbidden_seen) =
            (vec![denied, synced(Some("shop"), 3)], Encoding::Protobuf, true);
    });
    pass(1500).await;
    check("critical_loading_and_ready", &rig);

    rig.secrets.change(|secrets| {
        secrets.partitions = vec![failing(PartitionStatus::default(), State::Loading, refusal(500))]
    });
    pass(200_000).await;
    check("deferred_promoted_and_overdue", &rig);

    let silence = Cause::new(CauseKind::Stalled, "é".repeat(300)).with_verb(Verb::Watch);
    rig.pods.change(|pods| {
        pods.partitions = vec![failing(synced(None, 7), State::Stale, silence)];
        (pods.backlog, pods.dropped) = (2, [(DropReason::Coalesced, 5)].into());
    });
    rig.jobs.change(|jobs| {
        jobs.partitions = vec![failing(PartitionStatus::default(), State::NotServed, refusal(404))]
    });
    rig.secrets.change(|secrets| {
        (secrets.partitions, secrets.forbidden_seen) =
            (vec![failing(PartitionStatus::default(), State::Forbidden, refusal(403))], true);
    });
    rig.events.change(|events| events.partitions = vec![synced(None, 100)]);
    check("complete_stale_forbidden_and_not_served", &rig);
    let status = rig.orchestrator.status();
    assert_eq!(status.counts(), [("Event".into(), 100), ("Pod".into(), 7)].into());
    assert_eq!(status.total_objects(), 7);

    for informer in [&rig.pods, &rig.jobs, &rig.secrets, &rig.events] {
        informer.change(|status| status.partitions = vec![PartitionStatus::new(None, State::Stopped)]);
    }
    check("stopped", &rig);
}

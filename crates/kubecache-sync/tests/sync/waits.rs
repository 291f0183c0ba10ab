use std::time::Duration;

use futures::StreamExt;
use kubecache_diagnostics::{Cause, Health, PartitionStatus, State};
use kubecache_sync::WaitErrorKind;

use crate::{Rig, pass};

#[tokio::test(start_paused = true)]
async fn awaiting_a_kind_starts_it_and_checking_does_not() {
    let rig = Rig::started(|_| {});
    assert!(rig.orchestrator.synced("secrets", None).check().is_none() && !rig.secrets.is_started());
    let wait = tokio::spawn(rig.orchestrator.synced("secrets", None).into_future());
    pass(1).await;
    assert!(rig.secrets.is_started() && !rig.events.is_started());
    rig.secrets.set_health(State::Ready);
    wait.await.unwrap().unwrap();
    assert_eq!(rig.orchestrator.synced("leases", None).await.unwrap_err().kind(), WaitErrorKind::NotWatched);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_is_synced_while_its_sibling_is_forbidden_and_waiting_for_all_names_that() {
    let rig = Rig::started(|_| {});
    let denied = Health::new(State::Forbidden, Some(Cause::from_status(403, "no")));
    rig.pods.change(|pods| {
        pods.partitions =
            vec![PartitionStatus::new(Some("a"), State::Ready), PartitionStatus::new(Some("b"), denied)]
    });
    rig.orchestrator.synced("pods", Some("a")).await.unwrap();
    assert_eq!(
        rig.orchestrator.synced("pods", Some("c")).await.unwrap_err().kind(),
        WaitErrorKind::NotWatched
    );
    let error = rig.orchestrator.all_synced().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.entry(), error.namespace()),
        (WaitErrorKind::Forbidden, Some("pods"), Some("b"))
    );
    assert_eq!(error.cause().unwrap().code(), Some(403));
}

#[tokio::test(start_paused = true)]
async fn only_an_optional_kind_may_go_unserved() {
    let rig = Rig::started(|_| {});
    [&rig.pods, &rig.secrets, &rig.events].iter().for_each(|informer| informer.set_health(State::Ready));
    rig.jobs.set_health(State::NotServed);
    assert_eq!(rig.orchestrator.all_synced().await.unwrap_err().kind(), WaitErrorKind::NotServed);
    rig.jobs.change(|jobs| jobs.optional = true);
    rig.orchestrator.all_synced().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn deferred_done_fails_at_the_deadline_and_succeeds_once_the_kind_heals() {
    let rig = Rig::started(|_| {});
    [&rig.pods, &rig.jobs].iter().for_each(|informer| informer.set_health(State::Ready));
    let early = rig.orchestrator.deferred_done().timeout(Duration::from_secs(179)).await.unwrap_err();
    assert_eq!((early.kind(), early.entry()), (WaitErrorKind::TimedOut, Some("secrets")));
    assert_eq!(rig.orchestrator.deferred_done().await.unwrap_err().kind(), WaitErrorKind::Overdue);
    rig.secrets.set_health(State::Ready);
    assert!(rig.orchestrator.deferred_done().is_reached() && !rig.orchestrator.settled().is_reached());
}

#[tokio::test(start_paused = true)]
async fn stopping_ends_every_wait() {
    let rig = Rig::started(|_| {});
    let paint = tokio::spawn(rig.orchestrator.first_paint().into_future());
    pass(1).await;
    rig.orchestrator.stop();
    assert_eq!(paint.await.unwrap().unwrap_err().kind(), WaitErrorKind::Stopped);
    assert_eq!(rig.orchestrator.settled().await.unwrap_err().kind(), WaitErrorKind::Stopped);
    assert_eq!(rig.orchestrator.progress().count().await, 0);
}

#[tokio::test(start_paused = true)]
async fn progress_reports_the_minimal_set_and_first_paint_and_then_ends() {
    let rig = Rig::started(|_| {});
    let reports = tokio::spawn(rig.orchestrator.progress().collect::<Vec<_>>());
    for informer in [&rig.pods, &rig.jobs, &rig.secrets, &rig.events] {
        pass(10).await;
        informer.set_health(State::Ready);
    }
    let mut reports: Vec<_> = (reports.await.unwrap().iter())
        .map(|report| (report.totals.critical_synced, report.minimal_set_ready, report.first_paint.is_some()))
        .filter(|&report| report != (2, true, false))
        .collect();
    reports.dedup();
    assert_eq!(reports, [(0, false, false), (1, true, false), (2, true, true)]);
}

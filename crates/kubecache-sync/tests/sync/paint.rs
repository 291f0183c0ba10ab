use std::time::Duration;

use kubecache_diagnostics::{Phase, Resource, State, Tier};
use kubecache_sync::{Informer, Orchestrator, PaintReason, Schedule};
use kubecache_testkit::FakeInformer;

use crate::{Rig, pass};

fn paint(rig: &Rig) -> Option<(PaintReason, Vec<String>)> {
    rig.orchestrator
        .first_paint()
        .check()
        .map(|paint| paint.map(|paint| (paint.reason, paint.promoted)).unwrap())
}

#[tokio::test(start_paused = true)]
async fn later_tiers_start_once_every_critical_kind_has_settled_for_better_or_worse() {
    for outcome in [State::Ready, State::Stale, State::Forbidden, State::NotServed] {
        let rig = Rig::started(|_| {});
        rig.pods.set_health(State::Ready);
        pass(1000).await;
        assert!(rig.jobs.is_started() && !rig.secrets.is_started() && !rig.events.is_started());
        assert_eq!(paint(&rig), None);
        rig.jobs.set_health(outcome);
        pass(1).await;
        assert_eq!(paint(&rig), Some((PaintReason::AllCritical, vec![])));
        assert!(rig.secrets.is_started() && rig.events.is_started());
    }
}

#[tokio::test(start_paused = true)]
async fn after_patience_the_minimal_set_is_enough_and_the_rest_is_promoted() {
    let rig = Rig::started(|_| {});
    rig.pods.set_health(State::Ready);
    pass(7999).await;
    assert_eq!(paint(&rig), None);
    pass(2).await;
    assert_eq!(paint(&rig), Some((PaintReason::MinimalSet, vec!["jobs".into()])));
    assert_eq!(rig.orchestrator.status().pending_promoted_kinds(), ["Job"]);

    rig.jobs.set_health(State::Ready);
    let status = rig.orchestrator.status();
    assert!(status.pending_promoted_kinds().is_empty());
    assert_eq!(status.promoted_kinds, ["Job"]);
}

#[tokio::test(start_paused = true)]
async fn a_minimal_set_that_settles_after_patience_paints_at_that_moment() {
    let rig = Rig::started(|_| {});
    pass(20_000).await;
    assert_eq!(paint(&rig), None);
    rig.pods.set_health(State::Ready);
    assert_eq!(rig.orchestrator.first_paint().await.unwrap().after, Duration::from_secs(20));
}

#[tokio::test(start_paused = true)]
async fn without_patience_or_a_minimal_set_only_the_backstop_cuts_the_wait_short() {
    let adjustments: [fn(&mut Schedule); 2] =
        [|schedule| schedule.patience = None, |schedule| schedule.minimal_set = Some([].into())];
    for adjust in adjustments {
        let rig = Rig::started(adjust);
        rig.pods.set_health(State::Ready);
        pass(299_999).await;
        assert_eq!(paint(&rig), None);
        pass(2).await;
        assert_eq!(paint(&rig), Some((PaintReason::Backstop, vec!["jobs".into()])));
    }
}

#[tokio::test(start_paused = true)]
async fn deadlines_that_are_off_never_pass() {
    let rig = Rig::started(|schedule| (schedule.backstop, schedule.deferred_deadline) = (None, None));
    pass(86_400_000).await;
    assert_eq!(paint(&rig), None);
    rig.pods.set_health(State::Ready);
    pass(86_400_000).await;
    assert_eq!(rig.secrets.status().state(), State::Loading);
}

#[tokio::test(start_paused = true)]
async fn three_minutes_after_first_paint_a_deferred_kind_is_overdue_and_still_heals() {
    let rig = Rig::started(|_| {});
    rig.pods.set_health(State::Ready);
    let states = || [&rig.jobs, &rig.secrets, &rig.events].map(|informer| informer.status().state());
    pass(8000 + 179_999).await;
    assert_eq!(states(), [State::Loading; 3]);
    pass(2).await;
    assert_eq!(states(), [State::Overdue, State::Overdue, State::Loading]);
    assert_eq!(rig.orchestrator.status().phase, Phase::SyncingDeferred);

    rig.jobs.set_health(State::Ready);
    rig.secrets.set_health(State::Ready);
    assert_eq!(rig.orchestrator.status().phase, Phase::Complete, "a background kind holds nothing up");
}

#[tokio::test(start_paused = true)]
async fn a_kind_added_later_starts_at_once_and_has_a_deadline_of_its_own() {
    let orchestrator = Orchestrator::new(Schedule::default());
    tokio::spawn(orchestrator.start().unwrap());
    assert_eq!(orchestrator.status().phase, Phase::Complete, "there is nothing to wait for");
    assert!(orchestrator.start().is_none());
    pass(600_000).await;
    let late =
        FakeInformer::add_to(&orchestrator, Resource::namespaced("v1", "Secret", "secrets"), Tier::Deferred);
    pass(179_999).await;
    assert!(late.is_started() && late.status().state() == State::Loading);
    pass(2).await;
    assert_eq!(late.status().state(), State::Overdue);
}

#[tokio::test(start_paused = true)]
async fn removing_the_kind_that_blocks_first_paint_lets_it_come() {
    let rig = Rig::started(|_| {});
    rig.jobs.set_health(State::Ready);
    rig.orchestrator.remove("pods");
    pass(1).await;
    assert_eq!(paint(&rig), Some((PaintReason::AllCritical, vec![])));
}

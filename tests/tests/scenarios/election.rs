//! Leader election, in paused time.

use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    Verb,
    controller::{Controller, ControllerErrorKind, LeaderElection},
};
use kubecache_testkit::{FakeApi, Fault};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{controller::run, support::*};

fn candidate(api: &FakeApi, identity: &str) -> LeaderElection {
    LeaderElection::new(api.client(), "a", "lease").identity(identity)
}

fn lease(api: &FakeApi) -> Value {
    api.get("leases", "a", "lease").unwrap()
}

#[tokio::test(start_paused = true)]
async fn of_many_that_try_at_once_one_leads_and_a_release_hands_over_at_once() -> Outcome {
    let api = FakeApi::new();
    api.inject(Fault::delay(Duration::from_millis(100)).writes());
    let mut campaigns = tokio::task::JoinSet::new();
    for election in ["x", "y", "z"].map(|identity| candidate(&api, identity)) {
        campaigns.spawn(async move { election.acquire().await.unwrap() });
    }
    for transitions in 0..3 {
        let leadership = timeout(Duration::from_secs(3), campaigns.join_next()).await?.unwrap()?;
        pass(600).await;
        assert!(leadership.is_held() && campaigns.try_join_next().is_none());
        assert_eq!(lease(&api)["spec"]["leaseTransitions"], transitions);
        leadership.release().await;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_a_standby_starts() -> Outcome {
    for fault in [Fault::stall().writes(), Fault::status(500).writes(), Fault::lose_reply()] {
        let api = FakeApi::new();
        let leadership = candidate(&api, "x").acquire().await?;
        pass(21).await;
        let (began, fault) = (Instant::now(), api.inject(fault));
        assert_eq!(leadership.lost().await.kind(), ControllerErrorKind::LeadershipLost);
        assert_eq!(began.elapsed().as_secs(), 9);
        api.lift(fault);
        let _successor = candidate(&api, "y").acquire().await?;
        assert!((9 + 15..9 + 18).contains(&began.elapsed().as_secs()) && !leadership.is_held());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_leases_own_times_are_not_trusted_and_deleting_it_hurries_nobody() -> Outcome {
    for (renewed, is_deleted) in
        [("2001-01-01T00:00:00.000000Z", false), ("2999-01-01T00:00:00.000000Z", true)]
    {
        let api = FakeApi::new();
        let spec = json!({"holderIdentity": "go", "leaseDurationSeconds": 40, "renewTime": renewed});
        api.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": "a", "name": "lease"}, "spec": spec}))?;
        let election = candidate(&api, "x");
        let mut campaign = election.acquire().boxed();
        assert!(timeout(Duration::from_secs(5), &mut campaign).await.is_err());
        if is_deleted {
            api.delete("leases", "a", "lease")?;
        }
        assert!(timeout(Duration::from_secs(34), &mut campaign).await.is_err());
        let _leadership = timeout(Duration::from_secs(4), campaign).await??;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_another_has_taken_is_lost_at_the_next_renewal() -> Outcome {
    let api = FakeApi::new();
    let leadership = candidate(&api, "x").acquire().await?;
    let mut taken = lease(&api);
    taken["spec"]["holderIdentity"] = "y".into();
    api.apply(taken)?;
    timeout(Duration::from_secs(3), leadership.lost()).await?;
    leadership.release().await;
    assert_eq!(lease(&api)["spec"]["holderIdentity"], "y");

    let hasty = candidate(&api, "x")
        .lease_duration(Duration::from_secs(5))
        .renew_deadline(Duration::from_secs(5))
        .retry_period(Duration::from_secs(1));
    assert_eq!(hasty.acquire().await.unwrap_err().kind(), ControllerErrorKind::Invalid);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_standby_catches_up_before_it_reconciles_and_controllers_share_a_lease() -> Outcome {
    let api = api_with(&["a/gone", "a/one"]);
    let leadership = candidate(&api, "x").acquire().await?;
    let (cache, _) = synced(builder(&api)).await;
    let (election, store) = (candidate(&api, "y"), cache.store::<ConfigMap>()?);
    let [(calls, first), (other_calls, second)] = [30, 9999]
        .map(|seconds| run(Controller::of(&store).elected_by(&election).shutdown_on(pass(seconds))));
    assert!(calls.within(20).await.is_empty());
    api.silence_watches();
    api.delete("configmaps", "a", "gone")?;
    leadership.release().await;
    assert_eq!([calls.within(9).await, other_calls.within(0).await], [["a/one"]; 2]);

    first.await??;
    pass(60).await;
    assert_eq!(lease(&api)["spec"]["holderIdentity"], "y");
    api.inject(Fault::refuse().verb(Verb::Update));
    assert_eq!(
        timeout(Duration::from_secs(10), second).await??.unwrap_err().kind(),
        ControllerErrorKind::LeadershipLost
    );
    Ok(())
}

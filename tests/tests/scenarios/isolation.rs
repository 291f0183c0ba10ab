//! One fault holds up nothing else, in paused time.

use std::time::Duration;

use kubecache::{Cache, CacheBuilder, CauseKind, Entry, Resource, Scope, State, Tier, Verb};
use kubecache_testkit::{FakeApi, Fault, FaultId, Served};
use kubecache_tests::{Distant, Reviews, namespace};

use crate::support::*;

const GRANTED: [&str; 5] = ["team-060", "team-120", "team-180", "team-240", "team-299"];

fn team(number: usize) -> String {
    format!("team-{number:03}")
}

/// A cluster with many namespaces. The user may list the namespaces themselves, but is denied everything else
/// outside those that are granted.
struct Tenant {
    api: FakeApi,
    denials: Vec<FaultId>,
}

impl Tenant {
    fn among(namespaces: usize, granted: &[&str]) -> Self {
        let mut tenant = Self { api: FakeApi::new(), denials: Vec::new() };
        tenant.api.load((0..namespaces).map(|number| namespace(&team(number)))).unwrap();
        tenant.grant_only(granted);
        tenant
    }

    fn grant_only(&mut self, granted: &[&str]) {
        self.denials.drain(..).for_each(|denial| self.api.lift(denial));
        let kinds = kubecache::Discovery::builtin().resources().iter().map(|served| served.resource.plural());
        for kind in kinds.filter(|&kind| kind != "namespaces") {
            self.denials.push(self.api.inject(Fault::deny().kind(kind).except_namespaces(granted.to_vec())));
        }
    }

    fn builder(&self, reviews: Reviews) -> CacheBuilder {
        let source = Distant { api: self.api.clone(), round_trip: Duration::from_millis(100), reviews };
        Cache::from_source(source).list_options(options(|_| {}))
    }
}

fn is_every_kind_readable(cache: &Cache, namespaces: &[&str]) -> bool {
    let stores = cache.stores();
    let mut namespaced = stores.iter().filter(|store| store.collection().resource().is_namespaced());
    namespaced.all(|store| namespaces.iter().all(|name| store.state_in(name) == Some(State::Ready)))
}

fn is_in_discovered(request: &Served) -> bool {
    request.namespace.as_deref().is_some_and(|name| name != "default" && !GRANTED.contains(&name))
}

#[tokio::test(start_paused = true)]
async fn among_300_namespaces_the_named_ones_come_first_and_a_new_grant_shows_within_five_minutes() {
    let mut tenant = Tenant::among(300, &GRANTED);
    let (cache, _) =
        start(tenant.builder(Reviews::Right).builtin_kinds().scope(Scope::widest_allowed(GRANTED)));
    seconds_until(15, || is_every_kind_readable(&cache, &GRANTED)).await;
    cache.settled().timeout(Duration::from_secs(10)).await.unwrap();
    assert_eq!(
        cache.store_named("pods").unwrap().list().unwrap().coverage().namespaces,
        GRANTED.map(String::from).into()
    );

    // The worst case: the namespace that is reviewed last is granted just after its review.
    tenant.grant_only(&[&GRANTED[..], &["team-298"]].concat());
    seconds_until(300, || is_every_kind_readable(&cache, &["team-298"])).await;

    tenant.grant_only(&GRANTED);
    tenant.api.take_requests();
    pass(60).await;
    let requests = tenant.api.take_requests();
    let paced = requests
        .iter()
        .filter(|request| is_in_discovered(request) && request.namespace.as_deref() != Some("team-298"));
    assert!((295..=301).contains(&paced.count()));
    let is_own =
        |request: &&Served| request.kind == "pods" && request.namespace.as_deref() == Some("default");
    assert!((1..=2).contains(&requests.iter().filter(is_own).count()));
}

#[tokio::test(start_paused = true)]
async fn without_reviews_the_named_namespaces_still_come_first() {
    let tenant = Tenant::among(300, &GRANTED);
    let (cache, _) =
        start(tenant.builder(Reviews::Refused).builtin_kinds().scope(Scope::widest_allowed(GRANTED)));
    seconds_until(15, || is_every_kind_readable(&cache, &GRANTED)).await;
}

#[tokio::test(start_paused = true)]
async fn a_named_namespace_whose_list_fails_once_does_not_wait_for_the_discovered_ones() {
    let tenant = Tenant::among(300, &GRANTED);
    tenant.api.inject(Fault::status(500).kind("pods").namespace(GRANTED[0]).times(2));
    let (cache, _) =
        start(tenant.builder(Reviews::Refused).builtin_kinds().scope(Scope::widest_allowed(GRANTED)));
    seconds_until(15, || is_every_kind_readable(&cache, &GRANTED)).await;
}

#[tokio::test(start_paused = true)]
async fn reviews_that_are_throttled_are_sent_again_and_not_replaced_by_lists() {
    let tenant = Tenant::among(300, &GRANTED);
    tenant.api.inject(Fault::status(429).verb(Verb::RulesReview).times(8));
    let (cache, _) =
        start(tenant.builder(Reviews::Right).builtin_kinds().scope(Scope::widest_allowed(GRANTED)));
    cache.settled().await.unwrap();
    let requests = tenant.api.take_requests();
    assert_eq!(requests.iter().filter(|request| request.verb == Verb::RulesReview).count(), 295 + 8);
    assert!(requests.iter().filter(|request| is_in_discovered(request)).count() < 500);
}

#[tokio::test(start_paused = true)]
async fn another_client_has_the_discovered_namespaces_reviewed_at_once() {
    let mut tenant = Tenant::among(300, &["team-007"]);
    let (cache, store) = start(builder(&tenant.api).scope(Scope::widest()));
    cache.settled().await.unwrap();
    pass(5).await;
    tenant.grant_only(&["team-007", "team-299"]);
    cache.replace_client(tenant.api.client()).unwrap();
    seconds_until(2, || store.state_in("team-299") == Some(State::Ready)).await;
}

#[tokio::test(start_paused = true)]
async fn kinds_that_hang_in_hundreds_of_namespaces_leave_room_for_a_relist() {
    let api = api_with(THREE);
    for kind in ["jobs", "cronjobs"] {
        api.inject(Fault::stall().kind(kind));
    }
    let hanging =
        ["jobs", "cronjobs"].map(|kind| Entry::named(kind).scope(Scope::namespaces((0..300).map(team))));
    let (cache, store) = start(builder(&api).entries(hanging));
    pass(20).await;
    store.relist();
    seconds_until(3, || cache.status().entries[0].relists == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_critical_kind_whose_discovery_hangs_holds_back_later_tiers_for_the_patience_at_most() {
    let api = api_with(THREE);
    api.inject(Fault::stall().verb(Verb::Discover));
    let entries = [maps().tier(Tier::Deferred), Entry::named("widgets.example.com")];
    let (_cache, maps) = start(Cache::from_source(api).entries(entries));
    seconds_until(9, || maps.state() == State::Ready).await;
}

#[tokio::test(start_paused = true)]
async fn entries_that_wait_for_discovery_retry_as_soon_as_one_gets_through() {
    let api = FakeApi::new();
    let kinds =
        ["Ant", "Bee", "Cow", "Dog", "Eel", "Fox"].map(|kind| (kind, format!("{}s", kind.to_lowercase())));
    for (kind, plural) in &kinds {
        api.serve(Resource::namespaced("example.com/v1", *kind, plural));
    }
    let outage = api.inject(Fault::refuse());
    let entries = kinds.map(|(_, plural)| Entry::named(&format!("{plural}.example.com")));
    let (cache, _) = start(Cache::from_source(api.clone()).entries(entries).list_options(options(|_| {})));
    pass(200).await;
    api.lift(outage);
    let ready = || cache.stores().iter().filter(|store| store.state() == State::Ready).count();
    seconds_until(30, || ready() > 0).await;
    seconds_until(1, || ready() == 6).await;
}

#[tokio::test(start_paused = true)]
async fn a_404_that_discovery_does_not_confirm_makes_nothing_not_served() {
    let tenant = Tenant::among(3, &["team-001"]);
    let blip = tenant.api.inject(Fault::status(404).kind("configmaps").namespace("team-001").times(2));
    let (cache, store) = start(tenant.builder(Reviews::Refused).entry(maps()).scope(Scope::widest()));
    cache.settled().await.unwrap();
    assert_eq!(store.state(), State::Ready);

    tenant.api.lift(blip);
    tenant.denials.iter().for_each(|&denial| tenant.api.lift(denial));
    tenant.api.inject(Fault::deny().kind("configmaps").cluster_wide());
    tenant.api.inject(Fault::status(404).kind("configmaps").namespace("team-002"));
    pass(200).await;
    assert_eq!(store.state(), State::Ready);
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_throttled_cause_no_relist() {
    let api = api_with(THREE);
    let (cache, store) = synced(builder(&api)).await;
    pass(40).await;
    api.inject(Fault::status(429).verb(Verb::Watch).times(4));
    api.close_watches();
    pass(120).await;
    assert_eq!((store.state(), cache.status().entries[0].relists), (State::Ready, 0));
}

#[tokio::test(start_paused = true)]
async fn whatever_reviews_say_a_grant_shows_within_one_round_of_lists() {
    for reviews in [Reviews::Refused, Reviews::Incomplete, Reviews::DenyAll, Reviews::AllowAll] {
        let mut tenant = Tenant::among(300, &["team-007"]);
        let (cache, store) = start(tenant.builder(reviews).entry(maps()).scope(Scope::widest()));
        cache.settled().await.unwrap();
        let is_found = || store.state_in("team-007") == Some(State::Ready);
        assert!(is_found() || reviews == Reviews::DenyAll, "{reviews:?}");
        pass(200).await;
        assert!(is_found(), "{reviews:?}");
        tenant.grant_only(&["team-007", "team-299"]);
        tenant.api.take_requests();
        // One round over all namespaces is 300 lists, and in the worst case runs at a third of the usual
        // pace.
        let seconds = seconds_until(180, || is_every_kind_readable(&cache, &["team-007", "team-299"])).await;
        assert!(tenant.api.take_requests().len() as u64 <= 5 * seconds + 20, "{reviews:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_discovered_namespace_that_is_then_named_is_tried_at_once() {
    let mut tenant = Tenant::among(300, &[]);
    let (cache, store) = start(tenant.builder(Reviews::Right).entry(maps()).scope(Scope::widest()));
    cache.settled().await.unwrap();
    tenant.grant_only(&["team-299"]);
    cache.add_namespace("configmaps", "team-299").unwrap();
    seconds_until(1, || store.state_in("team-299") == Some(State::Ready)).await;
}

#[tokio::test(start_paused = true)]
async fn lists_that_hang_stop_counting_against_the_others() {
    for hang in [Fault::stall(), Fault::stall_after(20), Fault::trickle(1, Duration::from_secs(1))] {
        let api = FakeApi::new();
        for kind in ["jobs", "cronjobs"] {
            api.inject(hang.clone().kind(kind));
        }
        let entries = ["jobs", "cronjobs", "pods", "secrets"].map(Entry::named);
        let (cache, _) =
            start(Cache::from_source(api).entries(entries).scope(Scope::namespaces((0..20).map(team))));
        let is_ready = |key| cache.store_named(key).unwrap().state() == State::Ready;
        seconds_until(3, || is_ready("pods")).await;
        seconds_until(10, || is_ready("secrets")).await;
        assert!(!is_ready("jobs"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_critical_kind_holds_back_later_tiers_for_the_patience_at_most() {
    for fault in [Fault::status(500), Fault::stall()] {
        let api = api_with(THREE);
        api.serve(Resource::namespaced("example.com/v1", "Widget", "widgets"));
        api.inject(fault.kind("widgets"));
        let (cache, maps) =
            start(Cache::from_source(api).entries(["configmaps", "widgets.example.com"].map(Entry::named)));
        pass(7).await;
        assert_eq!(health(&maps), (State::Loading, Some(CauseKind::WaitingForTier)));
        assert!(
            maps.list()
                .unwrap_err()
                .to_string()
                .contains("the deferred tier starts after the critical kinds")
        );
        assert_eq!(serde_json::to_value(cache.status()).unwrap()["informers"][0]["waitingForTier"], true);
        cache.set_scope("configmaps", Scope::namespaces(["a"])).unwrap();
        assert_eq!(health(&maps), (State::Loading, Some(CauseKind::WaitingForTier)));
        pass(2).await;
        assert_eq!((health(&maps), cache.status().entries[0].errors), ((State::Ready, None), 0));
        assert!(!cache.first_paint().is_reached());
    }
}

#[tokio::test(start_paused = true)]
async fn a_critical_kind_that_is_merely_slow_keeps_the_server_to_itself() {
    let api = FakeApi::new();
    api.load((0..40).map(|number| pod("a", &team(number), "web"))).unwrap();
    api.inject(Fault::trickle(200, Duration::from_secs(1)).kind("pods").verb(Verb::List));
    let entries = [maps().tier(Tier::Deferred), Entry::named("pods")];
    let (cache, maps) = start(Cache::from_source(api).entries(entries));
    pass(15).await;
    assert_eq!(health(&maps), (State::Loading, Some(CauseKind::WaitingForTier)));
    cache.all_synced().await.unwrap();
}

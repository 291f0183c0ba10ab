//! An informer without the facade, on the fake server.

use std::{sync::Arc, time::Duration};

use kubecache_diagnostics::{Resource, State, Tier};
use kubecache_informer::internal::{
    CandidateRules, Context, EntryInformer, EntrySpec, ResolvedScope, ResourceRef, Selection, Settings, Tasks,
};
use kubecache_lister::ListOptions;
use kubecache_store::{DecodeMemory, Filter, StoreReader};
use kubecache_sync::Informer;
use kubecache_testkit::{FakeApi, Fault};
use serde_json::json;

/// A server with one ConfigMap in each of `a`, `b` and `default`.
fn server() -> FakeApi {
    let api = FakeApi::new();
    for name in ["a", "b", "default"] {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": name, "name": "one"}});
        api.load([namespace, map]).unwrap();
    }
    api
}

fn widest_informer(api: &FakeApi) -> Arc<EntryInformer> {
    let context = Context::new(Settings {
        offline_kinds: None,
        source: Arc::new(api.clone()),
        list_options: ListOptions::default(),
        limiter: Default::default(),
        candidates: CandidateRules { own_namespace: "default".into(), max_partitions: 9 },
        memory: DecodeMemory::new(0),
        hub: Default::default(),
        name: None,
        tasks: Tasks::on(tokio::runtime::Handle::current()),
    });
    let spec = EntrySpec {
        keep_deleted: None,
        key: "maps".into(),
        selection: Selection::all_of(ResourceRef::Known(Resource::namespaced(
            "v1",
            "ConfigMap",
            "configmaps",
        ))),
        scope: ResolvedScope::Widest([].into()),
        indexes: Vec::new(),
        tier: Tier::Critical,
        optional: false,
        topic: Default::default(),
        body_budget: 0,
        start_delay: Duration::ZERO,
    };
    EntryInformer::new(spec, Arc::new(context), None)
}

/// Each partition's namespace, state and objects.
fn describe(store: &dyn StoreReader) -> Vec<String> {
    let partitions = store.partitions().into_iter();
    partitions
        .map(|part| {
            format!("{} {} {}", part.namespace.as_deref().unwrap_or("*"), part.health.state(), part.items)
        })
        .collect()
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_gives_the_live_store_and_a_fresh_one_the_same_partitions_until_it_is_lifted() {
    let api = server();
    let refusal = api.inject(Fault::deny().kind("configmaps").except_namespaces(["a", "default"]));
    let informer = widest_informer(&api);
    let narrow = ["* forbidden 0", "a ready 1", "b forbidden 0", "default ready 1"];
    assert_eq!(describe(&*informer.fresh().await), narrow);
    assert_eq!(describe(&**informer.store()), ["* loading 0"]);

    informer.start();
    pass(1).await;
    assert_eq!(
        (describe(&**informer.store()), informer.summary().state),
        (narrow.map(Into::into).into(), State::Ready)
    );
    api.lift(refusal);
    pass(90).await;
    assert_eq!((describe(&**informer.store()), api.open_watches()), (vec!["* ready 3".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_changes_and_changes_back_during_a_refusal_falls_back_again() {
    let api = server();
    api.inject(Fault::deny().kind("configmaps").cluster_wide());
    let informer = widest_informer(&api);
    informer.start();
    pass(1).await;
    for scope in [ResolvedScope::Cluster, ResolvedScope::Widest([].into())] {
        informer.change_scope(|_| Ok::<_, ()>(scope)).unwrap();
    }
    pass(1).await;
    assert_eq!(informer.store().select(&Filter::default()).unwrap().complete().unwrap().len(), 3);
    assert_eq!((informer.store().partitions().len(), api.open_watches()), (4, 3));
}

#[tokio::test(start_paused = true)]
async fn stopping_ends_the_supervisor_and_with_it_every_reflector() {
    let api = server();
    api.inject(Fault::deny().kind("configmaps").cluster_wide());
    let informer = widest_informer(&api);
    informer.start();
    pass(1).await;
    informer.stop();
    informer.context().tasks.ended().await;
    assert_eq!((describe(&**informer.store()), api.open_watches()), (vec!["* stopped 0".into()], 0));
}

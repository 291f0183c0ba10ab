//! Two replicas of a controller under faults of reads and writes. Each ConfigMap asks for a number of pods that only
//! grows, and the controller never deletes one, so a surplus pod stays to be found.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{Api, Client, Resource, ResourceExt};
use kubecache::{
    Cache, Entry, ListOptions, Scope, Store, Verb,
    controller::{Controller, LeaderElection, Requeue},
};
use kubecache_testkit::{FakeApi, Fault};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{RECOVERY, pick};
use crate::config_map;

const STEPS: usize = 30;
const NAMESPACES: [&str; 2] = ["a", "b"];

struct Context {
    client: Client,
    pods: Store<Pod>,
    referee: Arc<Referee>,
}

/// Shared by the replicas, to detect a key that is reconciled twice at once.
#[derive(Default)]
struct Referee {
    under_way: Mutex<HashSet<String>>,
    broken_promise: Mutex<Option<String>>,
}

/// Marks a key's reconcile as finished when dropped, so that a cancelled one counts too.
struct Turn(Arc<Referee>, String);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.under_way.lock().remove(&self.1);
    }
}

fn replicas(owner: &Value) -> usize {
    owner["data"]["app"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

async fn reconcile(owner: Arc<ConfigMap>, context: Arc<Context>) -> Result<Requeue> {
    let (namespace, uid) = (owner.namespace().unwrap_or_default(), owner.uid().unwrap_or_default());
    let turn = Turn(context.referee.clone(), format!("{namespace}/{}", owner.name_any()));
    if !context.referee.under_way.lock().insert(turn.1.clone()) {
        *context.referee.broken_promise.lock() = Some(format!("{} is reconciled twice at once", turn.1));
    }
    let owned = context.pods.query().namespace(&namespace).owner(&uid).consistent().await?.count()?;
    let pod = serde_json::from_value(
        json!({"metadata": {"generateName": "p-", "ownerReferences": [owner.owner_ref(&())]}}),
    )?;
    for _ in owned..replicas(&serde_json::to_value(&*owner)?) {
        sleep(Duration::from_millis(20)).await;
        Api::<Pod>::namespaced(context.client.clone(), &namespace).create(&Default::default(), &pod).await?;
    }
    Ok(Requeue::await_change())
}

/// Runs for ever, and starts afresh whenever it loses the lease.
async fn replica(api: FakeApi, seed: u64, referee: Arc<Referee>) -> Result<()> {
    loop {
        let mut options = ListOptions::default();
        options.seed = seed;
        let scope = if seed.is_multiple_of(3) { Scope::namespaces(NAMESPACES) } else { Scope::cluster() };
        let builder = Cache::builder(api.client()).entries([Entry::of::<ConfigMap>(), Entry::of::<Pod>()]);
        let cache =
            builder.scope(scope).list_options(options).write_timeout(Duration::from_secs(4)).build()?;
        cache.start();
        let context =
            Context { client: cache.cached_client()?, pods: cache.store()?, referee: referee.clone() };
        let controller = Controller::of(&cache.store::<ConfigMap>()?).owns(&context.pods).concurrency(3);
        let controller = controller.backoff(Duration::from_millis(100), Duration::from_secs(30));
        let election = LeaderElection::new(api.client(), "a", "lease");
        let _lost = controller.elected_by(&election).run(reconcile, Arc::new(context)).await;
    }
}

fn draw_fault(random: &mut Rng) -> Fault {
    let fault = match random.u8(0..8) {
        0 => Fault::lose_reply(),
        1 => Fault::commit_late(Duration::from_millis(random.u64(1..6000))).kind("pods"),
        2 => Fault::status(pick(random, [403, 429, 500, 504])).writes(),
        3 => Fault::refuse(),
        4 => Fault::stall().verb(Verb::Watch),
        5 => Fault::trickle(200, Duration::from_secs(1)).verb(Verb::Watch).kind("pods"),
        6 => Fault::deny().kind("pods"),
        _ => Fault::status(503).kind(pick(random, ["pods", "configmaps", "leases"])),
    };
    if random.bool() { fault.times(random.u32(1..5)) } else { fault }
}

/// For each owner, how many pods it has and how many it wants.
fn counts(api: &FakeApi) -> Vec<(usize, usize)> {
    let pods = api.objects("pods");
    let count = |owner: &Value| {
        let is_its = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"];
        (pods.iter().filter(is_its).count(), replicas(owner))
    };
    api.objects("configmaps").iter().map(count).collect()
}

pub(super) async fn play(seed: u64, diary: &mut Vec<String>) -> Result<()> {
    let (mut random, api, referee) = (Rng::with_seed(seed), FakeApi::new(), Arc::<Referee>::default());
    // The election's jitter comes from the thread's generator.
    fastrand::seed(seed);
    api.set_minor_version(pick(&mut random, [29, 34]));
    let mut replicas_running = JoinSet::new();
    let mut start =
        |number| replicas_running.spawn(replica(api.clone(), seed.wrapping_add(number), referee.clone()));
    let mut processes = [start(0), start(1)];
    for _ in 0..STEPS {
        let (namespace, name) = (pick(&mut random, NAMESPACES), pick(&mut random, ["x", "y"]));
        let step = match random.u8(0..12) {
            0..=3 => {
                let wanted =
                    api.get("configmaps", namespace, name).as_ref().map_or(0, replicas) + random.usize(1..3);
                api.apply(config_map(namespace, name, &wanted.to_string()))?;
                format!("{namespace}/{name} wants {wanted}")
            }
            4 => format!("delete {namespace}/{name}: {}", api.delete("configmaps", namespace, name).is_ok()),
            5 => {
                let pod = random.choice(api.objects("pods")).unwrap_or_default();
                let [namespace, name] =
                    ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
                format!("delete pod {namespace}/{name}: {}", api.delete("pods", namespace, name).is_ok())
            }
            6 | 7 => {
                let fault = draw_fault(&mut random);
                api.inject(fault.clone());
                format!("{fault:?}")
            }
            8 => {
                let upsets = [
                    ("silence", FakeApi::silence_watches as fn(&FakeApi)),
                    ("break", FakeApi::break_watches),
                    ("compact", FakeApi::compact),
                ];
                let (what, upset) = pick(&mut random, upsets);
                upset(&api);
                what.into()
            }
            9 => {
                let number = random.usize(0..2);
                std::mem::replace(&mut processes[number], start(number as u64)).abort();
                format!("kill replica {number}")
            }
            _ => {
                api.heal();
                "heal".into()
            }
        };
        let pause = Duration::from_millis(pick(&mut random, [0, 10, 30, 500, 3000, 20_000]));
        diary.push(format!("{step}, and wait {pause:?}"));
        sleep(pause).await;
        ensure!(
            counts(&api).iter().all(|(owned, wanted)| owned <= wanted),
            "a surplus pod: {:?}",
            counts(&api)
        );
    }
    api.heal();
    // Stop as soon as it has converged. Renewing the lease for all of `RECOVERY` would dominate the
    // simulation's cost.
    let deadline = Instant::now() + RECOVERY;
    while Instant::now() < deadline && counts(&api).iter().any(|(owned, wanted)| owned < wanted) {
        sleep(Duration::from_secs(5)).await;
    }
    sleep(Duration::from_secs(10)).await;
    ensure!(
        counts(&api).iter().all(|(owned, wanted)| owned == wanted),
        "it has not converged: {:?}",
        counts(&api)
    );
    referee.broken_promise.lock().take().map_or(Ok(()), |promise| Err(anyhow::anyhow!(promise)))
}

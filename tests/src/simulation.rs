//! Random writes, faults, scope changes and subscribers against a whole cache, in paused time.

mod bystander;
mod checks;
mod faults;
mod followers;
mod operator;

use std::time::Duration;

use anyhow::Result;
use bystander::{Bystander, Router};
use fastrand::Rng;
use followers::Followers;
use kubecache::{Cache, Entry, ListOptions, ListStrategy, Resource, Scope};
use kubecache_testkit::FakeApi;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Distant, Mirror, Reviews, config_map, custom, namespace};

const STEPS: usize = 70;
const NAMESPACES: [&str; 3] = ["a", "b", "default"];
/// ConfigMaps that always exist in every namespace, and sort onto different pages. A read that lacks one has
/// seen a partial list.
const ANCHORS: [&str; 2] = ["0-first", "z-last"];
/// Each entry's key and resource. `web` has a label selector.
const ENTRIES: [(&str, &str); 3] =
    [("configmaps", "configmaps"), ("web", "configmaps"), ("widgets", "widgets")];
/// Longer than a silent watch, a stalled list and the longest backoff together.
const RECOVERY: Duration = Duration::from_secs(480);

/// Runs one seed.
///
/// # Errors
/// If an invariant is broken. The message lists the steps that led there.
pub fn run(seed: u64) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let mut world = World::new(seed)?;
        let failed =
            |diary: &[String], error| anyhow::anyhow!("{}\nseed {seed}: {error:#}", diary.join("\n"));
        world.play().await.map_err(|error| failed(&world.diary, error))?;
        drop(world);
        let mut diary = Vec::new();
        operator::play(seed, &mut diary).await.map_err(|error| failed(&diary, error))
    })
}

struct World {
    random: Rng,
    api: FakeApi,
    cache: Cache,
    /// The namespaces that each entry should end with.
    scopes: [Vec<&'static str>; 3],
    mirrors: Vec<(&'static str, Mirror)>,
    followers: Followers,
    bystander: Bystander,
    diary: Vec<String>,
}

fn widgets() -> Resource {
    Resource::namespaced("example.com/v1", "Widget", "widgets")
}

impl World {
    fn new(seed: u64) -> Result<Self> {
        let (mut random, api) = (Rng::with_seed(seed), FakeApi::new());
        api.serve(widgets());
        api.set_minor_version(random.u32(25..40));
        for name in NAMESPACES {
            api.load(
                ANCHORS.map(|anchor| config_map(name, anchor, "web")).into_iter().chain([namespace(name)]),
            )?;
        }
        let mut options = ListOptions::default();
        (options.seed, options.protobuf, options.page_size) =
            (seed, random.bool(), random.u32(1..5).try_into()?);
        options.strategy = pick(
            &mut random,
            [ListStrategy::Auto, ListStrategy::Paged, ListStrategy::Whole, ListStrategy::Streaming],
        );
        // Empty namespaces, which add partitions to an entry that falls back to single namespaces.
        api.load(
            (0..pick(&mut random, [0, 0, 0, 0, 5, 30])).map(|number| namespace(&format!("empty-{number}"))),
        )?;
        let round_trip = Duration::from_millis(pick(&mut random, [10, 10, 100, 400]));
        let reviews = pick(
            &mut random,
            [Reviews::Right, Reviews::Right, Reviews::Refused, Reviews::DenyAll, Reviews::AllowAll],
        );
        let bystander = Bystander::new();
        let router = Router::new(Distant { api: api.clone(), round_trip, reviews }, &bystander);
        let cache = Cache::from_source(router)
            .entry(bystander.entry())
            .entry(Entry::named("configmaps").index("app", ["data.app"]))
            .entry(Entry::named("configmaps").with_key("web").labels("app=web"))
            .entry(Entry::named("widgets"))
            .scope(Scope::widest())
            .list_options(options)
            .build()?;
        let scopes = ENTRIES.map(|_| NAMESPACES.to_vec());
        let followers = Followers::of(&cache);
        Ok(Self { random, api, cache, followers, bystander, scopes, mirrors: Vec::new(), diary: Vec::new() })
    }

    async fn play(&mut self) -> Result<()> {
        for (key, _) in ENTRIES {
            self.mirrors.push((key, Mirror::of(&self.cache.store_named(key)?)));
        }
        self.cache.start();
        for _ in 0..STEPS {
            let step = self.step().await?;
            let pause =
                Duration::from_millis(pick(&mut self.random, [0, 0, 0, 5, 15, 15, 40, 700, 3000, 40_000]));
            self.diary.push(format!("{:>9.3?} {step}", self.cache.status().elapsed));
            self.pass(pause).await?;
        }
        self.api.heal();
        self.api.serve(widgets());
        self.pass(RECOVERY).await?;
        self.check_convergence()
    }

    async fn pass(&mut self, time: Duration) -> Result<()> {
        if !time.is_zero() {
            sleep(time).await;
        }
        self.check_no_tight_loop(time)?;
        self.check_followers()?;
        self.bystander.check(&self.cache)?;
        self.check_no_partial_read()
    }

    async fn step(&mut self) -> Result<String> {
        let entry = self.random.usize(..ENTRIES.len());
        let key = ENTRIES[entry].0;
        Ok(match self.random.u32(..123) {
            0..40 => self.write(),
            40..68 => self.misbehave(),
            68..69 => self.rewind().await?,
            69..78 => self.change_scope(entry)?,
            78..81 => {
                self.cache.store_named(key)?.relist();
                format!("relist {key}")
            }
            81..85 => {
                self.mirrors.push((key, Mirror::of(&self.cache.store_named(key)?)));
                format!("subscribe to {key}")
            }
            85..90 => self.freeze(key)?,
            90..96 => self.resume()?,
            96..100 => self.read_across_kinds()?,
            100..105 => self.bystander.watch_one_more_namespace(&self.cache)?,
            105..108 => self.gateway_blip().await?,
            _ => {
                let who = self.random.usize(..self.mirrors.len());
                self.mirrors[who].1.read(self.random.usize(1..8))?;
                format!("subscriber {who} reads")
            }
        })
    }

    fn write(&mut self) -> String {
        let random = &mut self.random;
        let (place, name, app) =
            (pick(random, NAMESPACES), pick(random, ["m", "n", "o"]), pick(random, ["web", "db"]));
        let (kind, object): (_, Value) = match random.u32(..3) {
            0 => ("widgets", custom("example.com", "Widget", place, name, json!({"app": app}))),
            _ => ("configmaps", config_map(place, name, app)),
        };
        // The object or its kind may be absent, so these writes are allowed to fail.
        let deleted = (random.u32(..3) == 0).then(|| self.api.delete(kind, place, name).is_ok());
        let applied = (deleted.is_none() || random.bool()).then(|| self.api.apply(object).is_ok());
        format!("{kind} {place}/{name} as {app}: deleted {deleted:?}, applied {applied:?}")
    }

    fn change_scope(&mut self, entry: usize) -> Result<String> {
        let some = self.random.choose_multiple(NAMESPACES, 2)[..self.random.usize(1..3)].to_vec();
        let (scope, namespaces) = match self.random.u32(..3) {
            0 => (Scope::cluster(), NAMESPACES.to_vec()),
            1 => (Scope::widest_allowed(some), NAMESPACES.to_vec()),
            _ => (Scope::namespaces(some.clone()), some),
        };
        self.scopes[entry] = namespaces;
        self.cache.set_scope(ENTRIES[entry].0, scope.clone())?;
        Ok(format!("{} to {scope:?}", ENTRIES[entry].0))
    }

    /// Restores etcd from a backup. Nothing is written until the cache has had time to notice, because once a
    /// restored etcd has passed the cache's version, no client can detect the restore.
    async fn rewind(&mut self) -> Result<String> {
        let backup = self.api.backup();
        let lost = [self.write(), self.write()];
        self.pass(Duration::from_secs(1)).await?;
        self.api.restore(&backup);
        self.api.heal();
        self.pass(RECOVERY).await?;
        Ok(format!("restore etcd, losing {lost:?}"))
    }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

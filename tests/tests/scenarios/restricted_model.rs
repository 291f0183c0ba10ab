//! Makes random calls on a restricted view, in two clusters that differ only in what the viewer may not list.
//! The answers must be identical.

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use futures::StreamExt;
use kubecache::{
    Cache, Entry, Index, Listing, Notice, Object, Restricted, Rights, Scope, Store, Stores,
    changes::Subscription,
    table::{Column, ColumnType},
};
use kubecache_testkit::FakeApi;
use kubecache_tests::{Mirror, config_map, reviewing, versions_held};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

/// This text is in every name, label and value that the viewer may not list.
const MARK: &str = "hidden";
/// `a` and `c` are always allowed, `b` at times, and `vault` never.
const ASKED: [&str; 5] = ["a", "b", "c", "vault", ""];
const KINDS: [&str; 4] = ["configmaps", "configmaps", "secrets", "nodes"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    List,
    Closure,
    Reviews,
}

struct Run {
    api: FakeApi,
    _cache: Cache,
    view: Restricted,
    may_read_b: Arc<AtomicBool>,
    frozen: Stores,
    subscriptions: Vec<Subscription>,
    mirror: Mirror,
    /// Whatever the program's closures were shown.
    shown: Arc<Mutex<Vec<String>>>,
    answers: Vec<String>,
}

fn owned(namespace: &str, name: &str, app: &str) -> Value {
    let mut object = config_map(namespace, name, app);
    object["metadata"]["uid"] = format!("{namespace}-{name}").into();
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "owner"}]);
    object
}

/// Leaves out the resourceVersion, which counts all writes to the cluster and so differs between the two.
fn brief(object: &Object) -> String {
    format!("{} {:?}", object.key(), object.labels())
}

fn summary(listing: Listing) -> String {
    let objects: Vec<_> = listing.iter().map(brief).collect();
    let about =
        (listing.total(), listing.next_page(), listing.revision(), listing.gaps(), listing.coverage());
    format!("{objects:?} {about:?}")
}

impl Run {
    async fn new(source: Source, by_namespace: bool) -> anyhow::Result<Self> {
        let (api, may_read_b) = (FakeApi::new(), Arc::new(AtomicBool::new(true)));
        api.load(["a", "b", "c"].map(|namespace| owned(namespace, "always", "web")))?;
        let fails_on_marked = Index::from_fn("picky", |object: &Object| match object.labels().get("app") {
            Some(app) if app.contains(MARK) => Err("it is marked".into()),
            app => Ok(app.map(String::from)),
        });
        let watched = Scope::namespaces(["a", "b", "c", "vault", "hidden-0", "hidden-1"]);
        let builder = Cache::builder(api.client())
            .scope(if by_namespace { watched } else { Scope::cluster() })
            .entry(maps().index("app", ["data.app"]).index_with(fails_on_marked))
            .entries(["secrets", "nodes"].map(Entry::named));
        let (cache, _) = synced(builder).await;

        let b = may_read_b.clone();
        let is_allowed = move |resource: &str, namespace: &str| {
            resource == "configmaps"
                && (matches!(namespace, "a" | "c") || namespace == "b" && b.load(Ordering::SeqCst))
        };
        let view = cache.restricted(match source {
            Source::List => Rights::none().allow(["cm"], ["a", "b", "c"]),
            Source::Closure => Rights::from_fn(move |_, resource, namespace| {
                is_allowed(resource.plural(), namespace.unwrap_or_default())
            }),
            Source::Reviews => {
                let judge = move |spec: &Value| {
                    let [resource, namespace] =
                        ["resource", "namespace"].map(|it| spec["resourceAttributes"][it].as_str().unwrap());
                    Ok(is_allowed(resource, namespace))
                };
                Rights::of_user(reviewing(judge).0, "viewer", ["devs"]).review_every(Duration::from_secs(2))
            }
        });
        let (frozen, mirror) = (view.stores().freeze(), Mirror::of(&view.store_named("cm")?));
        let (subscriptions, shown, answers) = Default::default();
        Ok(Self { api, _cache: cache, view, may_read_b, frozen, subscriptions, mirror, shown, answers })
    }

    fn write_what_is_hidden(&self, dice: &mut Rng) -> Outcome {
        let name = format!("{MARK}-{}", dice.u8(..4));
        let namespace = ["vault", "hidden-0", "hidden-1"][dice.usize(..3)];
        match dice.u8(..5) {
            0 => drop(self.api.delete("configmaps", namespace, &name)),
            1 => drop(self.api.apply(
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "uid": "owner"}}),
            )?),
            2 => drop(self.api.apply(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "a", "name": name}}),
            )?),
            3 if !self.may_read_b.load(Ordering::SeqCst) => drop(self.api.apply(owned("b", MARK, MARK))?),
            _ => drop(self.api.apply(owned(namespace, &name, &format!("{MARK}{}", dice.u8(..))))?),
        }
        Ok(())
    }

    fn note(&mut self, answer: impl Debug) {
        self.answers.push(format!("{answer:?}"));
    }

    /// Lets time pass for reviews and checks, while the subscribers read.
    async fn settle(&mut self, seconds: u64) -> Outcome {
        let mut heard = vec![Vec::new(); self.subscriptions.len()];
        for _ in 0..4 * seconds {
            tokio::time::sleep(Duration::from_millis(250)).await;
            self.mirror.read(usize::MAX)?;
            for (subscription, heard) in self.subscriptions.iter_mut().zip(&mut heard) {
                heard.extend(subscription.drain().map(|notice| match notice {
                    Notice::Change(it) => format!(
                        "{:?}",
                        (
                            it.operation(),
                            it.reason(),
                            it.revision(),
                            brief(it.object()),
                            it.previous().map(brief)
                        )
                    ),
                    Notice::State(it) => format!(
                        "{:?}",
                        (it.entry(), it.namespace(), it.health().state(), it.health().cause())
                    ),
                    other => format!("{other:?}"),
                }));
                assert_eq!(subscription.revision(), None);
            }
        }
        // How long the reviews take depends on how many namespaces are tried.
        heard.iter_mut().for_each(|heard| heard.retain(|notice| !notice.contains("WaitingForReview")));
        self.note(heard);
        Ok(())
    }

    async fn call(&mut self, dice: &mut Rng) -> Outcome {
        let (kind, namespace) = (KINDS[dice.usize(..KINDS.len())], ASKED[dice.usize(..ASKED.len())]);
        let stores = if dice.u8(..4) == 0 { self.frozen.clone() } else { self.view.stores() };
        let store: Store = stores.store_named(kind)?;
        let store = if dice.u8(..4) == 0 { store.freeze() } else { store };
        let waited = (store.synced().await, store.synced_in(namespace).await);
        self.note((kind, namespace, waited));

        let name = ["always", "m0", "hidden-0"][dice.usize(..3)];
        let shown = self.shown.clone();
        let look = move |object: &Object| shown.lock().push(brief(object));
        let mut query = store.query();
        for _ in 0..dice.u8(..4) {
            query = match dice.u8(..9) {
                0 | 1 => query.namespace(namespace),
                2 => query.namespaces([""; 0]),
                3 => query.labels(["app", "app!=web", "app=web"][dice.usize(..3)]),
                4 => query.owner("owner"),
                5 => query.index(["app", "picky"][dice.usize(..2)], "web"),
                6 => query.fields("data.app!=x"),
                7 => query.after("b/always"),
                _ => query.limit(dice.usize(..3)),
            };
        }
        match dice.u8(..13) {
            0 => self.note((query.partial().map(summary), query.count(), query.keys())),
            1 => self.note((
                query.list().map(summary),
                store.count(),
                store.coverage(),
                store.revision(),
                &store,
            )),
            2 => self.note(store.get(namespace, name).map(|found| found.as_ref().map(brief))),
            3 => self.note(store.fetch(namespace, name).await.map(|found| found.as_ref().map(brief))),
            4 => {
                self.note(store.by_uid(&format!("{namespace}-{name}")).map(|found| found.as_ref().map(brief)))
            }
            5 => self
                .note(["namespace", "owner", "label", "app", "picky"].map(|index| store.index_values(index))),
            6 => {
                for store in &stores {
                    drop(store.synced().await);
                }
                let (owned, status) = (stores.owned_by("owner"), self.view.status());
                self.note((
                    owned.iter().map(brief).collect::<Vec<_>>(),
                    owned.gaps(),
                    stores.revision(),
                    stores.freeze().revision(),
                ));
                let partitions = status.entries.iter().flat_map(|entry| &entry.partitions);
                let rows: Vec<_> = partitions
                    .map(|it| {
                        (
                            &it.namespace,
                            it.health.state(),
                            it.items,
                            it.bytes,
                            it.progress,
                            &it.resource_version,
                        )
                    })
                    .collect();
                self.note((rows, status.counts(), serde_json::to_string(&status)?.contains(MARK)));
                if let Ok(Some(object)) = store.get("a", "always") {
                    self.note((stores.owner_of(&object), stores.children_of(&object)));
                }
            }
            7 | 8 => {
                let by_closure = Column::from_fn("Seen", ColumnType::Integer, move |object: &Object| {
                    look(object);
                    Ok(1)
                });
                let table = store.table_with(dice.bool().then_some(by_closure));
                self.note(table.synced().await);
                let rows = if dice.bool() { table.rows().namespace(namespace) } else { table.rows() };
                let page = rows.clone().allow_gaps().sort_by_desc("Name").follow().next().await.unwrap();
                self.note(page.map(|it| {
                    format!(
                        "{:?}",
                        (
                            it.iter().map(|row| brief(row.object())).collect::<Vec<_>>(),
                            it.total(),
                            it.revision(),
                            it.gaps(),
                            it.coverage()
                        )
                    )
                }));
                self.note((
                    rows.count_by("Namespace").map(|counts| counts.to_vec()),
                    rows.search(MARK).count(),
                    table.revision(),
                ));
            }
            9 => {
                let rows = store.derive(move |object| {
                    look(object);
                    Ok(brief(object))
                });
                self.note(rows.get(namespace, name).map(|row| row.map(|row| row.to_string())));
                self.note(
                    rows.partial().map(|rows| rows.iter().map(|row| row.to_string()).collect::<Vec<_>>()),
                );
            }
            10 => self.frozen = self.view.freeze(KINDS)?,
            _ => {
                let subscribe =
                    if dice.bool() { self.view.subscribe() } else { store.subscribe().entries(["secrets"]) };
                let subscribe = subscribe.states().matching(move |object| {
                    look(object);
                    true
                });
                let subscribe = if dice.bool() { subscribe.namespaces([namespace]) } else { subscribe };
                let subscribe = match dice.u8(..5) {
                    0 => subscribe.replay(),
                    1 => subscribe.every_change(2),
                    2 => subscribe.unique(),
                    3 => subscribe.resync(Duration::from_secs(3)),
                    _ => subscribe,
                };
                self.subscriptions.insert(0, subscribe.start());
                self.subscriptions.truncate(3);
            }
        }
        Ok(())
    }
}

async fn answers(seed: u64, source: Source, has_hidden_objects: bool) -> anyhow::Result<Vec<String>> {
    let (mut dice, mut hidden_dice) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let mut run = Run::new(source, dice.bool()).await?;
    for _ in 0..40 {
        for _ in 0..if has_hidden_objects { hidden_dice.u8(..5) } else { 0 } {
            run.write_what_is_hidden(&mut hidden_dice)?;
        }
        let (namespace, name) = (["a", "b", "c"][dice.usize(..3)], format!("m{}", dice.u8(..3)));
        match dice.u8(..8) {
            0 => drop(run.api.delete("configmaps", namespace, &name)),
            1 if source != Source::List => {
                drop(run.api.delete("configmaps", "b", MARK));
                run.settle(1).await?;
                run.may_read_b.fetch_not(Ordering::SeqCst);
                // A closure's new verdict holds at once, even for a subscriber that has not looked since.
                match source {
                    Source::Reviews => run.settle(6).await?,
                    _ if has_hidden_objects && !run.may_read_b.load(Ordering::SeqCst) => {
                        drop(run.api.apply(owned("b", MARK, MARK))?)
                    }
                    _ => {}
                }
            }
            _ => drop(run.api.apply(owned(namespace, &name, ["web", "db", "cache"][dice.usize(..3)]))?),
        }
        run.settle(2).await?;
        run.call(&mut dice).await?;
        run.settle(2).await?;
        let store = run.view.store_named("cm")?;
        store.synced().await?;
        assert_eq!(run.mirror.read(usize::MAX)?, &versions_held(&store)?, "seed {seed}, {source:?}");
    }
    let shown = run.shown.lock().join(" ");
    assert!(!shown.contains(MARK), "seed {seed}, {source:?}: {shown}");
    Ok(run.answers)
}

#[tokio::test(start_paused = true)]
async fn nothing_that_the_viewer_may_not_list_changes_any_answer() -> Outcome {
    let mut all = String::new();
    for (seed, source) in (0..24).zip([Source::List, Source::Closure, Source::Reviews].into_iter().cycle()) {
        let (with, without) = (answers(seed, source, true).await?, answers(seed, source, false).await?);
        for (step, (with, without)) in with.iter().zip(&without).enumerate() {
            assert_eq!(with, without, "seed {seed}, {source:?}, answer {step}");
            assert!(!with.contains(MARK), "seed {seed}, {source:?}: {with}");
        }
        all.extend(with);
    }
    for expected in ["Unwatched", "b/m1", "ViewerDenied", "Synced", "Update"] {
        assert!(all.contains(expected), "no call has met {expected}");
    }
    Ok(())
}

//! The state rebuilt from a subscription equals the store.

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt};
use kubecache_fanout::{Notice, Subscription};
use kubecache_store::{Filter, Operation, State};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Rig, waiting};

struct Mirror {
    subscription: Subscription,
    only_web: bool,
    /// The uid and version of each name.
    objects: BTreeMap<String, (String, String)>,
}

impl Mirror {
    fn join(rig: &Rig, style: u8) -> Self {
        let subscribe = rig.hub.subscribe().replay();
        let subscribe = match style {
            0 => subscribe,
            1 => subscribe.coalesce_after(3),
            2 => subscribe.labels("app=web".parse().unwrap()),
            _ => subscribe.matching(|pod| pod.labels().get("app") == Some("web")),
        };
        Self { subscription: subscribe.start(), only_web: style >= 2, objects: BTreeMap::new() }
    }

    /// Each change must follow from the one before: no gap and no repeat.
    fn read(&mut self, most: usize) {
        for notice in std::iter::from_fn(|| self.subscription.next().now_or_never().flatten()).take(most) {
            let identity = |object: &kubecache_store::Object| {
                (object.uid().to_owned(), object.resource_version().to_owned())
            };
            match notice {
                Notice::Change(change) => {
                    let (name, now) = (change.object().name().to_owned(), identity(change.object()));
                    let before = match change.operation() {
                        Operation::Delete => self.objects.remove(&name),
                        _ => self.objects.insert(name, now.clone()),
                    };
                    assert_eq!(before, change.previous().map(identity), "{change:?}");
                    assert!(
                        before.is_none_or(|(uid, _)| uid == now.0),
                        "a new uid is a delete and an add: {change:?}"
                    );
                }
                Notice::Synced(synced) => assert_eq!(synced.count, self.objects.len()),
                other => panic!("{other:?}"),
            }
        }
    }

    fn compare(&mut self, rig: &Rig) {
        self.read(usize::MAX);
        let filter = Filter::default().labels(if self.only_web { "app=web" } else { "" }.parse().unwrap());
        let stored = rig.store.reader().select(&filter).unwrap().into_iter();
        assert_eq!(
            self.objects,
            stored
                .map(|pod| (pod.name().into(), (pod.uid().into(), pod.resource_version().into())))
                .collect()
        );
    }
}

#[derive(Clone, Debug)]
enum Step {
    Put(String, String, String),
    Delete(String),
    Relist(BTreeMap<String, (String, String)>),
    Revoke,
    Join(u8),
    Read(prop::sample::Index, usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => ("[a-d]", "web|db", "u[12]").prop_map(|(name, app, uid)| Step::Put(name, app, uid)),
        4 => "[a-d]".prop_map(Step::Delete),
        2 => prop::collection::btree_map("[a-d]", ("web|db", "u[12]"), 0..4).prop_map(Step::Relist),
        1 => Just(Step::Revoke),
        2 => (0..4_u8).prop_map(Step::Join),
        4 => (any::<prop::sample::Index>(), 1..4_usize).prop_map(|(who, most)| Step::Read(who, most)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_interleaving_of_changes_relists_joins_and_stalls_converges(steps in prop::collection::vec(step(), 1..60)) {
        let rig = Rig::new();
        let pod = |name: &str, app: &str, uid: &str| {
            let mut pod = rig.pod(name, app);
            pod["metadata"]["uid"] = format!("{name}-{uid}").into();
            pod
        };
        let (mut mirrors, mut is_readable) = (vec![Mirror::join(&rig, 0)], true);
        for step in steps {
            match step {
                Step::Put(name, app, uid) if is_readable => rig.store.apply(&pod(&name, &app, &uid)).unwrap(),
                Step::Put(..) => {}
                Step::Delete(name) => rig.store.delete("ns", &name),
                Step::Relist(pods) => {
                    rig.store.sync(pods.iter().map(|(name, (app, uid))| pod(name, app, uid))).unwrap();
                    is_readable = true;
                }
                Step::Revoke => {
                    rig.store.set_health(State::Forbidden);
                    is_readable = false;
                }
                Step::Join(style) => mirrors.push(Mirror::join(&rig, style)),
                Step::Read(who, most) => who.get_mut(&mut mirrors).read(most),
            }
        }
        mirrors.iter_mut().for_each(|mirror| mirror.compare(&rig));
        prop_assert_eq!(rig.topic.backlog(), 0);
    }
}

#[test]
fn a_subscriber_that_joins_during_writes_meets_the_stream_with_no_gap_or_repeat() {
    let rig = Rig::new();
    let mut mirrors = std::thread::scope(|threads| {
        let writer =
            threads.spawn(|| (0..3000).for_each(|number| rig.put(&format!("p{}", number % 50), "web")));
        let mut mirrors = Vec::new();
        while mirrors.is_empty() || (!writer.is_finished() && mirrors.len() < 40) {
            mirrors.push(Mirror::join(&rig, 1));
            mirrors.iter_mut().for_each(|mirror| mirror.read(20));
        }
        mirrors
    });
    mirrors.iter_mut().for_each(|mirror| mirror.compare(&rig));
}

#[test]
fn a_subscriber_never_polled_through_100_000_changes_holds_up_nobody_and_converges() {
    let rig = Rig::new();
    let (mut stalled, mut eager) = (Mirror::join(&rig, 0), rig.hub.subscribe().start());
    for number in 0..100_000 {
        match number % 4 {
            2 => rig.put(&format!("brief{number}"), "web"),
            3 => rig.store.delete("ns", &format!("brief{}", number - 1)),
            _ => rig.put(&format!("p{}", number % 20), "web"),
        }
        assert_eq!(waiting(&mut eager).len(), 1);
    }
    assert_eq!(rig.topic.backlog(), 10, "one for each object there is");
    stalled.compare(&rig);
}

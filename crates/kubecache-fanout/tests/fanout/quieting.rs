//! Filters that drop changes, and diffs.

use kubecache_fanout::{Differ, FieldChange, SelfWrites};
use kubecache_store::{Change, Object};
use serde_json::{Value, json};

use crate::{Rig, heard, pass};

#[test]
fn heartbeats_go_by_kind_and_events_pass_every_filter() {
    for (api_version, kind, updates) in
        [("coordination.k8s.io/v1", "Lease", 0), ("example.com/v1", "Lease", 1), ("v1", "ConfigMap", 1)]
    {
        let rig = Rig::of(api_version, kind);
        let mut changes = rig.hub.subscribe().every_change(9).skip_heartbeats().start();
        (0..2).for_each(|_| rig.put("leader-election", "web"));
        assert_eq!(heard(&mut changes).len(), 1 + updates, "{api_version} {kind}");
    }
    let rig = Rig::of("v1", "Event");
    let mut changes = rig.hub.subscribe().skip(|_| true).start();
    rig.put("a", "web");
    assert_eq!(heard(&mut changes), ["add a@1"]);
}

#[test]
fn an_update_that_changes_only_the_version_can_be_skipped() {
    let rig = Rig::new();
    let mut changes = rig.hub.subscribe().every_change(9).skip_unchanged().start();
    ["web", "web", "db"].iter().for_each(|app| rig.put("a", app));
    assert_eq!(heard(&mut changes), ["add a@1", "update a@3"]);
}

#[tokio::test(start_paused = true)]
async fn an_echo_is_dropped_even_before_its_response_and_another_write_never_is() {
    let (rig, writes) = (Rig::new(), SelfWrites::new());
    rig.put("a", "web");
    let mut changes = rig.hub.subscribe().skip_self_writes(&writes).start();

    let write = writes.begin("a", "1");
    rig.put("a", "mine");
    rig.put("b", "web");
    assert_eq!(heard(&mut changes), ["add b@3"], "only that object is held");
    write.finish("2");
    assert_eq!(heard(&mut changes), [""; 0]);

    let write = writes.begin("a", "2");
    rig.put("a", "theirs");
    rig.put("a", "mine");
    write.finish("5");
    assert_eq!(heard(&mut changes), ["update a@5"], "it holds their write too");
}

#[tokio::test(start_paused = true)]
async fn a_write_holds_its_object_until_it_is_cancelled_or_for_five_seconds() {
    let (rig, writes) = (Rig::new(), SelfWrites::new());
    rig.put("a", "web");
    let mut changes = rig.hub.subscribe().skip_self_writes(&writes).start();
    let cancelled = writes.begin("a", "1");
    rig.put("a", "db");
    assert_eq!(heard(&mut changes), [""; 0]);
    drop(cancelled);
    assert_eq!(heard(&mut changes), ["update a@2"]);

    let _hanging = writes.begin("a", "2");
    rig.put("a", "web");
    pass(4999).await;
    assert_eq!(heard(&mut changes), [""; 0]);
    pass(1).await;
    assert_eq!(heard(&mut changes), ["update a@3"]);
}

fn update(kind: &str, [old, new]: [Value; 2]) -> Change {
    let object = |mut body: Value, version| {
        (body["apiVersion"], body["kind"]) = ("v1".into(), kind.into());
        body["metadata"] = json!({"namespace": "ns", "name": "a", "resourceVersion": version});
        Object::from_json(&body).unwrap()
    };
    Change::update(object(old, "1"), object(new, "2"))
}

#[test]
fn a_diff_matches_list_items_by_name_and_ignores_heartbeats() {
    let pod = |containers: Value, time| json!({"containers": containers, "status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": time}]}});
    let old = pod(json!([{"name": "a", "image": "x"}, {"name": "b", "image": "y:1"}]), "then");
    let new = pod(json!([{"name": "a", "image": "x"}, {"name": "b", "image": "y:2\u{1b}"}]), "now");
    let diff = Differ::new().diff(&update("Pod", [old.clone(), new.clone()])).unwrap();
    assert_eq!(diff.fields(), [FieldChange::new("containers[name=b].image", "y:1", "y:2\u{1b}")]);
    assert_eq!(diff.to_string(), r"containers[name=b].image: y:1 → y:2\u{1b}");
    assert_eq!(Differ::new().diff(&update("Event", [old, new])), None);
}

#[test]
fn a_secret_is_masked_even_by_a_differ_of_the_users_own() {
    let change = update("Secret", ["old-value", "new-value"].map(|value| json!({"data": {"key": value}})));
    let own = Differ::new().with_kind("Secret", |old: &Object, new| {
        vec![FieldChange::new("data.key", old.field("data.key").unwrap(), new.field("data.key").unwrap())]
    });
    for differ in [Differ::new(), own] {
        assert_eq!(
            differ.diff(&change).unwrap().fields(),
            [FieldChange::new("data.key", "(masked)", "(masked)")]
        );
    }
}

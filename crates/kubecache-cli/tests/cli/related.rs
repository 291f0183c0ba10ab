//! `kubecache related`

use anyhow::Result;
use kubecache_testkit::Fault;
use kubecache_tests::{custom, definition, related};
use serde_json::json;

use crate::Server;

fn shop() -> Result<Server> {
    let server = Server::new()?;
    server.api.load(
        related::objects("shop").into_iter().filter(|object| object["kind"] != "ReplicationController"),
    )?;
    Ok(server)
}

#[test]
fn it_prints_the_direct_edges_as_a_table_json_or_dot() -> Result<()> {
    let server = shop()?;
    let ran = server.run("related svc/web -n shop");
    let expected = "\
RELATION           DIRECTION   KIND            NAMESPACE   NAME    STATE
service-selector   out         Pod             shop        web-0   found
service            in          EndpointSlice   shop        web-1   found
service            in          Ingress         shop        web     found
";
    assert_eq!((ran.code, &*ran.out), (0, expected), "{}", ran.err);
    let edge = json!({"relation": "node", "direction": "in", "kind": "Pod", "namespace": "shop", "name": "web-0", "state": "found"});
    assert_eq!(server.run("related no/shop-node -o json").json(), json!({"edges": [edge], "gaps": []}));

    let mut widget = custom("example.com", "Widget", "shop", "mine", json!({}));
    widget["metadata"]["uid"] = "1".into();
    let owners = json!([
        {"apiVersion": "example.com/v1", "kind": "Widget", "name": "mine", "uid": "1"},
        {"apiVersion": "v1", "kind": "Pod", "name": "a\"];\\\u{1b}&lt;", "uid": "2"},
    ]);
    let owned = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "owned", "ownerReferences": owners}});
    server.api.load([definition("example.com", "Widget"), widget, owned])?;
    let dot = server.run("related cm/owned -n shop -o dot").out;
    for line in [
        r#"n1 [label="Pod\nshop/a\"];\\\\u{1b}&amp;lt;", color=red, xlabel=missing];"#,
        r#"n2 [label="Widget\nshop/mine"];"#,
        r#"n0 -> n2 [label="owner"];"#,
    ] {
        assert!(dot.contains(line), "{dot}");
    }
    assert!(server.run("related widgets/mine -n shop").out.contains("ConfigMap"));
    Ok(())
}

#[test]
fn a_kind_that_could_point_here_and_cannot_be_read_exits_3_after_printing() -> Result<()> {
    let server = shop()?;
    let binding = json!({"namespace": "other", "name": "far"});
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "shop", "name": "web"}]);
    server.api.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": binding, "subjects": subjects}))?;
    assert!(server.run("related sa/web -n shop").out.contains("other       far"));

    server.api.inject(Fault::deny().kind("nodes"));
    let ran = server.run("related po/web-0 -n shop");
    assert!(
        ran.code == 0 && ran.out.lines().any(|line| line.contains("shop-node") && line.ends_with("unknown")),
        "{}{}",
        ran.out,
        ran.err
    );
    server.api.inject(Fault::deny().kind("cronjobs"));
    let ran = server.run("related secret/password -n shop -o json");
    let gaps = ran.json()["gaps"].as_array().cloned().unwrap();
    assert_eq!(
        (ran.code, ran.json()["edges"].as_array().unwrap().len(), gaps.len()),
        (3, 7, 1),
        "{}",
        ran.out
    );
    assert!(gaps[0].as_str().unwrap().contains("cronjobs") && ran.err.contains("cronjobs"));

    server.api.inject(Fault::deny().kind("jobs"));
    let ran = server.run("related secret/password -n shop -o dot");
    assert!(ran.out.contains("There may be more edges"), "{}", ran.out);
    assert!(ran.err.lines().count() == 1 && ran.err.contains("; likewise: "), "{}", ran.err);
    Ok(())
}

#[test]
fn a_pod_template_uses_a_secret_and_a_namesake_of_a_built_in_kind_shows_its_group() -> Result<()> {
    let server = shop()?;
    server.api.serve(kubecache::Resource::namespaced("v1", "PodTemplate", "podtemplates"));
    let owners = json!([{"apiVersion": "gone.example.com/v1", "kind": "Service", "name": "web", "uid": "1"}]);
    server.api.apply(json!({
        "apiVersion": "v1", "kind": "PodTemplate",
        "metadata": {"namespace": "shop", "name": "spare", "ownerReferences": owners},
        "template": {"spec": {"imagePullSecrets": [{"name": "password"}]}},
    }))?;
    assert!(server.run("related secret/password -n shop").out.contains("PodTemplate"));
    let ran = server.run("related podtemplates/spare -n shop");
    assert!(ran.out.contains("Service.gone.example.com") && ran.out.contains("password"), "{}", ran.out);
    assert!(ran.code == 0 && ran.err.contains("gone.example.com"), "{}", ran.err);
    Ok(())
}

#[test]
fn a_missing_object_exits_1_and_bad_usage_2() -> Result<()> {
    let server = shop()?;
    for (arguments, code, words) in [
        ("po/none -n shop", 1, "not found in namespace shop"),
        ("pods", 2, "no KIND/NAME"),
        ("po/ -n shop", 2, "no KIND/NAME"),
        ("all/web -n shop", 2, "category"),
        ("po/web-0 -A", 2, "name that with -n"),
        ("po/web-0 -l app", 2, "leave out -l"),
        ("gadgets/x", 3, "gadgets"),
    ] {
        let ran = server.run(&format!("related {arguments}"));
        assert!(
            ran.code == code && ran.err.contains(words) && ran.out.is_empty(),
            "{arguments}: {} {}",
            ran.code,
            ran.err
        );
    }
    Ok(())
}

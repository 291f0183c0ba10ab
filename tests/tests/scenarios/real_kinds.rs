//! All 28 kinds on a real server of this test's own, so that nothing changes meanwhile.

use kubecache::{Cache, Discovery, FieldPath, ListStrategy, diagnostics::Encoding};
use kubecache_testkit::Generator;
use kubecache_tests::{Admin, config_map};
use serde_json::{Value, json};

use crate::{real_faults::own_cluster, support::*};

fn awkward_objects() -> Vec<Value> {
    let mut map = config_map("default", "awkward", "");
    map["data"] = json!({"empty": "", "odd": "\u{0}\u{1b}\"\\<>&\u{2028}😀"});
    (map["binaryData"], map["immutable"]) = (json!({"bytes": "AP8=", "none": ""}), false.into());
    map["metadata"]["finalizers"] = json!(["example.com/hold"]);
    map["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let mut pod = pod("default", "awkward", "web");
    pod["spec"] = json!({
        "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false, "hostPID": true, "shareProcessNamespace": false,
        "securityContext": {"runAsUser": 0, "supplementalGroups": [0, 2_147_483_647]}, "affinity": {},
        "tolerations": [{"operator": "Exists"}, {"key": "a", "effect": "NoExecute", "tolerationSeconds": -5}],
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "projected": {"sources": [{"secret": {"name": "s", "optional": false}}]}}, {"name": "c", "configMap": {"name": "m", "defaultMode": 0}}],
        "containers": [{
            "name": "main", "image": "i", "args": ["", " "], "env": [{"name": "EMPTY", "value": ""}, {"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}],
            "resources": {"limits": {"cpu": "1500m", "memory": "1e9"}, "requests": {"cpu": "0"}},
            "livenessProbe": {"httpGet": {"port": "http"}}, "readinessProbe": {"tcpSocket": {"port": 1}}, "startupProbe": {"grpc": {"port": 9}},
        }],
    });
    let namespaced = |api_version: &str, kind: &str, mut body: Value| {
        (body["apiVersion"], body["kind"], body["metadata"]) =
            (api_version.into(), kind.into(), json!({"namespace": "default", "name": "awkward"}));
        body
    };
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "100m"}}});
    vec![
        map,
        pod,
        namespaced("v1", "Secret", json!({"data": {"empty": "", "bytes": "//79"}})),
        namespaced(
            "v1",
            "Service",
            json!({"spec": {"clusterIP": "None", "ports": [{"port": 1, "targetPort": "named"}]}}),
        ),
        namespaced(
            "v1",
            "Event",
            json!({
                "involvedObject": {"namespace": "default"}, "eventTime": "2026-01-02T03:04:05.000678Z", "action": "a", "reason": "r",
                "reportingComponent": "example.com/c", "reportingInstance": "i", "series": {"count": 2, "lastObservedTime": "2026-01-02T03:04:06.000000Z"},
            }),
        ),
        namespaced("policy/v1", "PodDisruptionBudget", json!({"spec": {"minAvailable": 0, "selector": {}}})),
        namespaced(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            json!({"spec": {"podSelector": {}, "ingress": [{}, {"from": [{"podSelector": {}}]}]}}),
        ),
        namespaced("rbac.authorization.k8s.io/v1", "Role", json!({})),
        namespaced(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            json!({"spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}, "maxReplicas": 2, "metrics": [metric],
                "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
            }}),
        ),
    ]
}

/// As kubectl prints it, less the trimmed fields.
fn expected(mut item: Value, resource: &kubecache::Resource) -> Value {
    (item["apiVersion"], item["kind"]) = (resource.api_version().into(), resource.kind().into());
    for path in
        ["metadata.managedFields", "metadata.annotations['kubectl.kubernetes.io/last-applied-configuration']"]
    {
        path.parse::<FieldPath>().unwrap().remove(&mut item);
    }
    if item["metadata"]["annotations"] == json!({}) {
        item["metadata"].as_object_mut().unwrap().remove("annotations");
    }
    item
}

/// Older servers write `creationTimestamp: null` into templates in JSON. Their protobuf is the same as that
/// of a newer server, which omits the field.
fn remove_null_creation_times(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, value| key != "creationTimestamp" || !value.is_null());
        fields.values_mut().for_each(remove_null_creation_times);
    }
}

fn first_difference(path: String, ours: &Value, theirs: &Value) -> Option<String> {
    match (ours, theirs) {
        _ if ours == theirs => None,
        (Value::Object(a), Value::Object(b)) => {
            a.keys().chain(b.keys()).find_map(|key| match (a.get(key), b.get(key)) {
                (Some(a), Some(b)) => first_difference(format!("{path}.{key}"), a, b),
                (a, b) => Some(format!("{path}.{key}: {a:?}, not {b:?}")),
            })
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).find_map(|(a, b)| first_difference(format!("{path}[]"), a, b))
        }
        _ => Some(format!("{path}: {ours}, not {theirs}")),
    }
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn all_28_kinds_equal_what_the_server_returns_in_protobuf_and_json() -> Outcome {
    // Without the watch cache even an old etcd can stream lists.
    let cluster = own_cluster("kinds", &["--watch-cache=false"]).await?;
    let admin = Admin::of(cluster.access()).await?;
    for object in Generator::new(5, 20).objects().chain(awkward_objects()) {
        admin.plant(&object).await.map_err(|error| error.context(object["kind"].to_string()))?;
    }
    admin.delete(&awkward_objects()[0]).await?;

    let minor: u32 = admin.get("/version").await?["minor"].as_str().unwrap().trim_end_matches('+').parse()?;
    let mut differences = std::collections::BTreeSet::new();
    for (protobuf, strategy) in
        [(true, ListStrategy::Auto), (false, ListStrategy::Auto), (true, ListStrategy::Streaming)]
    {
        let options = options(|options| (options.protobuf, options.strategy) = (protobuf, strategy));
        let (cache, _) = synced(Cache::builder(admin.0.clone()).builtin_kinds().list_options(options)).await;
        for resource in Discovery::builtin().resources().iter().map(|served| &served.resource) {
            let root = if resource.group().is_empty() { "api" } else { "apis" };
            let mut served =
                admin.list(&format!("/{root}/{}/{}", resource.api_version(), resource.plural())).await?;
            served.sort_by_key(|item| {
                ["namespace", "name"].map(|field| item["metadata"][field].as_str().map(String::from))
            });
            let held = cache.store_named(resource.plural())?.list()?;
            assert!(
                !held.is_empty()
                    && held.iter().all(|object| (object.encoding() == Encoding::Protobuf) == protobuf),
                "{resource}"
            );
            assert_eq!(held.len(), served.len(), "{resource}");
            for (ours, theirs) in held.iter().zip(served) {
                let mut theirs = expected(theirs, resource);
                if protobuf && minor < 34 {
                    remove_null_creation_times(&mut theirs);
                }
                differences.extend(first_difference(
                    format!("{} {resource}", ours.encoding()),
                    &ours.view()?,
                    &theirs,
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    Ok(())
}

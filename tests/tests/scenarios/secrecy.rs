use k8s_openapi::api::core::v1::Secret;
use kubecache::{Cache, Entry, Index, Object, Transform, changes::Differ};
use kubecache_testkit::FakeApi;
use serde_json::{Value, json};

use crate::{logs::Log, support::*};

/// Valid base64 too.
const PLANTED: &str = "plantedplantedplanted000";

fn secret(suffix: &str) -> Value {
    let value = format!("{PLANTED}{suffix}");
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"data": {"key": value}}).to_string()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "a", "name": "db", "annotations": annotations}, "data": {"key": value}})
}

#[tokio::test(start_paused = true)]
async fn a_planted_secret_appears_in_no_log_error_debug_diff_status_or_metric() -> Outcome {
    let log = Log::capture(tracing::Level::TRACE);
    let api = FakeApi::new();
    api.apply(secret("AAAA"))?;
    let quoting_index = Index::from_fn("leaky", |secret: &Object| {
        Err::<[String; 0], _>(secret.view::<Value>()?.to_string().into())
    });
    let (cache, store) = synced(
        Cache::builder(api.client())
            .name("secrecy")
            .entry(Entry::of::<Secret>().keep_last_applied().index_with(quoting_index))
            .entry(
                Entry::of::<Secret>()
                    .with_key("transformed")
                    .transform(Transform::new(|json| Err(json.to_string().into()))),
            ),
    )
    .await;
    let mut changes = cache.subscribe().start();
    api.apply(secret("BBBB"))?;
    pass(1).await;

    let object = store.get("a", "db")?.unwrap();
    assert!(serde_json::to_string(&object)?.contains(PLANTED), "a body that is asked for has it");
    let mut malformed = secret("!");
    malformed["data"] = PLANTED.into();
    let errors = [
        object.view::<std::collections::BTreeMap<String, u8>>().unwrap_err(),
        Object::from_json(&malformed)?.view::<Secret>().unwrap_err(),
    ];
    let changes: Vec<_> =
        waiting(&mut changes).into_iter().filter_map(|notice| notice.into_change()).collect();
    let diff = changes.iter().find_map(|change| Differ::new().diff(change)).unwrap();
    let said = [
        format!("{errors:?} {} {}", errors[0], errors[1]),
        format!("{cache:?} {store:?} {object:?} {changes:?} {:?}", store.query().index("leaky", "x").list()),
        format!("{diff} {diff:?} {}", serde_json::to_string(&diff)?),
        format!(
            "{:?} {} {}",
            cache.status(),
            serde_json::to_string(&cache.status())?,
            kubecache::metrics::render()
        ),
        log.text(),
    ];
    assert!(said[2].contains("data.key") && said[4].contains("a transform failed"), "{said:?}");
    assert_eq!(said.iter().find(|text| text.contains(PLANTED)), None);
    Ok(())
}

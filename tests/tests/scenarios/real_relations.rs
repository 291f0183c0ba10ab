//! Relations and deleted objects on a real server.

use std::time::Duration;

use kubecache::Entry;
use kubecache_tests::related;

use crate::{
    relations::{assert_every_built_in_relation, relating},
    support::*,
};

#[tokio::test]
#[ignore = "needs a real API server"]
async fn every_built_in_relation_is_found_and_a_deleted_object_keeps_its_edges() -> Outcome {
    let (_, admin) = real(&["related"]).await?;
    let objects = related::objects("related");
    for object in &objects {
        admin.plant(object).await?;
    }
    let services = Entry::named("services").keep_deleted(Duration::from_secs(600));
    let (cache, _) = synced(relating(admin.0.clone()).entry(services)).await;
    assert_every_built_in_relation(&cache, "related")?;

    admin.delete(objects.iter().find(|object| object["kind"] == "Service").unwrap()).await?;
    let services = cache.store_named("services")?.with_deleted()?;
    let web = || services.get("related", "web").unwrap().unwrap();
    eventually("it is deleted", async || web().is_deleted()).await;
    assert_eq!(cache.relations().of(&web().object)?.len(), 3);
    Ok(())
}

//! Rules reviews against the real server's RBAC.

use kubecache::{Cache, Entry, Scope, State, Verb};
use kubecache_tests::client_of;

use crate::support::*;

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_review_settles_what_rbac_denies_and_a_later_grant_shows_by_itself() -> Outcome {
    let (access, admin) = real(&["reviewed-yes", "reviewed-later"]).await?;
    admin.grant("user-9", None, "namespaces", &["list"]).await?;
    admin.grant("user-9", Some("reviewed-yes"), "configmaps", READ).await?;
    let client = client_of(&access, "user-9").await?;
    let user = kubecache_tests::Admin(client.clone());
    eventually("the grants apply", async || {
        user.list("/api/v1/namespaces/reviewed-yes/configmaps").await.is_ok()
    })
    .await;

    let (cache, store) =
        start(Cache::builder(client).entries([maps(), Entry::named("pods")]).scope(Scope::widest()));
    let mut denials = cache.subscribe().states().every_change(999).start();
    cache.settled().await?;
    assert_eq!(Vec::from_iter(store.list()?.coverage().namespaces.clone()), ["reviewed-yes"]);
    let is_by_review = |notice: &kubecache::Notice| {
        matches!(notice, kubecache::Notice::State(state) if state.namespace() == Some("reviewed-later")
            && state.health().cause().is_some_and(|cause| cause.verb() == Some(Verb::RulesReview)))
    };
    assert_eq!(denials.drain().filter(is_by_review).count(), 2);

    admin.grant("user-9", Some("reviewed-later"), "configmaps", READ).await?;
    eventually("the grant shows", async || store.state_in("reviewed-later") == Some(State::Ready)).await;
    Ok(())
}

//! Reading at a revision, and going on from there.

use futures::StreamExt;
use kubecache::{Cache, DeleteReason, Entry, Notice, ReadErrorKind, Scope, changes::RevisionError};
use kubecache_testkit::Fault;
use kubecache_tests::{Mirror, client_of, config_map, namespace, versions_held, versions_served};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_subscription_goes_on_exactly_where_a_listing_stood() -> Outcome {
    let api = api_with(&["a/one", "b/one"]);
    let (_cache, maps) = synced(builder(&api).scope(Scope::namespaces(["a", "b"]))).await;
    let listed = maps.list()?.revision().unwrap();
    pass(600).await;
    assert_eq!(maps.revision(), Some(listed), "bookmarks and renewed watches are no changes");

    put(&api, "b/two", "web");
    pass(1).await;
    api.delete("configmaps", "a", "one")?;
    pass(1).await;
    let mut changes = maps.subscribe().start_after(listed)?;
    let last = changes.drain().filter_map(Notice::into_change).last().unwrap();
    assert_eq!((last.reason(), last.revision()), (Some(DeleteReason::Deleted), maps.revision()));
    assert_eq!(heard(&mut maps.subscribe().start_after(listed)?), ["add b/two", "deleted a/one"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn kinds_that_are_frozen_together_have_one_revision_and_others_have_none() -> Outcome {
    let api = api_with(&["a/one"]);
    let (cache, maps) = synced(builder(&api).entry(Entry::named("namespaces"))).await;
    let frozen = cache.freeze(["namespaces", "configmaps", "ConfigMap"])?;
    api.load([namespace("new")])?;
    pass(1).await;
    put(&api, "new/one", "web");
    pass(1).await;
    assert_eq!(
        heard(&mut cache.subscribe().start_after(frozen.revision().unwrap())?),
        ["add new", "add new/one"]
    );

    let collected: kubecache::Stores = [maps.freeze()].into_iter().collect();
    assert_eq!(
        [cache.stores().revision(), collected.freeze().revision(), cache.fresh().await.revision()],
        [None; 3]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_view_outlasts_the_log_and_even_its_entry() -> Outcome {
    let api = api_with(&["a/kept", "a/deleted", "b/unwatched"]);
    let (cache, maps) = synced(builder(&api)).await;
    let (view, fresh) = (maps.freeze(), cache.fresh().await.store_named("configmaps")?);
    cache.remove("configmaps")?;
    api.delete("configmaps", "a", "deleted")?;
    let maps = cache.add(crate::support::maps().scope(Scope::namespaces(["a"])))?;
    maps.synced().await?;

    let expired = maps.subscribe().start_after(view.revision().unwrap());
    assert!(matches!(expired, Err(RevisionError::Expired { .. })));
    for view in [view, fresh] {
        assert_eq!(
            heard(&mut maps.subscribe().since(view.reader()).start()),
            ["vanished a/deleted", "unwatched b/unwatched"]
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_uid_that_is_not_found_is_unknown_while_a_namespace_cannot_be_read() -> Outcome {
    let api = api_with(&["a/one"]);
    let denial = api.inject(Fault::deny().namespace("b"));
    let (cache, maps) = start(builder(&api).scope(Scope::namespaces(["a", "b"])));
    cache.settled().await?;
    let uid = maps.get("a", "one")?.unwrap().uid().to_owned();
    assert_eq!(maps.by_uid(&uid)?.unwrap().name(), "one");
    assert_eq!(maps.by_uid("other").unwrap_err().kind(), ReadErrorKind::Forbidden);

    cache.set_scope("configmaps", Scope::widest_allowed(["a", "b"]))?;
    let narrowing = api.inject(Fault::deny().cluster_wide());
    pass(1).await;
    assert_eq!((maps.count()?, maps.by_uid("other").unwrap_err().kind()), (1, ReadErrorKind::Forbidden));

    api.lift(narrowing);
    api.lift(denial);
    api.delete("configmaps", "a", "one")?;
    put(&api, "a/one", "web");
    pass(90).await;
    assert!(maps.by_uid(&uid)?.is_none());
    Ok(())
}

/// With this many objects, applying a list, handing objects over and dropping them all happen on a blocking
/// thread.
#[tokio::test(start_paused = true)]
async fn a_large_kind_is_followed_through_a_fallback_a_relist_and_a_revocation() -> Outcome {
    let api = api_with(&[]);
    api.load((0..2400).map(|number| config_map(["a", "b"][number % 2], &format!("m{number}"), "web")))?;
    let (cache, maps) = start(builder(&api).scope(Scope::widest_allowed(["a", "b"])));
    let (mut eager, mut stuck) = (Mirror::of(&maps), Mirror::of(&maps));
    cache.all_synced().await?;
    assert_eq!(eager.read(usize::MAX)?.len(), 2400);

    api.inject(Fault::deny().except_namespaces(["a"]));
    api.break_watches();
    pass(200).await;
    assert_eq!(eager.read(usize::MAX)?, &versions_held(&maps)?);
    assert_eq!(maps.count()?, 1200);

    api.heal();
    pass(200).await;
    assert_eq!(stuck.read(usize::MAX)?, &versions_served(api.objects("configmaps")));
    cache.set_scope("configmaps", Scope::cluster())?;
    api.inject(Fault::deny());
    api.break_watches();
    pass(200).await;
    assert_eq!(eager.read(usize::MAX)?.len() + stuck.read(usize::MAX)?.len(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn a_view_and_the_changes_after_its_revision_add_up_to_the_real_server() -> Outcome {
    let places = ["revisions-a", "revisions-b"];
    let (access, admin) = real(&places).await?;
    let entry = maps().scope(Scope::namespaces(places)).labels("app");
    let (_cache, maps) = synced(Cache::builder(client_of(&access, "admin").await?).entry(entry)).await;
    let write = async |place: &str| {
        for number in 0..30 {
            let map = admin.create(&config_map(place, &format!("m{number}"), "web")).await?;
            match number % 3 {
                0 => admin.delete(&map).await?,
                _ => admin.patch(&map, json!({"data": {"app": "db"}})).await?,
            };
        }
        anyhow::Ok(())
    };
    // A view after each of the first changes, while both namespaces are written.
    let views =
        maps.subscribe().every_change(1000).start().take(40).map(|_| maps.freeze()).collect::<Vec<_>>();
    let (a, b, views) = tokio::join!(write(places[0]), write(places[1]), views);
    a.and(b)?;

    let mut served = Vec::new();
    for place in places {
        served.extend(admin.list(&format!("/api/v1/namespaces/{place}/configmaps?labelSelector=app")).await?);
    }
    let served = versions_served(served);
    eventually("the store has caught up", async || versions_held(&maps).is_ok_and(|held| held == served))
        .await;
    for view in views {
        let subscription = maps.subscribe().start_after(view.revision().unwrap())?;
        assert_eq!(Mirror::after(&view, subscription)?.read(usize::MAX)?, &served);
    }
    for (key, (uid, _)) in &served {
        assert_eq!(maps.by_uid(uid)?.map(|map| map.key()).as_ref(), Some(key));
    }
    Ok(())
}

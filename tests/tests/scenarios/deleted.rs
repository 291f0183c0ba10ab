//! Objects that are kept after their deletion.

use std::time::Duration;

use kubecache::{Entry, Index, MaybeDeleted, Object, ReadError, ReadErrorKind, Rights, Scope, State};
use kubecache_testkit::Fault;

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

fn keeping() -> Entry {
    maps().keep_deleted(MINUTE).index("app", ["data.app"])
}

fn told(found: Result<impl IntoIterator<Item = MaybeDeleted>, ReadError>) -> Vec<String> {
    let describe =
        |it: MaybeDeleted| format!("{}{}", it.object.key(), if it.is_deleted() { " deleted" } else { "" });
    found.unwrap().into_iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn a_deleted_object_is_found_for_its_time_but_in_no_ordinary_read_and_a_living_one_wins() -> Outcome {
    let api = api_with(&["a/one", "a/two"]);
    let (_cache, store) = synced(builder(&api).entry(keeping())).await;
    let (recent, uid) = (store.with_deleted()?, store.get("a", "one")?.unwrap().uid().to_owned());
    api.delete("configmaps", "a", "one")?;
    pass(1).await;
    assert_eq!(told(recent.get("a", "one")), ["a/one deleted"]);
    assert_eq!(told(recent.by_uid(&uid)), ["a/one deleted"]);
    assert_eq!(told(recent.by_index("app", "web")), ["a/two", "a/one deleted"]);
    assert_eq!(told(recent.by_index("label", ["app"])), ["a/two", "a/one deleted"]);
    assert!(
        store.get("a", "one")?.is_none()
            && store.by_uid(&uid)?.is_none()
            && store.query().index("app", "web").count() == Ok(1)
    );

    pass(29).await;
    put(&api, "a/one", "db");
    api.delete("configmaps", "a", "two")?;
    pass(1).await;
    assert_eq!(
        (told(recent.get("a", "one")), told(recent.by_uid(&uid))),
        (vec!["a/one".into()], vec!["a/one deleted".into()])
    );
    pass(28).await;
    assert_eq!(told(recent.by_index("app", "web")), ["a/two deleted", "a/one deleted"]);
    pass(2).await;
    assert_eq!((told(recent.deleted()), told(recent.by_uid(&uid)).len()), (vec!["a/two deleted".into()], 0));
    assert_eq!(store.freeze().with_deleted().unwrap_err().kind(), ReadErrorKind::InvalidQuery);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_a_relist_does_not_find_is_kept_and_what_returns_to_the_selector_is_not() -> Outcome {
    let api = api_with(&["a/one", "a/two"]);
    let (cache, store) = synced(builder(&api).entry(maps().labels("app=web"))).await;
    assert!(store.with_deleted().is_err());
    let recent = cache.add(maps().labels("app=web").keep_deleted(MINUTE))?.with_deleted()?;
    pass(1).await;
    put(&api, "a/two", "db");
    pass(1).await;
    assert_eq!(told(recent.deleted()), ["a/two deleted"]);
    put(&api, "a/two", "web");
    pass(1).await;
    api.silence_watches();
    api.delete("configmaps", "a", "one")?;
    store.relist();
    pass(5).await;
    assert_eq!(told(recent.deleted()), ["a/one deleted"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_is_revoked_leaves_them_for_good_and_a_viewer_finds_only_their_own() -> Outcome {
    let api = api_with(&["a/one", "a/stays", "b/two", "c/three"]);
    let entry = keeping().keep_deleted(60 * MINUTE).scope(Scope::namespaces(["a", "b", "c"]));
    let (cache, store) = synced(builder(&api).entry(entry)).await;
    let (recent, uid) = (store.with_deleted()?, store.get("b", "two")?.unwrap().uid().to_owned());
    for (namespace, name) in [("a", "one"), ("b", "two"), ("c", "three")] {
        api.delete("configmaps", namespace, name)?;
        pass(1).await;
    }
    let theirs = cache
        .restricted(Rights::from_fn(|_, _, namespace| namespace == Some("c")))
        .store_named("cm")?
        .with_deleted()?;
    assert_eq!([told(theirs.deleted()), told(theirs.by_index("app", "web"))], [["c/three deleted"]; 2]);
    assert!(
        theirs.get("b", "two").is_err()
            && theirs.by_uid(&uid).unwrap_err() == theirs.by_uid("never").unwrap_err()
    );

    let denial = api.inject(Fault::deny().namespace("a"));
    api.close_watches();
    seconds_until(120, || store.state_in("a") == Some(State::Forbidden)).await;
    assert!(recent.get("a", "one").is_err() && recent.deleted().is_err());
    cache.remove_namespace("cm", "b")?;
    api.lift(denial);
    cache.set_scope("cm", Scope::cluster())?;
    seconds_until(120, || store.state() == State::Ready).await;
    assert_eq!(told(recent.deleted()), ["c/three deleted"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_oldest_go_first_when_the_budget_is_used_up_and_a_failed_index_is_no_empty_answer() -> Outcome {
    let names: Vec<_> = (0..100).map(|number| format!("a/m{number:02}")).collect();
    let api = api_with(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let picky = Index::from_fn(
        "picky",
        |object: &Object| if object.name() == "m99" { Err("no".into()) } else { Ok(["x"]) },
    );
    let (_cache, store) =
        synced(builder(&api).entry(keeping().deleted_budget(20_000).index_with(picky))).await;
    names.iter().try_for_each(|key| api.delete("configmaps", "a", &key[2..]))?;
    pass(1).await;
    let kept = told(store.with_deleted()?.deleted());
    let newest: Vec<_> = names.iter().rev().take(kept.len()).map(|key| format!("{key} deleted")).collect();
    assert!((10..30).contains(&kept.len()) && kept == newest, "{kept:?}");
    assert_eq!(store.with_deleted()?.by_index("picky", "x").unwrap_err().kind(), ReadErrorKind::IndexFailed);
    Ok(())
}

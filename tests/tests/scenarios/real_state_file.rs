//! Warm starts against a real server.

use std::{sync::Arc, time::Duration};

use kubecache::{
    Cache, Cause, CauseKind, Connect, Scope, State, Store, Verb,
    persist::{Identity, StateFile},
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_tests::{Admin, Mirror, config_map, namespace};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::watch, task::block_in_place};
use xtask::cluster::Access;

use crate::{
    real_faults::{own_cluster, until_equal},
    state_file::Disk,
    support::*,
};

/// Holds requests back until it is opened, and notes the lists that ask for more than one object.
#[derive(Debug)]
struct Gate(ClientSource, watch::Receiver<bool>, Arc<Mutex<usize>>);

#[async_trait::async_trait]
impl Source for Gate {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        self.1.clone().wait_for(|&is_open| is_open).await.unwrap();
        *self.2.lock() += usize::from(request.verb() == Verb::List && !request.uri().ends_with("limit=1"));
        self.0.fetch(request).await
    }
}

struct Run {
    cache: Cache,
    store: Store,
    mirror: Mirror,
    full_lists: Arc<Mutex<usize>>,
    _gate: watch::Sender<bool>,
}

impl Run {
    /// Starts a cache. If `loaded` is given, first checks that the state file alone provides those keys.
    async fn start(access: &Access, disk: &Disk, loaded: Option<&[&str]>) -> anyhow::Result<Self> {
        let (client, identity) =
            Connect::new().kubeconfig(access.kubeconfig("user-0")).client_and_identity().await?;
        let (gate, full_lists) = (watch::Sender::new(false), Arc::default());
        let builder =
            Cache::from_source(Gate(ClientSource::new(client), gate.subscribe(), Arc::clone(&full_lists)));
        let (cache, store) = start(
            builder
                .entry(maps())
                .scope(Scope::namespaces(["a"]))
                .state_file(StateFile::new(disk.path(), identity)),
        );
        let mirror = Mirror::of(&store);
        if let Some(loaded) = loaded {
            cache.first_paint().timeout(Duration::from_secs(60)).await?;
            assert_eq!(keys(&store), loaded);
            assert_eq!(health(&store), (State::Stale, Some(CauseKind::FromStateFile)));
        }
        gate.send_replace(true);
        Ok(Self { cache, store, mirror, full_lists, _gate: gate })
    }

    /// Returns the number of full lists that the cache needed.
    async fn converge_and_save(mut self, admin: &Admin) -> usize {
        until_equal(admin, "a", &self.store, &mut self.mirror).await;
        self.cache.shutdown().await;
        *self.full_lists.lock()
    }
}

async fn grant(admin: &Admin, access: &Access) -> anyhow::Result<serde_json::Value> {
    let binding = admin.grant("user-0", Some("a"), "configmaps", READ).await?;
    until_allowed_is(true, access).await?;
    Ok(binding)
}

async fn until_allowed_is(expected: bool, access: &Access) -> Outcome {
    let user = Admin(kubecache_tests::client_of(access, "user-0").await?);
    eventually("the rights have changed", async || {
        user.list("/api/v1/namespaces/a/configmaps").await.is_ok() == expected
    })
    .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn a_restart_ends_equal_to_the_server_whatever_has_happened_meanwhile() -> Outcome {
    let (mut cluster, disk) = (own_cluster("state-file", &[]).await?, Disk::new());
    let (access, map) = (cluster.access().clone(), |name: &str| config_map("a", name, "web"));
    let admin = Admin::of(&access).await?;
    admin.create(&namespace("a")).await?;
    let binding = grant(&admin, &access).await?;
    for name in ["one", "two", "three"] {
        admin.create(&map(name)).await?;
    }
    assert_eq!(Run::start(&access, &disk, None).await?.converge_and_save(&admin).await, 1);
    assert_eq!(Run::start(&access, &disk, Some(THREE)).await?.converge_and_save(&admin).await, 0);

    // Delete the newest object, and replace another with a new one of the same name.
    admin.delete(&map("three")).await?;
    admin.delete(&map("two")).await?;
    admin.create(&map("two")).await?;
    admin.patch(&map("one"), json!({"data": {"app": "db"}})).await?;
    assert_eq!(Run::start(&access, &disk, Some(THREE)).await?.converge_and_save(&admin).await, 0);

    let latest = admin.create(&map("four")).await?;
    cluster.kill_api_server();
    cluster.compact_etcd(latest["metadata"]["resourceVersion"].as_str().unwrap())?;
    block_in_place(|| cluster.start_api_server())?;
    until_allowed_is(true, &access).await?;
    assert_eq!(
        Run::start(&access, &disk, Some(&["a/one", "a/two"])).await?.converge_and_save(&admin).await,
        1
    );

    let held = ["a/four", "a/one", "a/two"];
    admin.delete(&binding).await?;
    until_allowed_is(false, &access).await?;
    let revoked = Run::start(&access, &disk, Some(&held)).await?;
    eventually("it is forbidden", async || revoked.store.state() == State::Forbidden).await;
    assert_eq!((*revoked.full_lists.lock() <= 2, revoked.cache.status().total_objects()), (true, 0));
    drop(revoked);

    // A new etcd behind the same port and CA, with the same object names, and resourceVersions that are ahead
    // of the file's.
    block_in_place(|| cluster.replace_etcd())?;
    admin.create(&namespace("a")).await?;
    grant(&admin, &access).await?;
    admin.create(&map("one")).await?;
    for round in 0..100 {
        admin.patch(&namespace("a"), json!({"metadata": {"labels": {"round": round.to_string()}}})).await?;
    }
    assert_eq!(Run::start(&access, &disk, Some(&held)).await?.converge_and_save(&admin).await, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn an_identity_outlasts_its_token_and_tells_users_apart() -> Outcome {
    let (access, admin) = real(&["identities"]).await?;
    let folder = tempfile::tempdir()?;
    let identity_with = async |token: &str, acts_as: &str| {
        let kubeconfig = std::fs::read_to_string(access.kubeconfig("admin"))?.replace("admin-token", token);
        // The authority may be named by a relative path.
        let file = tempfile::Builder::new().tempfile_in(access.dir())?;
        std::fs::write(&file, kubeconfig)?;
        anyhow::Ok(Connect::new().kubeconfig(file.path()).impersonate(acts_as).client_and_identity().await?.1)
    };
    let token_of = async |account: &str| {
        admin.plant(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "identities", "name": account}})).await?;
        let request =
            http::Request::post(format!("/api/v1/namespaces/identities/serviceaccounts/{account}/token"))
                .header("content-type", "application/json")
                .body(br#"{"spec": {}}"#.to_vec())?;
        anyhow::Ok(
            admin.0.request::<serde_json::Value>(request).await?["status"]["token"]
                .as_str()
                .unwrap()
                .to_owned(),
        )
    };
    let (first, second, other) = (token_of("one").await?, token_of("one").await?, token_of("two").await?);
    let api = api_with(THREE);
    let shares_file = async |saver: Identity, loader: Identity| {
        let file = |identity| StateFile::new(folder.path().join("state"), identity);
        synced(builder(&api).state_file(file(saver).start_cold())).await.0.shutdown().await;
        let text = String::from_utf8_lossy(&std::fs::read(folder.path().join("state")).unwrap()).into_owned();
        assert!(!text.contains("-token") && !text.contains(&first));
        let (cache, _) = synced(builder(&api).state_file(file(loader))).await;
        cache.status().entries[0].partitions[0].saved_at.is_some()
    };
    let cases = [
        ((&*first, ""), (&*second, ""), true),
        ((&first, ""), (&other, ""), false),
        (("user-0-token", ""), ("user-0-token", ""), true),
        (("user-0-token", ""), ("user-1-token", ""), false),
        (("admin-token", ""), ("admin-token", "user-0"), false),
        // Two tokens that do not say whose they are, and that the server takes for the same user.
        (("admin-token", ""), ("admin-second-token", ""), true),
    ];
    for (position, (saver, loader, expected)) in cases.into_iter().enumerate() {
        let identities = (identity_with(saver.0, saver.1).await?, identity_with(loader.0, loader.1).await?);
        assert_eq!(shares_file(identities.0, identities.1).await, expected, "case {position}");
    }
    Ok(())
}

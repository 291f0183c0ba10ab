//! What lies between the cache and a real server: links that go silent, balancers, and compression.

use std::time::Duration;

use http::{Request, StatusCode, Version};
use kube_client::{Client, client::Body};
use kubecache::{Cache, CauseKind, Entry, Scope, State};
use kubecache_tests::{Admin, Greeting, Mirror, Relay, config_map, namespace};
use serde_json::json;
use tokio::{io::AsyncReadExt, task::block_in_place};
use xtask::cluster::Access;

use crate::{
    real_faults::{own_cluster, until_equal},
    support::*,
};

/// The admin's client, with `server` in place of the kubeconfig's line about the server.
async fn client_with(access: &Access, server: &str, variables: &[(&str, &str)]) -> anyhow::Result<Client> {
    let text = std::fs::read_to_string(access.kubeconfig("admin"))?;
    let file = tempfile::NamedTempFile::new_in(access.dir())?;
    std::fs::write(&file, text.replace(&format!("server: \"{}\"", access.url()?), server))?;
    Ok(alone(access.dir(), variables).kubeconfig(file.path()).client().await?)
}

async fn client_through(
    access: &Access,
    relay: &Relay,
    variables: &[(&str, &str)],
) -> anyhow::Result<Client> {
    client_with(access, &format!("server: \"https://{}\"", relay.address), variables).await
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_silent_link_makes_all_its_kinds_stale_together_and_they_resume_without_a_list() -> Outcome {
    let (access, admin) = real(&["pinged"]).await?;
    let link = Relay::start(access.address()?, Greeting::None, None).await?;
    let builder =
        Cache::builder(client_through(&access, &link, &[]).await?).scope(Scope::namespaces(["pinged"]));
    admin.create(&config_map("pinged", "before", "web")).await?;
    let (cache, store) =
        synced(builder.entry(maps()).entries(["pods", "secrets", "jobs"].map(Entry::named))).await;
    let mut mirror = Mirror::of(&store);
    // Long enough for each watch to have been accepted.
    pass(3).await;
    assert_eq!(link.connections(), 1);

    link.set_silent(true);
    admin.create(&config_map("pinged", "during", "web")).await?;
    let all_are = |state| cache.stores().iter().all(|store| store.state() == state);
    eventually("all are stale", async || all_are(State::Stale)).await;
    for entry in cache.status().entries {
        let cause = &entry.last_error().unwrap().cause;
        assert!(
            cause.kind() == CauseKind::Stalled && cause.message().contains("a ping got no answer"),
            "{cause}"
        );
    }
    link.set_silent(false);
    until_equal(&admin, "pinged", &store, &mut mirror).await;
    eventually("all are ready", async || all_are(State::Ready)).await;
    assert!(cache.status().entries.iter().all(|entry| entry.relists == 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn without_pings_a_silent_proxy_is_noticed_when_the_watch_should_have_ended() -> Outcome {
    let (access, admin) = real(&["silent"]).await?;
    let link = Relay::start(access.address()?, Greeting::None, None).await?;
    let client = client_through(&access, &link, &[("DISABLE_HTTP2", "1")]).await?;
    let hasty = options(|options| {
        (options.watch_timeout, options.stall_timeout) = (Duration::from_secs(2), Duration::from_secs(5))
    });
    let (cache, store) =
        synced(Cache::builder(client).entry(maps()).scope(Scope::namespaces(["silent"])).list_options(hasty))
            .await;
    let mut mirror = Mirror::of(&store);
    admin.create(&config_map("silent", "before", "web")).await?;
    until_equal(&admin, "silent", &store, &mut mirror).await;

    link.set_silent(true);
    admin.create(&config_map("silent", "during", "web")).await?;
    eventually("it is noticed", async || cache.status().entries[0].last_error().is_some()).await;
    assert_eq!(cache.status().entries[0].last_error().unwrap().cause.kind(), CauseKind::Stalled);
    link.set_silent(false);
    until_equal(&admin, "silent", &store, &mut mirror).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn two_servers_behind_a_balancer_are_killed_in_turn_and_no_write_is_lost_or_made_twice() -> Outcome {
    let mut cluster = own_cluster("balanced", &[]).await?;
    let (first, second) = (cluster.access().address()?, block_in_place(|| cluster.start_extra_api_server())?);
    let balancer = Relay::start(first, Greeting::None, None).await?;
    balancer.set_upstreams(&[first, second.address]);
    let admin = Admin(client_through(cluster.access(), &balancer, &[]).await?);
    admin.create(&namespace("a")).await?;
    let (_cache, store) =
        synced(Cache::builder(admin.0.clone()).entry(maps()).scope(Scope::namespaces(["a"]))).await;
    let (mut mirror, writing) = (Mirror::of(&store), admin.clone());
    let writer = tokio::spawn(async move {
        for number in 0.. {
            // The server makes up the name, so a write that was sent twice would leave two objects.
            let metadata = json!({"namespace": "a", "generateName": format!("m{number}-")});
            let _fails_while_down =
                writing.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    let more_writes_arrive = async || {
        let before = store.count().unwrap();
        eventually("writes arrive", async || store.count().unwrap() > before + 30).await;
    };

    more_writes_arrive().await;
    cluster.kill_api_server();
    more_writes_arrive().await;
    block_in_place(|| cluster.start_api_server())?;
    drop(second);
    more_writes_arrive().await;
    writer.abort();
    until_equal(&admin, "a", &store, &mut mirror).await;
    let names = keys(&store);
    let numbers: std::collections::BTreeSet<_> =
        names.iter().filter_map(|name| name.split('-').next()).collect();
    assert_eq!((numbers.len(), balancer.connections() >= 3), (names.len(), true));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn lists_are_compressed_beyond_loopback_unless_the_kubeconfig_says_otherwise() -> Outcome {
    let (access, admin) = real(&["zipped"]).await?;
    for number in 0..20 {
        let mut map = config_map("zipped", &format!("m{number}"), "web");
        map["data"]["text"] = "words ".repeat(10_000).into();
        admin.create(&map).await?;
    }
    for (is_disabled, bytes) in [(false, 0..200_000), (true, 1_200_000..1_400_000)] {
        // The proxy leads to the server whatever it is asked for, so this name is never looked up.
        let proxy = Relay::start(access.address()?, Greeting::HttpProxy, None).await?;
        let server = format!(
            "server: \"https://kubernetes.invalid\", tls-server-name: kubernetes, proxy-url: \"http://me:word@{}\", disable-compression: {is_disabled}",
            proxy.address
        );
        let builder = Cache::builder(client_with(&access, &server, &[]).await?).entry(maps());
        let (_cache, store) = synced(builder.scope(Scope::namespaces(["zipped"]))).await;
        until_equal(&admin, "zipped", &store, &mut Mirror::of(&store)).await;
        assert!(bytes.contains(&proxy.bytes_to_clients()), "{} bytes", proxy.bytes_to_clients());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn a_whole_list_of_a_kind_takes_one_more_connection_through_a_proxy() -> Outcome {
    let (access, admin) = real(&["whole-kind"]).await?;
    for number in 0..20 {
        admin.create(&config_map("whole-kind", &format!("m{number}"), "whole-kind")).await?;
    }
    let proxy = Relay::start(access.address()?, Greeting::HttpProxy, None).await?;
    let server = format!("server: \"{}\", proxy-url: \"http://me:word@{}\"", access.url()?, proxy.address);
    let whole = options(|options| options.strategy = kubecache::ListStrategy::Whole);
    let builder = Cache::builder(client_with(&access, &server, &[]).await?).list_options(whole);
    let (_cache, store) = synced(builder.entry(maps().fields("metadata.namespace=whole-kind"))).await;
    let mut mirror = Mirror::of(&store);
    // Only a watch can bring this one, and watches use HTTP/2.
    admin.create(&config_map("whole-kind", "later", "whole-kind")).await?;
    until_equal(&admin, "whole-kind", &store, &mut mirror).await;
    assert_eq!((store.count()?, proxy.connections()), (21, 2));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real API server"]
async fn an_upgrade_gets_an_http1_connection_of_its_own() -> Outcome {
    let (_, Admin(client)) = real(&[]).await?;
    assert_eq!(client.send(Request::get("/version").body(Body::empty())?).await?.version(), Version::HTTP_2);
    let websocket = Request::get("/api/v1/namespaces?watch=true&resourceVersion=0")
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("origin", "https://kubecache.invalid")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    let response = client.send(websocket.body(Body::empty())?).await?;
    assert_eq!(response.status(), StatusCode::SWITCHING_PROTOCOLS);
    let mut start = [0; 256];
    hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await?).read_exact(&mut start).await?;
    assert!(String::from_utf8_lossy(&start).contains("\"Namespace\""));
    Ok(())
}

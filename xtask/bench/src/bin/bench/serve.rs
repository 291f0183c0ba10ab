//! `kubecache serve` and the cached client, beside the real API server.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, Client};
use kubecache::{
    Cache, Connect, Entry, Verb,
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_bench::{Figures, memory_mib};
use kubecache_tests::{Admin, Program};

use crate::{
    Args, Samples,
    real::{Server, cpu_seconds_of},
    report::{cell, divide, verdict},
};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const JSON: &str = "application/json";
const BY_LABEL: &str = "/api/v1/pods?labelSelector=tier%3Dbackend%2Cenv%3Dprod";
const LISTS: u32 = 3;
const WATCHERS: usize = 500;
const EVENTS: usize = 100;
const BETWEEN_EVENTS: Duration = Duration::from_millis(40);
const GETS: usize = 1000;

pub(crate) async fn measure(server: &Server, args: &Args, dir: &Path, samples: &mut Samples) -> Result<()> {
    let (program, written) =
        (std::env::current_exe()?.with_file_name("kubecache"), dir.join("served.kubeconfig"));
    let options = [("--kubeconfig", server.kubeconfig()), ("--write-kubeconfig", &written)];
    let options = options.map(|(name, path)| format!("{name}={}", path.display()));
    let arguments = ["serve", "pods", "--listen=0"].map(String::from).into_iter().chain(options);
    let mut serving = Program::start(program.to_str().context("the path is no text")?, arguments)?;
    serving.line_with("serving on")?;
    let connect = |kubeconfig: &Path| Connect::new().kubeconfig(kubeconfig);
    let (real, ours) = (connect(server.kubeconfig()).client().await?, connect(&written).client().await?);
    while fetch(&ours, Verb::List, BY_LABEL, PROTOBUF).await.is_err() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let cache = Cache::builder(real.clone()).entry(Entry::of::<Pod>()).build()?;
    cache.start();
    cache.all_synced().await?;
    let keys = cache.store::<Pod>()?.query().keys()?;
    let cached = cache.cached_client()?;

    let sides =
        [("real", &real, &real, server.process()?), ("ours", &ours, &cached, serving.id().to_string())];
    for run in 0..args.runs {
        for (who, client, getter, process) in &sides {
            server.write(1, Duration::ZERO).await?;
            let mut figures = Figures::new();
            for (name, uri, accept) in [
                ("label_s", BY_LABEL, PROTOBUF),
                ("protobuf_s", "/api/v1/pods", PROTOBUF),
                ("json_s", "/api/v1/pods", JSON),
            ] {
                let began = Instant::now();
                for _ in 0..LISTS {
                    fetch(client, Verb::List, uri, accept)
                        .await?
                        .into_body()
                        .try_for_each(async |_| Ok(()))
                        .await?;
                }
                figures.insert(name.into(), began.elapsed().as_secs_f64() / f64::from(LISTS));
            }
            let began = Instant::now();
            for key in keys.iter().step_by(keys.len().div_ceil(GETS)).cycle().take(GETS) {
                Api::<Pod>::namespaced((*getter).clone(), key.namespace()).get(key.name()).await?;
            }
            figures.insert("get_us".into(), 1e6 * began.elapsed().as_secs_f64() / GETS as f64);
            figures.extend(watch(server, &real, client, process).await?);
            figures.insert("peak_rss_mib".into(), memory_mib(process, "VmHWM")?);
            samples.record(&format!("serve/{who}"), run, figures)?;
        }
    }
    Ok(())
}

async fn fetch(client: &Client, verb: Verb, uri: &str, accept: &str) -> Result<Response> {
    let response = ClientSource::new(client.clone()).fetch(Request::new(verb, uri, accept)).await?;
    ensure!(
        response.code() == 200 && response.content_type().starts_with(accept),
        "{uri}: {}",
        response.code()
    );
    Ok(response)
}

/// What the watchers add to the CPU time of `process` for each event, and to the real server's requests.
async fn watch(server: &Server, real: &Client, client: &Client, process: &str) -> Result<Figures> {
    let before = cpu_seconds_of(process)?;
    server.write(EVENTS, BETWEEN_EVENTS).await?;
    let unwatched = cpu_seconds_of(process)? - before;

    let list = Admin(client.clone()).get("/api/v1/pods?limit=1").await?;
    let version = list["metadata"]["resourceVersion"].as_str().context("no version")?;
    let (uri, requests_before) =
        (format!("/api/v1/pods?watch=1&resourceVersion={version}"), pod_reads(real).await?);
    let watches = try_join_all((0..WATCHERS).map(|_| fetch(client, Verb::Watch, &uri, PROTOBUF))).await?;
    let (requests, before) = (pod_reads(real).await? - requests_before, cpu_seconds_of(process)?);
    let heard = try_join_all(watches.into_iter().map(|watch| tokio::spawn(hear_every_event(watch))));
    server.write(EVENTS, BETWEEN_EVENTS).await?;
    // The watches stay open until the time is taken, since closing them costs some too.
    let _open = heard.await?.into_iter().collect::<Result<Vec<_>>>()?;
    let event_ms = 1e3 * (cpu_seconds_of(process)? - before - unwatched) / EVENTS as f64;
    Ok([("event_ms".into(), event_ms), ("requests".into(), requests)].into())
}

async fn hear_every_event(watch: Response) -> Result<impl Send> {
    let mut framer = kubecache_codec::WatchFramer::new(kubecache_codec::Encoding::Protobuf);
    let (mut body, mut heard) = (watch.into_body(), 0);
    while heard < EVENTS {
        framer.push(&body.try_next().await?.context("a watch has ended")?);
        while let Some(frame) = framer.next_frame()? {
            ensure!(matches!(frame, kubecache_codec::WatchFrame::Event(..)), "a watch has failed");
            heard += 1;
        }
    }
    Ok(body)
}

/// The lists and watches of pods that the real server has answered or is answering, by its own metrics.
async fn pod_reads(real: &Client) -> Result<f64> {
    let body = fetch(real, Verb::Get, "/metrics", "text/plain").await?.into_body();
    let metrics = String::from_utf8(body.map_ok(Vec::from).try_concat().await?)?;
    let counts = |line: &&str| {
        ["apiserver_request_total{", "apiserver_longrunning_requests{"]
            .iter()
            .any(|name| line.starts_with(name))
            && line.contains(r#"resource="pods""#)
            && (line.contains(r#"verb="LIST""#) || line.contains(r#"verb="WATCH""#))
    };
    metrics
        .lines()
        .filter(counts)
        .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?))
        .sum()
}

pub(crate) fn table(samples: &Samples, pods: usize) -> Vec<String> {
    let of = |who, figure| samples.median(&format!("serve/{who}/{figure}"));
    let row = |(title, figure, most)| {
        let (ours, real) = (of("ours", figure), of("real", figure));
        format!("| {title} | {} | {} | {} |", cell(ours), cell(real), verdict(divide(ours, real), most))
    };
    let rows = [
        ("A list by label, a tenth of the pods (s)", "label_s", 0.1),
        ("A whole list in protobuf (s)", "protobuf_s", 0.5),
        ("A whole list in JSON (s)", "json_s", 1.0),
        ("CPU that 500 watchers add to an event (ms)", "event_ms", 0.5),
        ("Requests that they add to the real server", "requests", 0.0),
        ("Peak RSS (MiB)", "peak_rss_mib", 0.1),
        ("`Api::get`, through the cached client (µs)", "get_us", 0.2),
    ];
    let head = [
        format!("| Serving {pods} pods | kubecache | The real server | Ratio | Target | Met |"),
        "|---|--:|--:|--:|--:|---|".into(),
    ];
    head.into_iter().chain(rows.map(row)).collect()
}

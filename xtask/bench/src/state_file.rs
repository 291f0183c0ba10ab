//! Starting from a state file, and saving one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use kubecache::{
    Cache, Cause, Connect, Entry, State,
    persist::{Identity, StateFile},
    seams::{ClientSource, Request, Response, Source},
};
use kubecache_testkit::{FakeApi, Generator};
use serde_json::json;

use crate::{Figures, Task};

const SAVES: usize = 10;
const BETWEEN_EVENTS: Duration = Duration::from_millis(1);

#[derive(Debug)]
struct CountsBytes(ClientSource, Arc<AtomicUsize>);

#[async_trait::async_trait]
impl Source for CountsBytes {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        let (response, count) = (self.0.fetch(request).await?, self.1.clone());
        let (code, content_type) = (response.code(), response.content_type().to_owned());
        let body =
            response.into_body().inspect_ok(move |chunk| _ = count.fetch_add(chunk.len(), Ordering::Relaxed));
        Ok(Response::new(code, content_type, body))
    }
}

/// Times the start until the pods can be read, and counts the bytes until they are ready.
///
/// # Errors
/// If the server cannot be read, or the file cannot be written.
pub async fn start(task: &Task) -> Result<Figures> {
    let (began, bytes, path) =
        (Instant::now(), Arc::<AtomicUsize>::default(), task.variant.as_ref().context("no file")?);
    let (client, identity) = Connect::new().kubeconfig(&task.kubeconfig).client_and_identity().await?;
    let builder = Cache::from_source(CountsBytes(ClientSource::new(client), bytes.clone()));
    let cache = builder
        .entries(task.resources().map(Entry::resource))
        .state_file(StateFile::new(path, identity))
        .build()?;
    cache.start();
    cache.all_synced().await?;
    let mut figures = crate::synced(began, cache.status().total_objects())?;
    while cache.status().entries.iter().any(|entry| entry.state() != State::Ready) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    figures.insert("bytes".into(), bytes.load(Ordering::Relaxed) as f64);
    cache.save_state().await?;
    figures.insert("file_bytes".into(), std::fs::metadata(path)?.len() as f64);
    Ok(figures)
}

/// Times each write from the in-process server to a subscriber, during saves and then for as long without.
///
/// # Errors
/// If the file cannot be written.
pub async fn save_during_events(task: &Task) -> Result<Figures> {
    let (api, path) = (FakeApi::new(), task.variant.as_ref().context("no file")?);
    let pods = || Generator::new(1, task.count).objects().filter(|object| object["kind"] == "Pod");
    api.load(pods())?;
    let file = StateFile::new(path, Identity::new("in process", "", "")).start_cold();
    let cache = Cache::from_source(api.clone()).entry(Entry::named("pods")).state_file(file).build()?;
    cache.start();
    cache.all_synced().await?;
    let (mut changes, mut targets) =
        (cache.store_named("pods")?.subscribe().start(), Vec::from_iter(pods().step_by(97)));
    let mut round = 0;
    let mut time_a_write = async || {
        tokio::time::sleep(BETWEEN_EVENTS).await;
        round += 1;
        let position = round % targets.len();
        targets[position]["metadata"]["annotations"]["round"] = json!(round.to_string());
        api.apply(targets[position].clone())?;
        let began = Instant::now();
        changes.next().await.context("the changes ended")?;
        anyhow::Ok(1e3 * began.elapsed().as_secs_f64())
    };
    time_a_write().await?;
    let (saver, began) = (cache.clone(), Instant::now());
    let saving = tokio::spawn(async move {
        futures::stream::iter(0..SAVES).then(|_| saver.save_state()).try_collect::<()>().await
    });
    let (mut during, mut without) = (Vec::new(), Vec::new());
    while !saving.is_finished() {
        during.push(time_a_write().await?);
    }
    let save_ms = 1e3 * began.elapsed().as_secs_f64() / SAVES as f64;
    saving.await??;
    while without.len() < during.len() {
        without.push(time_a_write().await?);
    }
    let longest = |delays: Vec<f64>| delays.into_iter().fold(0.0, f64::max);
    Ok([("save_ms", save_ms), ("during_ms", longest(during)), ("without_ms", longest(without))]
        .map(|(name, value)| (name.into(), value))
        .into())
}

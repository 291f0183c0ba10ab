//! Fetches the same bytes, and discards them.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, api::ListParams};
use kubecache::{
    Verb,
    seams::{ClientSource, Request, Source},
};
use kubecache_codec::{Encoding, WatchFramer};

use crate::{Figures, Scenario, Task};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Lists every resource whole, all at once, as protobuf. Then it watches the pods, if the scenario has events.
///
/// # Errors
/// If a request fails.
pub async fn run(task: &Task) -> Result<Figures> {
    let began = Instant::now();
    let source = &ClientSource::new(task.client().await?);
    try_join_all(task.resources().map(|resource| async move {
        let root = if resource.group().is_empty() { "api" } else { "apis" };
        let uri = format!("/{root}/{}/{}", resource.api_version(), resource.plural());
        let response = source.fetch(Request::new(Verb::List, uri, PROTOBUF)).await?;
        ensure!(response.code() == 200, "{resource}: {}", response.code());
        Ok(response.into_body().try_for_each(|_| std::future::ready(Ok(()))).await?)
    }))
    .await?;
    let mut figures = crate::synced(began, 0)?;
    if task.scenario == Scenario::Events {
        let page = Api::<Pod>::all(source.client()).list(&ListParams::default().limit(1)).await?;
        let version = page.metadata.resource_version.unwrap_or_default();
        let uri = format!("/api/v1/pods?watch=true&resourceVersion={version}");
        let chunks = source.fetch(Request::new(Verb::Watch, uri, PROTOBUF)).await?.into_body();
        let mut framer = WatchFramer::new(Encoding::Protobuf);
        let events = chunks.flat_map(|chunk| {
            framer.push(&chunk.unwrap_or_default());
            let complete = std::iter::from_fn(|| framer.next_frame().ok()?.map(drop)).count();
            futures::stream::iter(0..complete)
        });
        crate::follow(task, &mut figures, || 0, events).await?;
    }
    Ok(figures)
}

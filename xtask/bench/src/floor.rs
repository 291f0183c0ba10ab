//! Fetches the same bytes, and discards them.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use kubecache::{
    Verb,
    seams::{ClientSource, Request, Source},
};

use crate::{Figures, Task};

/// Lists every resource whole, all at once, as protobuf.
///
/// # Errors
/// If a list fails.
pub async fn run(task: &Task) -> Result<Figures> {
    let began = Instant::now();
    let source = &ClientSource::new(task.client().await?);
    try_join_all(task.resources().map(|resource| async move {
        let root = if resource.group().is_empty() { "api" } else { "apis" };
        let uri = format!("/{root}/{}/{}", resource.api_version(), resource.plural());
        let response =
            source.fetch(Request::new(Verb::List, uri, "application/vnd.kubernetes.protobuf")).await?;
        ensure!(response.code() == 200, "{resource}: {}", response.code());
        Ok(response.into_body().try_for_each(|_| std::future::ready(Ok(()))).await?)
    }))
    .await?;
    crate::synced(began, 0)
}

//! A cache of many partitions that hold nothing, as a user with rights in single namespaces has.

use anyhow::Result;
use futures::stream;
use kubecache::{
    Cache, Cause, Discovery, Entry, Scope, Verb,
    seams::{Request, Response, Source},
};

const KINDS: usize = 21;
const NAMESPACES: usize = 300;
/// How many partitions [`start`] makes.
pub const COUNT: usize = KINDS * NAMESPACES;

/// A cache in which each partition has settled.
///
/// # Errors
/// If it cannot be built.
pub async fn start(source: impl Source) -> Result<Cache> {
    let kinds = Discovery::builtin().resources().iter().map(|served| served.resource.clone());
    let entries = kinds.filter(|resource| resource.is_namespaced()).take(KINDS).map(Entry::resource);
    let scope = Scope::namespaces((0..NAMESPACES).map(|number| format!("team-{number}")));
    let cache = Cache::from_source(source).entries(entries).scope(scope).build()?;
    let progress = tokio::spawn(futures::StreamExt::count(cache.progress()));
    let mut subscription = cache.subscribe().replay().start();
    cache.start();
    cache.settled().await?;
    futures::StreamExt::next(&mut subscription).await;
    progress.await?;
    let partitions: usize = cache.status().entries.iter().map(|entry| entry.partitions.len()).sum();
    anyhow::ensure!(partitions == COUNT, "there are {partitions} partitions");
    Ok(cache)
}

/// A server that keeps nothing for a request, so that the heap is all the cache's.
#[derive(Clone, Copy, Debug)]
pub enum Stateless {
    /// Lists are empty, and watches silent.
    Empty,
    /// Everything is forbidden.
    Denied,
}

#[async_trait::async_trait]
impl Source for Stateless {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        let whole = |code, body: &'static str| {
            Response::new(code, "application/json", stream::iter([Ok(body.into())]))
        };
        Ok(match (self, request.verb()) {
            (Self::Denied, _) => whole(403, "{}"),
            (Self::Empty, Verb::Watch) => Response::new(200, "application/json", stream::pending()),
            (Self::Empty, _) => whole(200, r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#),
        })
    }
}

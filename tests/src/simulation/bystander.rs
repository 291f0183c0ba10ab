//! An entry whose requests never fail, in the same cache as entries whose requests do. Their faults must not
//! delay it.

use std::time::Duration;

use anyhow::{Result, ensure};
use kubecache::{
    Cache, Cause, Entry, Scope, State, Tier,
    seams::{Request, Response, Source},
};
use kubecache_testkit::FakeApi;
use tokio::time::Instant;

use crate::Distant;

const KEY: &str = "secrets";
/// The longest that a healthy partition may wait for its first list.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub(super) struct Bystander {
    healthy: FakeApi,
    /// When each of its namespaces was added.
    added_at: Vec<Instant>,
}

/// Sends the bystander's requests to a server of their own.
#[derive(Debug)]
pub(super) struct Router {
    faulty: Distant,
    healthy: Distant,
}

fn namespace(number: usize) -> String {
    format!("healthy-{number}")
}

impl Bystander {
    pub(super) fn new() -> Self {
        Self { healthy: FakeApi::new(), added_at: vec![Instant::now()] }
    }

    pub(super) fn entry(&self) -> Entry {
        Entry::named(KEY)
            .tier(Tier::Critical)
            .scope(Scope::namespaces((0..self.added_at.len()).map(namespace)))
    }

    pub(super) fn watch_one_more_namespace(&mut self, cache: &Cache) -> Result<String> {
        let namespace = namespace(self.added_at.len());
        cache.add_namespace(KEY, &namespace)?;
        self.added_at.push(Instant::now());
        Ok(format!("{KEY} in {namespace} too"))
    }

    pub(super) fn check(&self, cache: &Cache) -> Result<()> {
        let store = cache.store_named(KEY)?;
        for (number, added_at) in self.added_at.iter().enumerate() {
            let (state, waited) = (store.state_in(&namespace(number)), added_at.elapsed());
            ensure!(
                state == Some(State::Ready) || (state == Some(State::Loading) && waited <= LONGEST_WAIT),
                "held up: {KEY} in {} is {state:?} after {waited:?}",
                namespace(number)
            );
        }
        Ok(())
    }
}

impl Router {
    pub(super) fn new(faulty: Distant, bystander: &Bystander) -> Self {
        Self { healthy: Distant { api: bystander.healthy.clone(), ..faulty.clone() }, faulty }
    }
}

#[async_trait::async_trait]
impl Source for Router {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        if request.uri().contains(KEY) { &self.healthy } else { &self.faulty }.fetch(request).await
    }

    async fn review_rules(&self, namespace: &str) -> Result<Response, Cause> {
        self.faulty.review_rules(namespace).await
    }
}

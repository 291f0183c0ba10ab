//! `--demo`: a generated cluster that keeps changing.

use std::time::Duration;

use kubecache_testkit::{FakeApi, Generator};

use crate::Failure;

const SEED: u64 = 1;
const CHANGE_EVERY: Duration = Duration::from_millis(250);

pub(crate) fn client(pods: u32) -> Result<kube_client::Client, Failure> {
    let (api, generator) = (FakeApi::new(), Generator::new(SEED, pods as usize));
    api.load(generator.objects()).map_err(Failure::general)?;
    let (client, mut churn) = (api.client(), generator.churn());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CHANGE_EVERY).await;
            if let Err(cause) = churn.step(&api) {
                tracing::debug!(%cause, "the demo skipped a change");
            }
        }
    });
    Ok(client)
}

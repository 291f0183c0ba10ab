//! What the examples share: a cluster to run against.

use std::time::Duration;

use kube_client::Client;
use kubecache_testkit::{FakeApi, Fault, Generator};

/// The cluster of the kubeconfig that the first argument names. With none, or with `demo`, it is a changing
/// cluster in this process, which `prepare` may add to, and whose Secrets are forbidden.
///
/// # Errors
/// If the kubeconfig is bad.
pub async fn client(prepare: impl FnOnce(&FakeApi) -> anyhow::Result<()>) -> anyhow::Result<Client> {
    if let Some(kubeconfig) = argument(1).filter(|first| first != "demo") {
        return Ok(kubecache::Connect::new().kubeconfig(kubeconfig).client().await?);
    }
    let (api, generator) = (FakeApi::new(), Generator::new(1, 30));
    api.load(generator.objects())?;
    api.inject(Fault::deny().kind("secrets"));
    prepare(&api)?;
    let (client, mut churn) = (api.client(), generator.churn());
    tokio::spawn(async move {
        while churn.roll_out(&api).is_ok() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Ok(client)
}

/// One argument of the command line.
pub fn argument(position: usize) -> Option<String> {
    std::env::args().nth(position)
}

#[cfg(doctest)]
mod docs {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme = "README.md",
        changes = "docs/changes.md",
        configuration = "docs/configuration.md",
        kinds = "docs/kinds.md",
        viewers = "docs/viewers.md",
        connecting = "docs/connecting.md",
        migrating = "docs/migrating.md",
        operators = "docs/operators.md",
        reading = "docs/reading.md",
        relations = "docs/relations.md",
        scopes = "docs/scopes.md",
        serving = "docs/serving.md",
        startup = "docs/startup.md",
        state_file = "docs/state-file.md",
        status = "docs/status.md",
        tables = "docs/tables.md",
        testing = "docs/testing.md",
        tutorial = "docs/tutorial.md",
        agent_guide = "docs/guides/agent.md",
        dashboard_guide = "docs/guides/dashboard.md",
        operator_guide = "docs/guides/operator.md",
        troubleshooting_guide = "docs/guides/troubleshooting.md",
    }
}

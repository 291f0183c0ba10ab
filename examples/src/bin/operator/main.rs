//! An operator for Widgets, each of which owns some pods and a ConfigMap. `docs/operators.md` explains it.

mod reconcile;
#[cfg(test)]
mod tests;
mod widget;

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::Parser;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_client::{Client, CustomResourceExt};
use kubecache::{Cache, Connect, Entry, controller::Controller};
use reconcile::{Context, MANAGED_BY, NAME, reconcile};
use widget::Widget;

/// A leader stops 5 s before a standby may take over. With a shorter write timeout, none of its writes can
/// take effect after the takeover.
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);

/// Keep each Widget's pods and ConfigMap as it asks
#[derive(Parser)]
struct Args {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Print the Widget's CustomResourceDefinition, and exit
    #[arg(long)]
    print_crd: bool,
    /// Act only while holding this Lease, so that several replicas can run
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_lease)]
    lease: Option<(String, String)>,
}

fn parse_lease(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(namespace, name)| (namespace.into(), name.into()))
        .ok_or("write it as NAMESPACE/NAME")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if args.print_crd {
        println!("{}", serde_json::to_string_pretty(&Widget::crd())?);
        return Ok(());
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let connect = args.kubeconfig.into_iter().fold(Connect::new().user_agent(NAME), Connect::kubeconfig);
    let cache = cache(connect.client().await?)?;
    let (mut controller, context) = controller(&cache)?;
    if let Some((namespace, name)) = &args.lease {
        controller = controller.leader_election(namespace, name);
    }
    cache.start();
    Ok(controller.shutdown_on(stop_signal()?).run(reconcile, context).await?)
}

fn cache(client: Client) -> anyhow::Result<Cache> {
    let ours = format!("{MANAGED_BY}={NAME}");
    let builder = Cache::builder(client)
        .entry(Entry::of::<Widget>().index("secret", ["spec.secret"]))
        .entry(Entry::of::<Pod>().labels(&ours))
        .entry(Entry::of::<ConfigMap>().labels(&ours))
        // Only their versions are needed, so no Secret's value is ever downloaded.
        .entry(Entry::of::<Secret>().metadata_only());
    Ok(builder.write_timeout(WRITE_TIMEOUT).build()?)
}

fn controller(cache: &Cache) -> anyhow::Result<(Controller<Widget>, Arc<Context>)> {
    let context = Context { client: cache.cached_client()?, pods: cache.store()?, secrets: cache.store()? };
    let controller = Controller::of(&cache.store::<Widget>()?)
        .owns(&context.pods)
        .owns(&cache.store::<ConfigMap>()?)
        .watches_index(&context.secrets, "secret")
        .skip_status_only();
    Ok((controller, Arc::new(context)))
}

/// Ctrl-C, or the SIGTERM with which Kubernetes ends a pod.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output: Send>> {
    Ok(tokio::signal::ctrl_c())
}

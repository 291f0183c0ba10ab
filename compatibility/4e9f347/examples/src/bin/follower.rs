//! Prints each pod of an application once, for a user who may see only a few namespaces:
//! `follower [KUBECONFIG [SELECTOR [NAMESPACE,...]]]`.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kubecache::UniqueWatcher;
use kubecache_examples::argument;
use kubecache_testkit::Fault;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kubecache_examples::client(|demo| {
        demo.inject(Fault::deny().except_namespaces(["default"]));
        Ok(())
    })
    .await?;
    let mut pods = UniqueWatcher::<Pod>::new(client)
        .labels(argument(2).unwrap_or("app.kubernetes.io/name".into()))
        .fallback_namespaces(argument(3).unwrap_or("default,shop".into()).split(','))
        .start()
        .await?;
    pods.forbidden().iter().for_each(|namespace| println!("may not look in {namespace}"));
    while let Some(pod) = pods.next().await {
        match pod {
            Ok(pod) => println!("new pod {}", pod.key()),
            Err(error) => eprintln!("{error}"),
        }
    }
    Ok(())
}

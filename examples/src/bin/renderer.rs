//! Rewrites a file on each debounced batch: `renderer [KUBECONFIG [OUTPUT [CONFIG]]]`.

use std::{fmt::Write, path::PathBuf};

use futures::StreamExt;
use kubecache::{Cache, Config, Stores};
use kubecache_examples::argument;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let output =
        argument(2).map_or_else(|| std::env::temp_dir().join("kubecache-backends.txt"), PathBuf::from);
    let config =
        argument(3).map_or_else(|| include_str!("../../renderer.yaml").parse(), Config::from_file)?;
    let cache = Cache::builder(kubecache_examples::client(|_| Ok(())).await?).config(&config).build()?;
    cache.start();
    cache.all_synced().await?;

    let mut batches = cache.subscribe().batches();
    while batches.next().await.is_some() {
        match render(&cache.stores().freeze()) {
            Ok(text) => {
                // Renamed into place, so that no reader sees half a file.
                let draft = output.with_extension("draft");
                std::fs::write(&draft, &text).and_then(|()| std::fs::rename(&draft, &output))?;
                println!("wrote {} lines to {}", text.lines().count(), output.display());
            }
            // Keep the last file, so that losing a right does not empty it.
            Err(error) => eprintln!("keeping the last file: {error}"),
        }
    }
    Ok(())
}

fn render(stores: &Stores) -> anyhow::Result<String> {
    let mut text = String::new();
    for service in stores.store_named("services")?.list()? {
        writeln!(text, "backend {}", service.key())?;
        let key = [service.namespace(), service.name()];
        for pod in stores.store_named("pods")?.query().index(Config::INDEX, key).list()? {
            let address = pod.field("status.podIP")?.unwrap_or_default();
            writeln!(text, "  server {} {}", pod.name(), address.as_str().unwrap_or("none"))?;
        }
    }
    Ok(text)
}

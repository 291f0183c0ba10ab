//! The example `operator` on a real server with its garbage collector, under the rights of its manifest.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, ensure};
use kubecache::Connect;
use kubecache_tests::{Admin, Program, custom, namespace};
use serde_json::{Value, json};
use tokio::task::block_in_place;
use xtask::{cluster::Cluster, tools::Tools};

use crate::gateway::Gateway;

const BINARY: &str = env!("CARGO_BIN_EXE_operator");
const WIDGETS: &str = "/apis/example.com/v1/namespaces/shop/widgets";
const PODS: &str = "/api/v1/namespaces/shop/pods";

fn widget(name: &str, replicas: u64) -> Value {
    custom("example.com", "Widget", "shop", name, json!({"replicas": replicas, "secret": "key"}))
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    for _ in 0..1500 {
        if holds().await.unwrap_or_default() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    anyhow::bail!("never happened: {what}")
}

struct World {
    cluster: Cluster,
    admin: Admin,
    gateway: Arc<Gateway>,
    definition: Value,
}

impl World {
    async fn new() -> Result<Self> {
        let dir = xtask::target().join(format!("clusters/operator-{}", std::process::id()));
        let mut cluster = Cluster::start(&Tools::from_environment()?, &dir, &[])?;
        cluster.start_garbage_collector()?;
        let admin = Admin::of(cluster.access()).await?;
        let manifest = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("operator.yaml"))?;
        for object in serde_saphyr::from_multiple::<Value>(&manifest)?.into_iter().chain([namespace("shop")])
        {
            admin.create(&object).await?;
        }
        let gateway = Arc::<Gateway>::default();
        let kubeconfig = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": {"server": gateway.listen(admin.0.clone()).await?}}],
            "users": [{"name": "u", "user": {"as": "system:serviceaccount:widget-system:widget-operator"}}],
        });
        std::fs::write(cluster.access().kubeconfig("operator"), kubeconfig.to_string())?;
        let definition =
            serde_json::from_slice(&std::process::Command::new(BINARY).arg("--print-crd").output()?.stdout)?;
        Ok(Self { cluster, admin, gateway, definition })
    }

    fn start_operator(&self) -> Result<Program> {
        let kubeconfig = self.cluster.access().kubeconfig("operator").display().to_string();
        Program::start(BINARY, ["--kubeconfig", &kubeconfig, "--lease", "widget-system/widget-operator"])
    }

    fn writes_with(&self, words: &str) -> usize {
        self.gateway.writes.lock().iter().filter(|write| write.contains(words)).count()
    }

    /// The operator deletes a surplus pod, so none was ever created if the counts are right and it has deleted none.
    async fn converge(&self, after: &str) -> Result<()> {
        let has_converged = async || {
            let (widgets, pods) = (self.admin.list(WIDGETS).await?, self.admin.list(PODS).await?);
            let secret = self.admin.get("/api/v1/namespaces/shop/secrets/key").await?;
            let well_typed =
                widgets.iter().filter(|widget| widget["spec"]["replicas"].as_u64() <= Some(u32::MAX.into()));
            let mut wanted = 0;
            for widget in well_typed {
                let is_its =
                    |pod: &&Value| pod["metadata"]["ownerReferences"][0]["uid"] == widget["metadata"]["uid"];
                let owned = pods.iter().filter(is_its).count();
                let status = json!({"observedGeneration": widget["metadata"]["generation"], "secretVersion": secret["metadata"]["resourceVersion"]});
                ensure!(widget["spec"]["replicas"] == owned && widget["status"] == status);
                wanted += owned;
            }
            Ok(pods.len() == wanted)
        };
        eventually(&format!("convergence after {after}"), has_converged).await?;
        ensure!(self.writes_with("DELETE ") == 0, "a surplus pod was created after {after}");
        Ok(())
    }

    async fn scale(&self, name: &str, replicas: u64) -> Result<()> {
        self.admin.patch(&widget(name, 0), json!({"spec": {"replicas": replicas}})).await.map(drop)
    }

    /// Kills the server while pods are being created. Meanwhile `doomed` is deleted through another one.
    /// Gives the number of writes until that deletion, since up to then a reconcile of it is in order.
    async fn crash_and_delete(&mut self, doomed: &str) -> Result<usize> {
        let other = block_in_place(|| self.cluster.start_extra_api_server())?;
        let access = self.cluster.access();
        let kubeconfig = std::fs::read_to_string(access.kubeconfig("admin"))?;
        std::fs::write(
            access.kubeconfig("other"),
            kubeconfig.replace(&access.url()?, &format!("https://{}", other.address)),
        )?;
        let through_other = Admin(Connect::new().kubeconfig(access.kubeconfig("other")).client().await?);
        let created = self.writes_with("/pods ");
        for number in 0..8 {
            self.admin.create(&widget(&format!("crash-{number}"), 15)).await?;
        }
        eventually("creates are under way", async || Ok(self.writes_with("/pods ") > created + 10)).await?;
        self.cluster.kill_api_server();
        through_other.patch(&widget(doomed, 0), json!({"metadata": {"finalizers": null}})).await?;
        through_other.delete(&widget(doomed, 0)).await?;
        let written = self.gateway.writes.lock().len();
        block_in_place(|| self.cluster.start_api_server())?;
        Ok(written)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn the_operator_makes_no_surplus_pod_and_converges_whatever_happens() -> Result<()> {
    let mut world = World::new().await?;
    let admin = world.admin.clone();
    let mut leader = world.start_operator()?;
    leader.line_with("leading")?;
    let secret = admin
        .create(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": "key"}}),
        )
        .await?;
    admin.create(&world.definition).await?;
    for number in 0..10 {
        admin.create(&widget(&format!("bad-{number}"), 5_000_000_000)).await?;
    }
    for name in ["web", "doomed", "spoilt"] {
        admin.create(&widget(name, 2)).await?;
    }
    world.converge("a late CRD and ill-typed Widgets").await?;
    leader.line_with("IllTyped")?;
    admin.patch(&secret, json!({"stringData": {"a": "b"}})).await?;
    world.converge("a change to the Secret").await?;

    world.gateway.replies_to_lose.store(2, Relaxed);
    world.scale("web", 5).await?;
    world.converge("lost replies").await?;
    assert_eq!(world.gateway.replies_to_lose.load(Relaxed), 0);

    world.gateway.silences.fetch_add(1, Relaxed);
    for replicas in [6, 7] {
        world.scale("web", replicas).await?;
        world.converge("a silent watch").await?;
    }

    let mut standby = world.start_operator()?;
    world.scale("web", 40).await?;
    drop(leader);
    standby.line_with("leading")?;
    assert!(!standby.seen().contains("reconciling"));
    world.converge("a killed leader").await?;

    world.scale("spoilt", 5_000_000_000).await?;
    standby.line_with("shop/spoilt: ")?;
    let written_for_spoilt = world.writes_with("spoilt");
    admin.patch(&widget("spoilt", 0), json!({"metadata": {"finalizers": null}})).await?;
    admin.delete(&widget("spoilt", 0)).await?;
    // If the server is away for longer than the lease may go unrenewed, the leader exits, and a new one takes over.
    let written_until_deleted = world.crash_and_delete("doomed").await?;
    let successor = world.start_operator()?;
    world.converge("a killed server").await?;
    let mut late_writes = world.gateway.writes.lock().split_off(written_until_deleted);
    late_writes.retain(|write| write.contains("doomed") || write.contains("spoilt"));
    assert!(late_writes.is_empty(), "deleted Widgets were reconciled: {late_writes:#?}");
    assert_eq!(world.writes_with("spoilt"), written_for_spoilt);

    admin.delete(&world.definition).await?;
    eventually("the CRD, its pods and its ConfigMaps go", async || {
        let maps = admin.list("/api/v1/namespaces/shop/configmaps").await?;
        Ok(admin.get(WIDGETS).await.is_err() && admin.list(PODS).await?.is_empty() && maps.is_empty())
    })
    .await?;
    world.gateway.writes.lock().clear();
    eventually("it can be installed again", async || Ok(admin.create(&world.definition).await.is_ok()))
        .await?;
    admin.create(&widget("again", 1)).await?;
    world.converge("a deleted CRD").await?;
    assert_eq!(world.writes_with("/pods "), 1);

    drop(standby);
    assert_eq!(successor.interrupt()?, Some(0));
    Ok(())
}

//! Measurements on a real API server.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kubecache_bench::{Figures, memory_mib, microseconds_now};
use kubecache_testkit::Generator;
use kubecache_tests::Admin;
use serde_json::{Value, json};
use xtask::{
    cluster::Cluster,
    debian::Suite,
    tools::{DEFAULT_KUBERNETES, Tools},
};

use crate::{
    Args, Samples,
    contenders::{Contenders, Order, Running},
    relay::Relay,
};

/// From before whole lists were streamed, and before consistent lists came from the watch cache.
pub(crate) const OLD_KUBERNETES: &str = "1.29.4";
/// Compacting often brings on within [`IDLE`] what a server with the default of 5 min does after ten.
const FLAGS: &[&str] = &["--event-ttl=2400h", "--etcd-compaction-interval=45s"];
const EVENTS: usize = 1000;
const TIMED_WRITES: usize = 500;
const IDLE: Duration = Duration::from_secs(130);

pub(crate) struct Server {
    cluster: Cluster,
    admin: Admin,
    kubeconfig: PathBuf,
    /// Pods to write to.
    targets: Vec<Value>,
    last_write: std::cell::Cell<Instant>,
}

/// With Debian's etcd where it can be had: conda-forge's is too old for the server's consistent reads.
pub(crate) fn tools(version: &str) -> Result<Tools> {
    let (mut tools, root) = (Tools::find(Some(version))?, xtask::target().join("tools/etcd"));
    let etcd = root.join("usr/bin/etcd");
    match if etcd.exists() {
        Ok(())
    } else {
        Suite::open("trixie").and_then(|suite| suite.unpack(&["etcd-server"], &root))
    } {
        Ok(()) => tools.etcd = etcd,
        Err(error) => eprintln!("LEFT OUT: etcd 3.5, so lists are slower than they should be: {error:#}"),
    }
    Ok(tools)
}

pub(crate) fn cpu_seconds_of(process: &str) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    Ok(stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

impl Server {
    async fn start(dir: &Path, version: &str, targets: Vec<Value>) -> Result<Self> {
        let cluster = Cluster::resume(&tools(version)?, dir, FLAGS)?;
        let (admin, kubeconfig) = (Admin::of(cluster.access()).await?, cluster.access().kubeconfig("admin"));
        Ok(Self { cluster, admin, kubeconfig, targets, last_write: Instant::now().into() })
    }

    /// The data stays in `dir` for the next run.
    pub(crate) async fn loaded(dir: &Path, args: &Args) -> Result<Self> {
        let (generator, marker) = (Generator::new(args.seed, args.pods), dir.join("loaded"));
        let pods = generator
            .objects()
            .filter(|object| object["kind"] == "Pod")
            .step_by(args.pods.div_ceil(EVENTS).max(1));
        let address = |pod: Value| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]}});
        let server =
            Self::start(&dir.join("cluster"), DEFAULT_KUBERNETES, pods.map(address).collect()).await?;
        if !marker.exists() {
            eprintln!("loading {} pods, once", args.pods);
            let admin = &server.admin;
            futures::stream::iter(generator.objects())
                .map(Ok)
                .try_for_each_concurrent(16, async |object| admin.plant(&object).await)
                .await?;
            std::fs::write(marker, "")?;
        }
        Ok(server)
    }

    /// Adds what the run cost the server.
    async fn run(&self, contenders: &Contenders, who: &str, order: Order<'_>) -> Result<Figures> {
        self.collect_garbage().await?;
        let process = self.process()?;
        // Resets the peak.
        std::fs::write(format!("/proc/{process}/clear_refs"), "5")?;
        let before = (cpu_seconds_of(&process)?, memory_mib(&process, "VmRSS")?);
        let mut figures = contenders.run(who, order)?;
        figures.insert("server_cpu_s".into(), cpu_seconds_of(&process)? - before.0);
        figures.insert("server_growth_mib".into(), (memory_mib(&process, "VmHWM")? - before.1).max(0.0));
        Ok(figures)
    }

    /// One collection of the server's heap takes about half as much CPU as a whole list. Without this, a
    /// contender would pay for the garbage of those that ran before it.
    async fn collect_garbage(&self) -> Result<()> {
        let request = http::Request::get("/debug/pprof/heap?gc=1&debug=1").body(Vec::new())?;
        self.admin.0.request_text(request).await?;
        // Go goes on sweeping in the background.
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    /// The API server's process id.
    pub(crate) fn process(&self) -> Result<String> {
        Ok(self.cluster.api_server_id().context("the API server is down")?.to_string())
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub(crate) async fn write(&self, count: usize, pause: Duration) -> Result<()> {
        for target in self.targets.iter().cycle().take(count) {
            self.admin
                .patch(target, json!({"metadata": {"annotations": {"sent": microseconds_now().to_string()}}}))
                .await?;
            tokio::time::sleep(pause).await;
        }
        self.last_write.set(Instant::now());
        Ok(())
    }

    /// Everything that has a rival, interleaved, each just after a pod was written.
    pub(crate) async fn race(
        &self,
        contenders: &Contenders,
        args: &Args,
        samples: &mut Samples,
    ) -> Result<()> {
        let pods = Order::sync_pods(&self.kubeconfig);
        contenders.run("kubecache", Order { resources: &[], ..pods })?;
        for run in 0..args.runs {
            for (row, order) in
                [("pods", Order { scenario: "reads", ..pods }), ("all", Order { resources: &[], ..pods })]
            {
                let mut answers = Vec::new();
                for (who, variant) in contenders.ways_to_list().into_iter().chain([("floor", None)]) {
                    self.write(1, Duration::ZERO).await?;
                    let figures = self.run(contenders, who, Order { variant, ..order }).await?;
                    answers.extend(
                        (who != "floor").then(|| (figures["objects"], figures.get("selected").copied())),
                    );
                    let way = variant.map(|way| format!("/{way}")).unwrap_or_default();
                    samples.record(&format!("{row}/{who}{way}"), run, figures)?;
                }
                ensure!(
                    answers.iter().all(|answer| *answer == answers[0]),
                    "the contenders disagree: {answers:?}"
                );
            }
            samples.record("heap", run, contenders.run("heap", pods)?)?;
            samples.record(
                "json",
                run,
                self.run(contenders, "kubecache", Order { variant: Some("json"), ..pods }).await?,
            )?;
            samples.record(
                "unlimited",
                run,
                contenders
                    .run("kubecache", Order { scenario: "reads", variant: Some("unlimited"), ..pods })?,
            )?;
            self.race_for_updates(contenders, run, samples).await?;
        }
        Ok(())
    }

    /// The pod that changes is the last by name, which our first pass would otherwise reach last.
    pub(crate) async fn race_controllers(
        &self,
        contenders: &Contenders,
        args: &Args,
        samples: &mut Samples,
    ) -> Result<()> {
        let key_of = |pod: &Value| {
            Some(format!("{}/{}", pod["metadata"]["namespace"].as_str()?, pod["metadata"]["name"].as_str()?))
        };
        let last = self.targets.iter().filter_map(key_of).max();
        let order = Order {
            scenario: "controller",
            updates: args.pods,
            variant: last.as_deref(),
            ..Order::sync_pods(&self.kubeconfig)
        };
        contenders.run("kubecache", order)?;
        for run in 0..args.runs {
            for who in ["kubecache", "kube-rs"] {
                self.write(1, Duration::ZERO).await?;
                samples.record(&format!("controller/{who}"), run, self.run(contenders, who, order).await?)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn race_kubectl(&self, args: &Args, samples: &mut Samples) -> Result<()> {
        let programs = [
            ("kubecache", std::env::current_exe()?.with_file_name("kubecache")),
            ("kubectl", Tools::find(None)?.kubectl),
        ];
        for run in 0..args.runs {
            for (who, program) in &programs {
                self.write(1, Duration::ZERO).await?;
                let figures = tokio::task::block_in_place(|| {
                    crate::tables::get_pods(program, &self.kubeconfig, args.pods)
                })?;
                samples.record(&format!("get/{who}"), run, figures)?;
            }
        }
        Ok(())
    }

    async fn race_for_updates(
        &self,
        contenders: &Contenders,
        run: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let order = |scenario, updates| Order { scenario, updates, ..Order::sync_pods(&self.kubeconfig) };
        // CPU time is each one's own, so all can hear the same writes.
        let listeners: Vec<_> = contenders.caches().into_iter().chain(["floor"]).collect();
        let started: Vec<_> =
            listeners.iter().map(|who| contenders.start(who, order("events", EVENTS))).collect();
        let listening = started.into_iter().map(|running| running?.ready()).collect::<Result<Vec<_>>>()?;
        self.write(EVENTS, Duration::ZERO).await?;
        for (who, running) in listeners.into_iter().zip(listening) {
            samples.record(&format!("events/{who}"), run, running.figures()?)?;
        }
        let url = self.cluster.access().url()?;
        let address = url.trim_start_matches("https://");
        let (relay, relayed) =
            (Relay::to(address.into())?, self.kubeconfig.with_file_name("relayed.kubeconfig"));
        std::fs::write(
            &relayed,
            std::fs::read_to_string(&self.kubeconfig)?.replace(address, &relay.address),
        )?;
        for who in contenders.caches() {
            let running =
                contenders.start(who, Order { kubeconfig: &relayed, ..order("delay", TIMED_WRITES) })?;
            samples.record(
                &format!("delay/{who}"),
                run,
                self.time_writes(running.ready()?, &relay).await?,
            )?;
        }
        Ok(())
    }

    /// Each write waits until the one before has been heard, so the relay's latest bytes are that write's event.
    async fn time_writes(&self, mut running: Running, relay: &Relay) -> Result<Figures> {
        let (mut since_sent, mut since_relayed) = (Vec::new(), Vec::new());
        for _ in 0..TIMED_WRITES {
            let sent_at = microseconds_now();
            self.write(1, Duration::from_millis(2)).await?;
            let heard_at = running.heard_at()?;
            since_sent.push(heard_at.saturating_sub(sent_at));
            // A bookmark or a ping may have passed since, and then the event's own time is lost.
            since_relayed.extend(heard_at.checked_sub(relay.passed_at()));
        }
        ensure!(since_relayed.len() > TIMED_WRITES * 9 / 10, "the relay passes too much beside the events");
        let percentile_ms = |delays: &mut Vec<u64>, percent: usize| {
            delays.sort();
            delays[delays.len() * percent / 100] as f64 / 1e3
        };
        Ok(Figures::from([
            ("delay_p99_ms".into(), percentile_ms(&mut since_sent, 99)),
            ("own_delay_p50_ms".into(), percentile_ms(&mut since_relayed, 50)),
            ("own_delay_p99_ms".into(), percentile_ms(&mut since_relayed, 99)),
        ]))
    }

    /// Each way to list, on this server idle and busy, and then on an old one with a copy of the data.
    pub(crate) async fn compare_strategies(
        self,
        contenders: &Contenders,
        args: &Args,
        samples: &mut Samples,
    ) -> Result<()> {
        tokio::time::sleep(IDLE.saturating_sub(self.last_write.get().elapsed())).await;
        for (state, writes) in [("idle", 0), ("busy", 1)] {
            self.list_each_way(contenders, args, samples, (state, writes), &["paged", "whole", "streaming"])
                .await?;
        }
        let (dir, targets) = (self.cluster.access().dir().to_owned(), self.targets.clone());
        drop(self);
        let (sh, copy) = (xshell::Shell::new()?, dir.with_file_name("old-cluster"));
        sh.remove_path(&copy)?;
        xshell::cmd!(sh, "cp -r {dir} {copy}").quiet().run()?;
        let old = Self::start(&copy, OLD_KUBERNETES, targets).await?;
        contenders.run("kubecache", Order::sync_pods(&old.kubeconfig))?;
        old.list_each_way(contenders, args, samples, ("old", 1), &["paged", "whole"]).await?;
        drop(old);
        Ok(sh.remove_path(copy)?)
    }

    async fn list_each_way(
        &self,
        contenders: &Contenders,
        args: &Args,
        samples: &mut Samples,
        (state, writes): (&str, usize),
        ways: &[&str],
    ) -> Result<()> {
        for run in 0..args.runs {
            for way in ways {
                self.write(writes, Duration::ZERO).await?;
                let order = Order { variant: Some(way), ..Order::sync_pods(&self.kubeconfig) };
                samples.record(
                    &format!("{state}/{way}"),
                    run,
                    self.run(contenders, "kubecache", order).await?,
                )?;
            }
        }
        Ok(())
    }
}

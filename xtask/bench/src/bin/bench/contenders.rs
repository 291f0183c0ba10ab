//! Builds and starts the contenders.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use kubecache::Discovery;
use kubecache_bench::Figures;
use xshell::{Shell, cmd};
use xtask::debian::Suite;

pub(crate) const PODS: &[&str] = &["/v1/pods"];

/// How client-go can list: as a watch, which is its default; whole, from the server's cache; and in consistent pages.
pub(crate) const CLIENT_GO_WAYS: [&str; 3] = ["streaming", "whole", "paged"];

pub(crate) struct Contenders {
    client_go: Option<PathBuf>,
}

/// What to ask of a contender.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub(crate) scenario: &'a str,
    pub(crate) kubeconfig: &'a Path,
    pub(crate) updates: usize,
    /// Empty for all 28.
    pub(crate) resources: &'a [&'a str],
    pub(crate) variant: Option<&'a str>,
}

impl<'a> Order<'a> {
    pub(crate) fn sync_pods(kubeconfig: &'a Path) -> Self {
        Self { scenario: "sync", kubeconfig, updates: 0, resources: PODS, variant: None }
    }
}

pub(crate) struct Running(Child, BufReader<ChildStdout>);

impl Contenders {
    pub(crate) fn build() -> Self {
        Self {
            client_go: build_client_go()
                .inspect_err(|error| eprintln!("LEFT OUT: client-go: {error:#}"))
                .ok(),
        }
    }

    pub(crate) fn caches(&self) -> Vec<&'static str> {
        ["kubecache", "kube-rs"].into_iter().chain(self.client_go.as_ref().map(|_| "client-go")).collect()
    }

    /// Each cache with each of its ways to list that is tried.
    pub(crate) fn ways_to_list(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let ways_of = |who| match who {
            "client-go" => CLIENT_GO_WAYS.map(|way| (who, Some(way))).to_vec(),
            _ => vec![(who, None)],
        };
        self.caches().into_iter().flat_map(ways_of).collect()
    }

    /// `heap` is kubecache under a counting allocator.
    pub(crate) fn start(&self, who: &str, order: Order<'_>) -> Result<Running> {
        let beside = |name| std::env::current_exe().map(|own| own.with_file_name(name));
        let mut command = match (who, &self.client_go) {
            ("client-go", Some(binary)) => {
                let mut command = Command::new(binary);
                command.arg(order.variant.unwrap_or(CLIENT_GO_WAYS[0]));
                command
            }
            _ => {
                let mut command = Command::new(beside(match who {
                    "heap" => "contender-heap",
                    "partitions" => "contender-partitions",
                    _ => "contender",
                })?);
                command.arg(who).args(order.variant.map(|variant| format!("--variant={variant}")));
                command
            }
        };
        command
            .arg(order.scenario)
            .arg(order.kubeconfig)
            .arg(order.updates.to_string())
            .args(order.resources);
        if order.resources.is_empty() {
            let all = Discovery::builtin().resources().iter().map(|served| &served.resource);
            command.args(all.map(|resource| {
                format!("{}/{}/{}", resource.group(), resource.version(), resource.plural())
            }));
        }
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        Ok(Running(child, output))
    }

    pub(crate) fn run(&self, who: &str, order: Order<'_>) -> Result<Figures> {
        self.start(who, order)?.figures()
    }
}

impl Running {
    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(tokio::task::block_in_place(|| self.1.read_line(&mut line))? > 0, "a contender ended early");
        Ok(line)
    }

    pub(crate) fn ready(mut self) -> Result<Self> {
        ensure!(self.line()? == "ready\n", "a contender is not waiting for writes");
        Ok(self)
    }

    /// Waits for the next update to reach the contender's subscriber, and gives that time in microseconds.
    pub(crate) fn heard_at(&mut self) -> Result<u64> {
        Ok(self.line()?.trim().parse()?)
    }

    pub(crate) fn figures(mut self) -> Result<Figures> {
        Ok(serde_json::from_str(&self.line()?)?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended by itself.
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// From Debian's Go and source packages, which need no module proxy.
fn build_client_go() -> Result<PathBuf> {
    let (sh, root) = (Shell::new()?, xtask::target().join("tools/client-go-forky"));
    let binary = root.join("contender");
    if !binary.exists() {
        let suite = Suite::open("forky")?;
        let mut packages = suite.closure(&["golang-k8s-client-go-dev", "golang-go"])?;
        let is_toolchain =
            |name: &str| name.starts_with("golang-1.") && (name.ends_with("-go") || name.ends_with("-src"));
        packages.retain(|name| is_toolchain(name) || (name.starts_with("golang-") && name.ends_with("-dev")));
        suite.unpack(&packages, &root)?;
    }
    let mut toolchains = sh.read_dir(root.join("usr/lib"))?.into_iter().map(|folder| folder.join("bin/go"));
    let go = toolchains.find(|go| go.exists()).context("Debian's packages hold no Go toolchain")?;
    sh.change_dir(xtask::root().join("xtask/bench/client-go"));
    cmd!(sh, "{go} build -o {binary} main.go")
        .envs([
            ("GO111MODULE", "off"),
            ("GOTOOLCHAIN", "local"),
            ("GOPROXY", "off"),
            ("GOFLAGS", ""),
            ("CGO_ENABLED", "0"),
        ])
        .envs([("GOPATH", root.join("usr/share/gocode")), ("GOCACHE", root.join("cache"))])
        .quiet()
        .run()?;
    Ok(binary)
}

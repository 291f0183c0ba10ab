//! Finds or installs kube-apiserver and etcd.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::on_path;

/// The server version that is installed when none is at hand.
pub const DEFAULT_KUBERNETES: &str = "1.34.3";

const API_SERVER_VARIABLE: &str = "KUBECACHE_TEST_APISERVER";
const ETCD_VARIABLE: &str = "KUBECACHE_TEST_ETCD";

/// The two programs that make a cluster.
#[derive(Clone, Debug)]
pub struct Tools {
    /// kube-apiserver
    pub api_server: PathBuf,
    /// etcd
    pub etcd: PathBuf,
}

impl Tools {
    /// Looks in `KUBEBUILDER_ASSETS` and on `PATH`, unless a version is asked for, and otherwise
    /// installs from conda-forge under `target/`.
    ///
    /// # Errors
    /// If they are not there and cannot be installed.
    pub fn find(version: Option<&str>) -> Result<Self> {
        let assets = || Self::inside(Path::new(&std::env::var_os("KUBEBUILDER_ASSETS")?));
        let installed = || Some(Self { api_server: on_path("kube-apiserver")?, etcd: on_path("etcd")? });
        match version {
            Some(version) => Self::install(version),
            None => assets().or_else(installed).map_or_else(|| Self::install(DEFAULT_KUBERNETES), Ok),
        }
    }

    /// The programs that `cargo xtask test` chose, for a test that needs a cluster of its own.
    ///
    /// # Errors
    /// Outside `cargo xtask test`.
    pub fn from_environment() -> Result<Self> {
        let path =
            |name| std::env::var_os(name).map(PathBuf::from).context("run this through `cargo xtask test`");
        Ok(Self { api_server: path(API_SERVER_VARIABLE)?, etcd: path(ETCD_VARIABLE)? })
    }

    /// The variables that [`from_environment`](Self::from_environment) reads.
    pub fn as_environment(&self) -> [(&'static str, &Path); 2] {
        [(API_SERVER_VARIABLE, &self.api_server), (ETCD_VARIABLE, &self.etcd)]
    }

    fn inside(dir: &Path) -> Option<Self> {
        let tools = Self { api_server: dir.join("kube-apiserver"), etcd: dir.join("etcd") };
        (tools.api_server.is_file() && tools.etcd.is_file()).then_some(tools)
    }

    fn install(version: &str) -> Result<Self> {
        ensure!(
            !version.is_empty() && version.chars().all(|c| c.is_ascii_digit() || c == '.'),
            "{version:?} is not a Kubernetes version; write one such as {DEFAULT_KUBERNETES}"
        );
        let prefix = crate::target().join(format!("tools/kubernetes-{version}"));
        if let Some(tools) = Self::inside(&prefix.join("bin")) {
            return Ok(tools);
        }
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path).context(
            "kube-apiserver and etcd were not found; put them on PATH or in KUBEBUILDER_ASSETS, or install micromamba",
        )?;
        let sh = Shell::new()?;
        sh.remove_path(&prefix)?;
        cmd!(sh, "{conda} create -q -y -p {prefix} --override-channels -c conda-forge kubernetes-server={version} etcd")
            .ignore_stdout()
            .run()?;
        Self::inside(&prefix.join("bin")).context("conda-forge's packages hold no kube-apiserver or no etcd")
    }
}

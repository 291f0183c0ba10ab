//! Finds or installs kube-apiserver, etcd and kubectl.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::on_path;

/// The server version to install if none is found on the machine.
pub const DEFAULT_KUBERNETES: &str = "1.34.3";

const SERVER: [&str; 2] = ["kube-apiserver", "etcd"];
const API_SERVER_VARIABLE: &str = "KUBECACHE_TEST_APISERVER";
const ETCD_VARIABLE: &str = "KUBECACHE_TEST_ETCD";
const KUBECTL_VARIABLE: &str = "KUBECACHE_TEST_KUBECTL";

/// The two programs that make a cluster, and the client that tests compare with.
#[derive(Clone, Debug)]
pub struct Tools {
    /// The path of kube-apiserver.
    pub api_server: PathBuf,
    /// The path of etcd.
    pub etcd: PathBuf,
    /// The path of kubectl.
    pub kubectl: PathBuf,
}

impl Tools {
    /// Looks in `KUBEBUILDER_ASSETS` and on `PATH`, unless a version is asked for, and otherwise
    /// installs from conda-forge under `target/`.
    ///
    /// # Errors
    /// If they are not there and cannot be installed.
    pub fn find(version: Option<&str>) -> Result<Self> {
        let [api_server, etcd] = match version.is_none().then(|| at_hand(SERVER)).flatten() {
            Some(found) => found,
            None => {
                install("kubernetes", version.unwrap_or(DEFAULT_KUBERNETES), "kubernetes-server", SERVER)?
            }
        };
        // What kubectl accepts differs by version, so prefer the pinned version to one that is already
        // installed.
        let [kubectl] = install("kubectl", DEFAULT_KUBERNETES, "kubernetes-client", ["kubectl"])
            .or_else(|error| at_hand(["kubectl"]).ok_or(error))?;
        Ok(Self { api_server, etcd, kubectl })
    }

    /// The programs that `cargo xtask test` chose, for a test that needs a cluster of its own.
    ///
    /// # Errors
    /// Outside `cargo xtask test`.
    pub fn from_environment() -> Result<Self> {
        let path =
            |name| std::env::var_os(name).map(PathBuf::from).context("run this through `cargo xtask test`");
        Ok(Self {
            api_server: path(API_SERVER_VARIABLE)?,
            etcd: path(ETCD_VARIABLE)?,
            kubectl: path(KUBECTL_VARIABLE)?,
        })
    }

    /// The variables that [`from_environment`](Self::from_environment) reads.
    pub fn as_environment(&self) -> [(&'static str, &Path); 3] {
        [
            (API_SERVER_VARIABLE, &self.api_server),
            (ETCD_VARIABLE, &self.etcd),
            (KUBECTL_VARIABLE, &self.kubectl),
        ]
    }
}

fn inside<const N: usize>(dir: &Path, programs: [&str; N]) -> Option<[PathBuf; N]> {
    Some(programs.map(|name| dir.join(name))).filter(|paths| paths.iter().all(|path| path.is_file()))
}

fn at_hand<const N: usize>(programs: [&str; N]) -> Option<[PathBuf; N]> {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").and_then(|dir| inside(dir.as_ref(), programs));
    assets.or_else(|| programs.into_iter().filter_map(on_path).collect::<Vec<_>>().try_into().ok())
}

/// Installs a conda-forge package under `target/tools/FOLDER-VERSION`, unless it is there, and finds its programs.
///
/// # Errors
/// If it cannot be installed, or lacks one of the programs.
pub fn install<const N: usize>(
    folder: &str,
    version: &str,
    package: &str,
    programs: [&str; N],
) -> Result<[PathBuf; N]> {
    ensure!(
        !version.is_empty() && version.chars().all(|c| c.is_ascii_digit() || c == '.'),
        "{version:?} is not a Kubernetes version; write one such as {DEFAULT_KUBERNETES}"
    );
    let prefix = crate::target().join(format!("tools/{folder}-{version}"));
    if let Some(found) = inside(&prefix.join("bin"), programs) {
        return Ok(found);
    }
    let wanted = programs.join(" and ");
    let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path).with_context(|| {
        format!(
            "cannot find {wanted}; add their folder to PATH, set KUBEBUILDER_ASSETS, or install micromamba"
        )
    })?;
    let sh = Shell::new()?;
    sh.remove_path(&prefix)?;
    let etcd = programs.into_iter().filter(|&name| name == "etcd");
    cmd!(
        sh,
        "{conda} create -q -y -p {prefix} --override-channels -c conda-forge {package}={version} {etcd...}"
    )
    .ignore_stdout()
    .run()?;
    inside(&prefix.join("bin"), programs).with_context(|| format!("conda-forge's packages lack {wanted}"))
}

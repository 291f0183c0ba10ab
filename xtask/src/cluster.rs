//! A real kube-apiserver and etcd on free loopback ports. There are no controllers and no nodes.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use crate::tools::Tools;

/// The variable in which `cargo xtask test` names the folder of the cluster that tests share.
pub const SHARED_CLUSTER: &str = "KUBECACHE_TEST_CLUSTER";

/// The number of users besides `admin`. They are called `user-0` and so on, and start with no rights.
pub const USERS: usize = 16;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// How to reach a running cluster.
#[derive(Clone, Debug)]
pub struct Access {
    dir: PathBuf,
}

impl Access {
    /// The cluster that `cargo xtask test` started.
    ///
    /// # Errors
    /// Outside `cargo xtask test`.
    pub fn shared() -> Result<Self> {
        Ok(Self {
            dir: std::env::var_os(SHARED_CLUSTER).context("run this through `cargo xtask test`")?.into(),
        })
    }

    /// The folder with its data, logs and kubeconfigs.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The kubeconfig of `admin` or of `user-N`.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.dir.join(format!("{user}.kubeconfig"))
    }

    /// The API server's URL.
    ///
    /// # Errors
    /// If the cluster's folder is gone.
    pub fn url(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.join("url"))?)
    }

    /// Where the API server listens.
    ///
    /// # Errors
    /// If the cluster's folder is gone.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.url()?.trim_start_matches("https://").parse()?)
    }

    /// The path of the CA certificate that verifies the API server.
    pub fn authority(&self) -> PathBuf {
        self.dir.join("certs/apiserver.crt")
    }
}

/// A child process that ends when this is dropped.
#[derive(Debug)]
struct Process(Child);

impl Process {
    fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {}", command.get_program().display()))?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An additional API server on a cluster's etcd. It is killed when this is dropped.
#[derive(Debug)]
pub struct ExtraApiServer {
    _process: Process,
    /// Where it listens.
    pub address: SocketAddr,
}

/// A running cluster, which ends when this is dropped.
#[derive(Debug)]
pub struct Cluster {
    garbage_collector: Option<Process>,
    api_server: Option<Process>,
    etcd: Option<Process>,
    tools: Tools,
    access: Access,
    flags: Vec<String>,
    /// The API server's port, etcd's client port and etcd's peer port.
    ports: [u16; 3],
    keep_data: bool,
}

impl Cluster {
    /// Starts an empty cluster in `dir`, which is removed at the end. `flags` go to the API server.
    ///
    /// # Errors
    /// If a program does not start; the message ends with its log.
    pub fn start(tools: &Tools, dir: &Path, flags: &[&str]) -> Result<Self> {
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        Self::launch(tools, dir, flags, false)
    }

    /// Starts a cluster on the data that `dir` holds, and leaves the data there.
    ///
    /// # Errors
    /// As [`start`](Self::start).
    pub fn resume(tools: &Tools, dir: &Path, flags: &[&str]) -> Result<Self> {
        Self::launch(tools, dir, flags, true)
    }

    fn launch(tools: &Tools, dir: &Path, flags: &[&str], keep_data: bool) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let mut cluster = Self {
            garbage_collector: None,
            api_server: None,
            etcd: None,
            tools: tools.clone(),
            access: Access { dir: dir.into() },
            flags: flags.iter().map(|&flag| flag.into()).collect(),
            ports: free_ports()?,
            keep_data,
        };
        cluster.write_credentials()?;
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        Ok(cluster)
    }

    /// The cluster's address and kubeconfigs.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Kills the API server, as a crash would.
    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// The API server's process id, while it runs.
    pub fn api_server_id(&self) -> Option<u32> {
        self.api_server.as_ref().map(|process| process.0.id())
    }

    /// Compacts etcd, discarding its history before `revision`.
    ///
    /// # Errors
    /// If etcd refuses.
    pub fn compact_etcd(&self, revision: &str) -> Result<()> {
        let url = format!("http://127.0.0.1:{}/v3/kv/compaction", self.ports[1]);
        let body = format!(r#"{{"revision":{revision},"physical":true}}"#);
        let answer = curl().args(["--fail-with-body", "--data", &body, &url]).output()?;
        ensure!(answer.status.success(), "etcd did not compact: {}", String::from_utf8_lossy(&answer.stdout));
        Ok(())
    }

    /// Kills both programs, and starts them again on an empty etcd.
    ///
    /// # Errors
    /// As [`start`](Self::start).
    pub fn replace_etcd(&mut self) -> Result<()> {
        (self.api_server, self.etcd) = (None, None);
        fs::remove_dir_all(self.access.dir.join("etcd"))?;
        self.start_etcd()?;
        self.start_api_server()
    }

    /// Starts the API server on its port, and waits until it is ready.
    ///
    /// # Errors
    /// If it does not become ready.
    pub fn start_api_server(&mut self) -> Result<()> {
        self.api_server = Some(self.spawn_api_server(self.ports[0])?);
        Ok(())
    }

    /// Starts one more API server on the same etcd, with the same certificate. It ends when it is dropped.
    ///
    /// # Errors
    /// If it does not become ready.
    pub fn start_extra_api_server(&self) -> Result<ExtraApiServer> {
        let [port, ..] = free_ports()?;
        Ok(ExtraApiServer {
            _process: self.spawn_api_server(port)?,
            address: (Ipv4Addr::LOCALHOST, port).into(),
        })
    }

    /// Starts kube-controller-manager with only its garbage collector. It ends with the cluster.
    ///
    /// # Errors
    /// If it is neither beside the API server nor on `PATH`.
    pub fn start_garbage_collector(&mut self) -> Result<()> {
        const PROGRAM: &str = "kube-controller-manager";
        let beside = self.tools.api_server.with_file_name(PROGRAM);
        let mut command = Command::new(if beside.exists() { beside } else { PROGRAM.into() });
        command.arg("--kubeconfig").arg(self.access.kubeconfig("admin"));
        command.args(["--controllers=garbagecollector", "--leader-elect=false", "--secure-port=0"]);
        self.garbage_collector =
            Some(Process::spawn(&mut command, &self.access.dir.join("controller-manager.log"))?);
        Ok(())
    }

    fn spawn_api_server(&self, port: u16) -> Result<Process> {
        let (dir, etcd) = (&self.access.dir, self.ports[1]);
        let mut command = Command::new(&self.tools.api_server);
        command
            .current_dir(dir)
            .arg(format!("--etcd-servers=http://127.0.0.1:{etcd}"))
            .arg(format!("--secure-port={port}"))
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--cert-dir=certs"])
            .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16"])
            .args([
                "--service-account-key-file=accounts.key",
                "--service-account-signing-key-file=accounts.key",
            ])
            .args(["--service-account-issuer=https://kubernetes.default.svc", "--token-auth-file=tokens.csv"])
            .args(["--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount"])
            .args(&self.flags);
        let log = dir.join("kube-apiserver.log");
        let mut process = Process::spawn(&mut command, &log)?;
        let began = Instant::now();
        while !self.is_ready(port)? {
            if process.0.try_wait()?.is_some() || began.elapsed() > START_TIMEOUT {
                let log = fs::read_to_string(log)?;
                let last: Vec<_> = log.lines().rev().take(5).collect();
                bail!("kube-apiserver did not become ready. Its log, last line first:\n{}", last.join("\n"));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(process)
    }

    fn start_etcd(&mut self) -> Result<()> {
        let [client, peer] = [self.ports[1], self.ports[2]].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = Command::new(&self.tools.etcd);
        command
            .current_dir(&self.access.dir)
            .args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000"])
            .args(["--listen-client-urls", &client, "--advertise-client-urls", &client])
            .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
            .arg(format!("--initial-cluster=default={peer}"));
        self.etcd = Some(Process::spawn(&mut command, &self.access.dir.join("etcd.log"))?);
        Ok(())
    }

    fn is_ready(&self, port: u16) -> Result<bool> {
        let answer = curl()
            .arg("--cacert")
            .arg(self.access.authority())
            .args(["-H", "Authorization: Bearer admin-token", &format!("https://127.0.0.1:{port}/readyz")])
            .output();
        Ok(answer.context("cannot run curl; install it")?.stdout == b"ok")
    }

    fn write_credentials(&self) -> Result<()> {
        let dir = &self.access.dir;
        let url = format!("https://127.0.0.1:{}", self.ports[0]);
        fs::write(dir.join("url"), &url)?;
        let key = Command::new("openssl")
            .args(["genrsa", "2048"])
            .output()
            .context("cannot run openssl; install it")?;
        ensure!(key.status.success(), "openssl could not make a key");
        fs::write(dir.join("accounts.key"), key.stdout)?;

        let users = (0..USERS).map(|n| (format!("user-{n}"), "testers"));
        // The admin has a second token, for tests of token rotation.
        let mut tokens = String::from("admin-second-token,admin,admin,\"system:masters\"\n");
        for (user, group) in users.chain([("admin".into(), "system:masters")]) {
            tokens += &format!("{user}-token,{user},{user},\"{group}\"\n");
            let kubeconfig = format!(
                "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
                 clusters: [{{name: test, cluster: {{server: \"{url}\", certificate-authority: certs/apiserver.crt}}}}]\n\
                 users: [{{name: {user}, user: {{token: {user}-token}}}}]\n\
                 contexts: [{{name: test, context: {{cluster: test, user: {user}, namespace: default}}}}]\n"
            );
            fs::write(self.access.kubeconfig(&user), kubeconfig)?;
        }
        Ok(fs::write(dir.join("tokens.csv"), tokens)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.garbage_collector = None;
        self.api_server = None;
        self.etcd = None;
        if !self.keep_data {
            let _ = fs::remove_dir_all(&self.access.dir);
        }
    }
}

fn curl() -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--max-time", "10", "--noproxy", "*"]);
    command
}

fn free_ports() -> Result<[u16; 3]> {
    // All three are held at once, so that they differ.
    let held = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0"));
    let mut ports = [0; 3];
    for (port, listener) in ports.iter_mut().zip(&held) {
        *port = listener
            .as_ref()
            .map_err(|e| anyhow::anyhow!("no free loopback port: {e}"))?
            .local_addr()?
            .port();
    }
    Ok(ports)
}

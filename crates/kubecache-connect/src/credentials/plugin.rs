//! Runs a credential plugin, which is a kubeconfig's `exec`.
//!
//! A plugin's stdout may contain a secret even when it fails, so no error here quotes it, or a parser's
//! message about it. Its stderr is passed through to the user, as kubectl does, because plugins print their
//! login prompts there.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
};

use kube_client::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use super::{Credential, bearer};
use crate::{ConnectError, tls::Identity};

const GROUP: &str = "client.authentication.k8s.io";
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(super) struct Plugin {
    config: ExecConfig,
    command: String,
    api_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub(super) fn new(config: &ExecConfig) -> Result<Self, ConnectError> {
        let command = config.command.clone().ok_or_else(|| {
            ConnectError::kubeconfig("the credential plugin has no command; add one to the user's `exec`")
        })?;
        let api_version = config.api_version.clone().unwrap_or_else(|| format!("{GROUP}/v1beta1"));
        if !api_version.starts_with(GROUP) {
            return Err(ConnectError::kubeconfig(format_args!(
                "the credential plugin has the apiVersion `{api_version}`; write {GROUP}/v1"
            )));
        }
        Ok(Self { config: config.clone(), command, api_version })
    }

    /// Dropping the future kills the plugin.
    pub(super) async fn run(&self) -> Result<Credential, ConnectError> {
        let mut running = self.start()?;
        let mut output = Vec::new();
        if let Some(stdout) = running.child.stdout.take() {
            let read = stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await;
            read.map_err(|error| self.failed(format_args!("its output cannot be read: {error}")))?;
        }
        if output.len() as u64 > MAX_OUTPUT_BYTES {
            return Err(self.failed("it printed more than 1 MiB"));
        }
        match running.child.wait().await {
            Ok(status) if status.success() => {
                self.credential_in(&output).map_err(|problem| self.failed(problem))
            }
            Ok(status) => Err(self.failed(status)),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn start(&self) -> Result<Running, ConnectError> {
        let is_interactive = match (&self.config.interactive_mode, io::stdin().is_terminal()) {
            (Some(ExecInteractiveMode::Always), false) => {
                return Err(ConnectError::credentials(format_args!(
                    "the credential plugin `{}` needs a terminal; run this in one, or change its interactiveMode",
                    self.name()
                )));
            }
            (Some(ExecInteractiveMode::Never), _) => false,
            (_, has_terminal) => has_terminal,
        };
        let mut spec = json!({"interactive": is_interactive});
        if let Some(cluster) = self.config.cluster.as_ref().filter(|_| self.config.provide_cluster_info) {
            spec["cluster"] = serde_json::to_value(cluster).unwrap_or_default();
        }
        let info = json!({"kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec});

        let mut command = Command::new(&self.command);
        command.args(self.config.args.iter().flatten());
        for variable in self.config.env.iter().flatten() {
            if let Some(name) = variable.get("name") {
                command.env(name, variable.get("value").map_or("", String::as_str));
            }
        }
        for name in self.config.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        command
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::inherit());
        Running::spawn(&mut command).map_err(|error| {
            let remedy = match (&self.config.install_hint, error.kind()) {
                (Some(hint), io::ErrorKind::NotFound) => {
                    hint.split_whitespace().collect::<Vec<_>>().join(" ")
                }
                (None, io::ErrorKind::NotFound) => "install it, or check PATH".into(),
                _ => "check the command in the kubeconfig".into(),
            };
            ConnectError::credentials(format_args!(
                "the credential plugin `{}` cannot be started ({error}); {remedy}",
                self.command
            ))
        })
    }

    fn credential_in(&self, output: &[u8]) -> Result<Credential, String> {
        // Parse it as YAML, because kubectl accepts that too, and JSON is valid YAML.
        let documents =
            kubecache_yaml::internal::documents::<ExecCredential>(&String::from_utf8_lossy(output), |_| {});
        let reply = documents.ok().and_then(|documents| documents.into_iter().next());
        let Some(ExecCredential { api_version, status: Some(status) }) = reply else {
            return Err("it printed no credential, or something else besides".into());
        };
        // A reply without an `apiVersion` is accepted, because kubectl fills in the missing value.
        if self.config.api_version.is_some() && api_version.is_some_and(|version| version != self.api_version)
        {
            return Err(format!("its reply is not in the kubeconfig's apiVersion, {}", self.api_version));
        }
        let present = |field: Option<String>| field.filter(|text| !text.is_empty());
        let token = present(status.token).map(|token| bearer(&token)).transpose();
        let authorization = token.map_err(|problem| format!("its token {problem}"))?;
        let identity = match (present(status.client_certificate_data), present(status.client_key_data)) {
            (Some(certificate), Some(key)) => {
                Some(Identity::from_pem(certificate.as_bytes(), key.as_bytes())?)
            }
            (None, None) if authorization.is_some() => None,
            (None, None) => return Err("it printed neither a token nor a certificate".into()),
            _ => return Err("it printed only one of a certificate and its key".into()),
        };
        // Go's zero time and the year 9999 both mean "never". jiff also cannot represent the very end of that
        // year.
        let is_real_date = |text: &String| !text.starts_with("0001-01-01T") && !text.starts_with("9999-");
        let expires = present(status.expiration_timestamp)
            .filter(is_real_date)
            .map(|text| text.parse::<jiff::Timestamp>())
            .transpose();
        let expires = expires.map_err(|_| "its expirationTimestamp is not in RFC 3339")?;
        Ok(Credential { authorization, identity, expires: expires.map(Into::into) })
    }

    /// The command without its directory, so that a long path does not crowd the cause out of an error
    /// message.
    fn name(&self) -> &str {
        self.command.rsplit(std::path::is_separator).next().unwrap_or_default()
    }

    fn failed(&self, problem: impl std::fmt::Display) -> ConnectError {
        ConnectError::credentials(format_args!(
            "the credential plugin failed ({problem}); run `{}` with its arguments by hand to see why, or log in again",
            self.name()
        ))
    }
}

/// A plugin's process, which is killed if it is still running when this is dropped. It stays in our process
/// group, so that it can prompt for a password and receives the signals that end the program, such as Ctrl-C.
struct Running {
    child: Child,
    /// The terminal's settings from before the plugin started. A plugin that is killed at a password prompt
    /// leaves echo turned off, so they must be restored.
    #[cfg(target_os = "linux")]
    terminal: Option<rustix::termios::Termios>,
}

impl Running {
    fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self {
            #[cfg(target_os = "linux")]
            terminal: rustix::termios::tcgetattr(io::stdin()).ok(),
            child: command.kill_on_drop(true).spawn()?,
        })
    }
}

/// Kills the plugin's descendants too. Many plugins are scripts, whose children would otherwise keep running
/// and hold stderr open.
#[cfg(target_os = "linux")]
impl Drop for Running {
    fn drop(&mut self) {
        use rustix::{
            process::{Pid, Signal, kill_process},
            termios,
        };
        // `id` returns `None` once the child has been reaped, so this PID cannot have been reused by another
        // process.
        let Some(id) = self.child.id().and_then(|id| i32::try_from(id).ok()) else { return };
        let id_and_parent = |entry: io::Result<std::fs::DirEntry>| {
            // The format is `PID (NAME) STATE PPID …`, and the name may contain spaces and parentheses.
            let stat = std::fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
            let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
            Some((stat.split(' ').next()?.parse::<i32>().ok()?, parent.parse::<i32>().ok()?))
        };
        let mut processes: Vec<_> =
            std::fs::read_dir("/proc").into_iter().flatten().filter_map(id_and_parent).collect();
        let mut doomed = vec![id];
        while let Some(id) = doomed.pop() {
            doomed.extend(processes.extract_if(.., |&mut (_, parent)| parent == id).map(|(child, _)| child));
            // It may have ended by now.
            let _ = Pid::from_raw(id).map(|id| kill_process(id, Signal::KILL));
        }
        // Restore the terminal only in the foreground. A background job would be stopped for changing it.
        let is_in_foreground = termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
        if let Some(settings) = self.terminal.as_ref().filter(|_| is_in_foreground) {
            let _ = termios::tcsetattr(io::stdin(), termios::OptionalActions::Now, settings);
        }
    }
}

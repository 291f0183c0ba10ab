//! The process's environment variables and, in a pod, its service account.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use kube_client::Config;

use crate::ConnectError;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The variables and the service account of this process, or those that a test puts in their place.
#[derive(Clone, Debug)]
pub struct Environment {
    variables: Option<BTreeMap<String, String>>,
    service_account: PathBuf,
}

impl Default for Environment {
    fn default() -> Self {
        Self { variables: None, service_account: SERVICE_ACCOUNT.into() }
    }
}

impl Environment {
    /// Creates an environment with only these variables, and with the service account's files in this
    /// directory.
    pub fn new(
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        service_account: impl Into<PathBuf>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables: Some(variables), service_account: service_account.into() }
    }

    /// Returns a variable's value, unless it is unset or empty.
    pub(crate) fn os_variable(&self, name: &str) -> Option<OsString> {
        let value = match &self.variables {
            Some(variables) => variables.get(name).map(Into::into),
            None => std::env::var_os(name),
        };
        value.filter(|value| !value.is_empty())
    }

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        Some(self.os_variable(name)?.to_string_lossy().into())
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        match self.variables {
            Some(_) => self.os_variable("HOME").map(Into::into),
            None => std::env::home_dir(),
        }
    }

    /// The API server's host and port, if this is a pod with a service account.
    fn server_of_pod(&self) -> Option<(String, String)> {
        let server = (self.variable("KUBERNETES_SERVICE_HOST")?, self.variable("KUBERNETES_SERVICE_PORT")?);
        self.service_account.join("token").is_file().then_some(server)
    }

    /// The namespace of a context that names none.
    pub(crate) fn default_namespace(&self) -> String {
        let of_account = || {
            let text = std::fs::read_to_string(self.service_account.join("namespace")).ok()?;
            Some(text.trim().to_owned()).filter(|name| !name.is_empty())
        };
        let of_pod = self.server_of_pod().and_then(|_| self.variable("POD_NAMESPACE").or_else(of_account));
        of_pod.unwrap_or_else(|| "default".into())
    }

    /// The in-cluster configuration, which uses the pod's service account. `None` outside a pod.
    pub(crate) fn in_cluster(&self) -> Option<Result<Config, ConnectError>> {
        let (host, port) = self.server_of_pod()?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let Ok(server) = format!("https://{host}:{port}").parse() else {
            return Some(Err(ConnectError::kubeconfig(format_args!(
                "`{host}:{port}` is no address; check KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT"
            ))));
        };
        let mut config = Config::new(server);
        config.default_namespace = self.default_namespace();
        config.root_cert_file = Some(self.service_account.join("ca.crt")).filter(|file| file.exists());
        config.auth_info.token_file = Some(self.service_account.join("token").to_string_lossy().into());
        Some(Ok(config))
    }
}

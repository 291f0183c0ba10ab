use std::{path::PathBuf, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube_client::{Client, Config};

use crate::{
    ConnectError, Identity,
    environment::Environment,
    identity::Configured,
    kubeconfig,
    settings::{Settings, Timeouts},
    transport::Transport,
};

/// Builds a client from `$KUBECONFIG`, or else `~/.kube/config`, or else the pod's service account. Use
/// [`Connect`] to change the defaults.
///
/// # Errors
/// If there is no usable configuration.
pub async fn connect() -> Result<Client, ConnectError> {
    Connect::new().client().await
}

/// Builds a client as kubectl would. Building fetches the first credentials, but sends nothing to the server,
/// so an unreachable server is not noticed until the first request. It also installs ring as rustls's crypto
/// provider, if none is installed.
///
/// Only the context in use is checked, so a broken entry elsewhere in the kubeconfig does no harm.
///
/// A request that gets no response fails with `kube::Error::Service`, whose text names the server, the cause
/// and a remedy.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Connect {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    impersonated_user: Option<String>,
    impersonated_groups: Vec<String>,
    user_agent: Option<String>,
    connect_timeout: Option<Duration>,
    timeouts: Timeouts,
    environment: Environment,
}

impl Connect {
    /// Starts with the settings that kubectl uses when it is given no flags.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file, and no other.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Uses this context in place of the current one.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.context = Some(name.into());
        self
    }

    /// Acts as this user, as `kubectl --as` does. It replaces the kubeconfig's `as`.
    pub fn impersonate(mut self, user: impl Into<String>) -> Self {
        self.impersonated_user = Some(user.into());
        self
    }

    /// Acts as a member of one more group, as `kubectl --as-group` does. These groups replace the
    /// kubeconfig's `as-groups`, and need a user to impersonate.
    pub fn impersonate_group(mut self, group: impl Into<String>) -> Self {
        self.impersonated_groups.push(group.into());
        self
    }

    /// Sets the `User-Agent` of requests that have none (default `kubecache/VERSION`). The server also uses
    /// it as the field manager of writes that do not name one.
    pub fn user_agent(mut self, agent: impl Into<String>) -> Self {
        self.user_agent = Some(agent.into());
        self
    }

    /// How long opening a connection may take, including the proxy and the TLS handshake (default 30 s).
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = Some(timeout);
        self
    }

    /// How long a request may wait for the response's headers. By default it waits for as long as the
    /// connection is alive. This does not limit the body, so it does not cut watches short.
    pub fn response_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.response = Some(timeout);
        self
    }

    /// How long a credential plugin or an OIDC issuer may take (default 5 min, since a person may have to log
    /// in). A plugin that takes longer is killed.
    pub fn credential_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.credential = timeout;
        self
    }

    pub(crate) fn environment(mut self, environment: Environment) -> Self {
        self.environment = environment;
        self
    }

    /// Builds the client.
    ///
    /// # Errors
    /// If there is no usable configuration, or no credentials can be obtained.
    pub async fn client(self) -> Result<Client, ConnectError> {
        let settings = kubeconfig::load(self.kubeconfig.clone(), self.context.as_deref(), &self.environment)?;
        self.client_with(settings).await
    }

    /// Builds the client, and determines the identity that it acts as, for use with a state file.
    ///
    /// A certificate or a JSON Web Token names its user. For any other token the server is asked who the user
    /// is, with a timeout of 2 s. If it does not answer, the identity is derived from the token itself, and
    /// so changes when the token does.
    ///
    /// # Errors
    /// As [`client`](Self::client).
    pub async fn client_and_identity(self) -> Result<(Client, Identity), ConnectError> {
        let mut settings =
            kubeconfig::load(self.kubeconfig.clone(), self.context.as_deref(), &self.environment)?;
        self.apply_to(&mut settings.config)?;
        let configured = Configured::of(&settings.config)?;
        let (client, transport) = Transport::start(settings, self.timeouts, &self.environment).await?;
        let identity = transport.identity(configured, &client).await?;
        Ok((client, identity))
    }

    /// Builds a client from a `Config` that was made elsewhere. If it names no proxy, the one from the
    /// environment is used. The configuration is used as given: unlike those of a kubeconfig, its credentials
    /// are sent even to an `http://` server.
    ///
    /// # Errors
    /// If its certificates, credentials or proxy cannot be used.
    pub async fn client_for(config: Config) -> Result<Client, ConnectError> {
        Self::new().client_with(Settings::new(config)).await
    }

    async fn client_with(self, mut settings: Settings) -> Result<Client, ConnectError> {
        self.apply_to(&mut settings.config)?;
        Ok(Transport::start(settings, self.timeouts, &self.environment).await?.0)
    }

    fn apply_to(&self, config: &mut Config) -> Result<(), ConnectError> {
        let user = &mut config.auth_info;
        // An empty name is ignored, as it is by kubectl.
        if let Some(name) = self.impersonated_user.clone().filter(|name| !name.is_empty()) {
            user.impersonate = Some(name);
        }
        if !self.impersonated_groups.is_empty() {
            user.impersonate_groups = Some(self.impersonated_groups.clone());
        }
        if let Some(agent) = &self.user_agent {
            let agent = HeaderValue::try_from(agent).map_err(|_| {
                ConnectError::kubeconfig("the user agent holds a control character; remove it")
            })?;
            config.headers.push((USER_AGENT, agent));
        }
        config.connect_timeout = self.connect_timeout.or(config.connect_timeout);
        Ok(())
    }
}

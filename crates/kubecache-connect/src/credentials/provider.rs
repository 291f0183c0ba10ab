//! `auth-provider: gcp`, which kubectl has removed but kube still supports.

use futures::FutureExt;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use kube_client::{
    Config,
    client::{Body, ConfigExt, middleware::AuthLayer},
    config::AuthProviderConfig,
};
use tokio::sync::OnceCell;
use tower::{BoxError, Layer, ServiceExt};

use crate::ConnectError;

pub(super) struct KubeProvider {
    config: Box<Config>,
    /// kube's auth layer, which caches the token and refreshes it.
    layer: OnceCell<Option<AuthLayer>>,
}

impl KubeProvider {
    pub(super) fn new(provider: &AuthProviderConfig) -> Result<Self, ConnectError> {
        if provider.name != "gcp" {
            return Err(ConnectError::kubeconfig(format_args!(
                "there is no auth-provider `{}`; use its makers' `exec` plugin, such as kubelogin for Azure",
                provider.name
            )));
        }
        let mut config = Config::new(http::Uri::default());
        config.auth_info.auth_provider = Some(provider.clone());
        Ok(Self { config: Box::new(config), layer: OnceCell::new() })
    }

    /// kube reveals its token only by adding it to a request. So this sends a dummy request through the auth
    /// layer, to a service that just returns the header.
    pub(super) async fn fetch(&self) -> Result<Option<HeaderValue>, ConnectError> {
        // Do not pass kube's errors on, because they contain everything that the command printed.
        let failed =
            || ConnectError::credentials("auth-provider `gcp` gave no token; use gke-gcloud-auth-plugin");
        let layer = self.layer.get_or_try_init(|| async {
            let config = self.config.clone();
            tokio::task::spawn_blocking(move || config.auth_layer().ok())
                .await
                .ok()
                .flatten()
                .ok_or_else(failed)
        });
        let Some(layer) = layer.await? else { return Ok(None) };
        let echo = tower::service_fn(|request: Request<Body>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(
                request.headers().get(AUTHORIZATION).cloned(),
            )))
        });
        let echoed = layer.layer(echo).oneshot(Request::new(Body::empty())).boxed().await;
        Ok(echoed.map_err(|_| failed())?.into_body())
    }
}

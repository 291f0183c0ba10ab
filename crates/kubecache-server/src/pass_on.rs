//! Forwards the few `GET`s that the cache cannot answer: pod logs, OpenAPI documents and metrics. Only the
//! URI and the `Accept` header of the client's request are forwarded.

use std::time::Duration;

use http::{
    HeaderValue, Response, StatusCode,
    header::{ACCEPT, LOCATION},
    request::Parts,
};
use kubecache_diagnostics::Verb;
use kubecache_lister::Request;

use crate::{ApiServer, ReplyBody, read::Read, refusal::Refusal, reply};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

impl ApiServer {
    pub(crate) async fn pass_on_logs(
        &self,
        pod: &Read,
        uri: String,
        head: &Parts,
    ) -> Result<Response<ReplyBody>, Refusal> {
        let answering = self.answering(pod).await?;
        match answering.view.get(&pod.target.namespace, &pod.target.name)? {
            Some(_) => self.pass_on(uri, head).await,
            None => Ok(answering.not_found(&pod.target)),
        }
    }

    pub(crate) async fn pass_on(&self, uri: String, head: &Parts) -> Result<Response<ReplyBody>, Refusal> {
        // These count against the limit on watches, because a followed log can stay open just as long.
        let permit = self.shared.watches.clone().try_acquire_owned();
        let permit =
            permit.map_err(|_| Refusal::for_now(429, "too many watches and logs are open; close some"))?;
        let accept = head.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("*/*");
        let response = tokio::time::timeout(
            RESPONSE_TIMEOUT,
            self.shared.backend.pass_on(Request::new(Verb::Get, uri, accept)),
        )
        .await;
        let response =
            response.map_err(|_| Refusal::new(504, "the real server has not answered within a minute"))??;
        let code =
            StatusCode::from_u16(response.code()).ok().filter(|&code| code != StatusCode::UNAUTHORIZED);
        let code = code.ok_or_else(|| {
            Refusal::new(503, "the real server refuses the cache's credentials; log in again")
        })?;
        // The server redirects a request for an outdated OpenAPI document to its new hash.
        let location = response
            .location()
            .filter(|path| path.starts_with("/openapi/"))
            .and_then(|path| HeaderValue::try_from(path).ok());
        let content_type = response.content_type().to_owned();
        let mut reply = reply::streamed(&content_type, response.into_body(), permit);
        *reply.status_mut() = code;
        reply.headers_mut().extend(location.map(|location| (LOCATION, location)));
        Ok(reply)
    }
}

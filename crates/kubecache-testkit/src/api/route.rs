//! From a request, through the faults, to its handler.

use std::sync::Arc;

use http::Method;
use kubecache_diagnostics::{Cause, CauseKind, Encoding, Verb};
use kubecache_lister::Response;

use super::{
    FakeApi, HISTORY, Served, Server, damage, discovery,
    encode::{self, Form},
    list,
    request::Target,
    watch,
};
use crate::{ErrorBody, Fault, fault::Effect};

impl FakeApi {
    pub(super) async fn read(&self, uri: &str, accept: &str, accepts_gzip: bool) -> Result<Response, Cause> {
        let target = Target::parse(uri);
        let request = Served {
            verb: target.verb(uri),
            kind: target.plural.clone(),
            namespace: target.namespace.clone(),
            uri: uri.into(),
            accept: accept.into(),
            accepts_gzip,
            at: self.0.lock().began.elapsed(),
        };
        self.through_faults(&request, |effect| self.answer(&target, &request, effect)).await
    }

    pub(super) async fn through_faults(
        &self,
        request: &Served,
        answer: impl FnOnce(Option<Effect>) -> Result<Response, Cause>,
    ) -> Result<Response, Cause> {
        let (fault, open) = self.0.lock().admit(request);
        let accept = &request.accept;
        let effect = fault.as_ref().map(|fault| fault.effect);
        match (effect, &fault) {
            (Some(Effect::Refuse), _) => {
                return Err(Cause::new(CauseKind::Unreachable, "connection refused"));
            }
            (Some(Effect::StallHeaders), _) => std::future::pending().await,
            (Some(Effect::Delay(delay)), _) => tokio::time::sleep(delay).await,
            (Some(Effect::ErrorEvent(_)), _) if request.verb == Verb::Watch => {}
            (Some(Effect::Status(code) | Effect::ErrorEvent(code)), Some(fault)) => {
                let cause = Cause::from_status(
                    code,
                    format!("cannot {} {}: an injected fault", request.verb, request.kind),
                );
                return Ok(fault
                    .retry_after
                    .into_iter()
                    .fold(encode::error(&cause, fault.error_body, accept), Response::with_retry_after));
            }
            _ => {}
        }
        let response =
            answer(effect).unwrap_or_else(|cause| encode::error(&cause, ErrorBody::Negotiated, accept));
        Ok(damage::deliver(response, effect, open))
    }

    fn answer(&self, target: &Target, request: &Served, effect: Option<Effect>) -> Result<Response, Cause> {
        let server = self.0.lock();
        if server.broken_versions.contains(&target.api_version) {
            return Ok(encode::error(&Cause::from_status(503, "service unavailable"), ErrorBody::Text, ""));
        }
        if request.uri == "/version" {
            let version = serde_json::json!({"major": "1", "minor": server.minor_version.to_string()});
            return Ok(encode::whole(200, Encoding::Json.media_type(), version.to_string()));
        }
        if request.verb == Verb::Discover {
            return Ok(encode::whole(
                200,
                Encoding::Json.media_type(),
                discovery::document(&server, target, request)?.to_string(),
            ));
        }
        let storage = &server.storage;
        let table = target.table(storage)?;
        let form = Form::negotiate(request, storage.table(table), effect == Some(Effect::UnknownField));
        match &target.name {
            Some(name) => {
                let stored = storage.get(table, target.namespace.as_deref().unwrap_or_default(), name)?;
                Ok(encode::whole(200, form.encoding.media_type(), form.enveloped(form.object(stored, false))))
            }
            None if request.verb == Verb::Watch => {
                watch::respond(self, storage, table, request, form, effect)
            }
            None => {
                let page = list::page(storage.table(table), storage.version, request)?;
                drop(server);
                Ok(page.respond(&form, request.accepts_gzip))
            }
        }
    }

    pub(super) fn write(&self, method: &Method, uri: &str, body: &[u8]) -> Response {
        match self.0.lock().storage.handle_write(method, &Target::parse(uri), body) {
            Ok(stored) => encode::whole(
                if method == Method::POST { 201 } else { 200 },
                Encoding::Json.media_type(),
                stored.json().to_string(),
            ),
            Err(cause) => encode::error(&cause, ErrorBody::Json, ""),
        }
    }
}

impl Server {
    /// Logs and counts a request, and picks the fault that befalls it.
    fn admit(&mut self, request: &Served) -> (Option<Fault>, Option<Arc<()>>) {
        if self.requests.len() == HISTORY {
            self.requests.pop_front();
        }
        self.requests.push_back(request.clone());
        let fault =
            self.faults.iter_mut().rev().find(|(_, fault)| fault.applies_to(request)).map(|(_, fault)| {
                fault.times = fault.times.map(|times| times - 1);
                fault.clone()
            });
        let open = match request.verb {
            Verb::List => Some(self.open_lists.clone()),
            Verb::Watch => Some(self.open_watches.clone()),
            _ => None,
        };
        self.most_open_lists = self.most_open_lists.max(Arc::strong_count(&self.open_lists) - 1);
        (fault, open)
    }
}

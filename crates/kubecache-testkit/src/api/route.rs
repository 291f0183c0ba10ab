//! Applies the injected faults to a request, and routes it to its handler.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Method;
use kubecache_diagnostics::{Cause, CauseKind, Encoding, Verb, parse_duration};
use kubecache_lister::Response;

use super::{
    FakeApi, HISTORY, Served, Server, damage, discovery,
    encode::{self, Form},
    list,
    request::Target,
    verbs::Write,
    watch,
};
use crate::{ErrorBody, Fault, fault::Effect};

impl FakeApi {
    pub(super) async fn read(&self, uri: &str, accept: &str, accepts_gzip: bool) -> Result<Response, Cause> {
        let target = Target::parse(uri);
        let request = Served { accepts_gzip, ..self.received(target.verb(uri), &target, uri, accept) };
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
        let mut server = self.0.lock();
        if request.verb == Verb::List {
            server.storage.listed_at = server.storage.version;
        }
        if server.broken_versions.contains(&target.api_version) {
            return Ok(encode::error(&Cause::from_status(503, "service unavailable"), ErrorBody::Text, ""));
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

    pub(super) async fn write(
        &self,
        method: &Method,
        uri: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Response, Cause> {
        let verb = match *method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => {
                return Ok(encode::error(
                    &Cause::from_status(405, "the method is not allowed"),
                    ErrorBody::Json,
                    "",
                ));
            }
        };
        let target = Target::parse(uri);
        let request = self.received(verb, &target, uri, "");
        let write = Write { request: request.clone(), target, content_type: content_type.into(), body };
        let mut is_reply_lost = false;
        let response = self.through_faults(&request, |effect| {
            is_reply_lost = matches!(effect, Some(Effect::LoseReply | Effect::CommitLate(_)));
            if let Some(Effect::CommitLate(delay)) = effect {
                self.commit_late(write, delay);
                return Err(Cause::from_status(504, "timeout"));
            }
            let (code, reply) = self.0.lock().storage.handle_write(&write)?;
            Ok(encode::whole(code, Encoding::Json.media_type(), reply.to_string()))
        });
        let response = response.await;
        if is_reply_lost {
            Err(Cause::new(CauseKind::Interrupted, "connection reset by peer"))
        } else {
            response
        }
    }

    fn commit_late(&self, write: Write, delay: Duration) {
        let timeout = write.request.parameter("timeout").and_then(|text| parse_duration(&text).ok());
        if timeout.is_none_or(|timeout| delay <= timeout) {
            let api = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                // The connection is already broken, so there is nobody to report a failure to.
                let _ = api.0.lock().storage.handle_write(&write);
            });
        }
    }

    fn received(&self, verb: Verb, target: &Target, uri: &str, accept: &str) -> Served {
        let (kind, namespace, at) =
            (target.plural.clone(), target.namespace.clone(), self.0.lock().began.elapsed());
        Served { verb, kind, namespace, uri: uri.into(), accept: accept.into(), accepts_gzip: false, at }
    }
}

impl Server {
    /// Records the request, counts it as open, and picks the latest fault that applies to it.
    fn admit(&mut self, request: &Served) -> (Option<Fault>, Option<Arc<()>>) {
        let log = if request.is_write() { &mut self.writes } else { &mut self.requests };
        if log.len() == HISTORY {
            log.pop_front();
        }
        log.push_back(request.clone());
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

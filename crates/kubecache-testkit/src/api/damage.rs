//! Faults that affect a response body while it is being sent.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use kubecache_diagnostics::{Cause, CauseKind};
use kubecache_lister::Response;

use crate::fault::{Effect, Ending};

/// Returns the last item of a body with this ending. For a silent ending, it never returns.
pub(super) async fn end(ending: Ending) -> Option<Result<Bytes, Cause>> {
    match ending {
        Ending::Clean => None,
        Ending::Broken => Some(Err(Cause::new(CauseKind::Interrupted, "connection reset by peer"))),
        Ending::Silent => std::future::pending().await,
    }
}

/// Applies `effect` to the body. The body keeps `open` alive, so the request counts as open until the client
/// drops it.
pub(super) fn deliver(response: Response, effect: Option<Effect>, open: Option<Arc<()>>) -> Response {
    let (code, content_type, gzip) =
        (response.code(), response.content_type().to_owned(), response.is_gzip());
    let state = (response.into_body(), Bytes::new(), 0, open);
    let body = stream::unfold(state, move |(mut body, mut pending, sent, open)| async move {
        let room = match effect {
            Some(Effect::After(limit, ending)) if sent >= limit => {
                return Some((end(ending).await?, (stream::empty().boxed(), Bytes::new(), sent, open)));
            }
            Some(Effect::After(limit, _)) => limit - sent,
            Some(Effect::Trickle(bytes, _)) => bytes,
            _ => usize::MAX,
        };
        if pending.is_empty() {
            match body.next().await? {
                Ok(chunk) => pending = chunk,
                broken => return Some((broken, (body, pending, sent, open))),
            }
        }
        if let Some(Effect::Trickle(_, pause)) = effect {
            tokio::time::sleep(pause).await;
        }
        let part = pending.split_to(room.min(pending.len()));
        let sent = sent + part.len();
        Some((Ok(part), (body, pending, sent, open)))
    });
    let response = Response::new(code, content_type, body);
    if gzip { response.with_gzip() } else { response }
}

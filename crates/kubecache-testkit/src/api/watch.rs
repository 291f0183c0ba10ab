use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use kubecache_codec::Encoding;
use kubecache_diagnostics::Cause;
use kubecache_lister::Response;
use tokio::{sync::watch::Receiver, time::Instant};

use super::{
    FakeApi, Served,
    encode::{self, Form},
    request::Selection,
    storage::{Revision, Storage, Stored, TableId},
};
use crate::fault::{Effect, Ending};

const DEFAULT_TIMEOUT: u64 = 1800;
const EVENTS_PER_CHUNK: usize = 16;

struct Watcher {
    api: FakeApi,
    table: TableId,
    selection: Selection,
    form: Form,
    /// Objects still to be sent as `ADDED`, and the bookmark that follows them.
    initial: VecDeque<Arc<Stored>>,
    end_bookmark: bool,
    /// `seen` is the last resourceVersion that was examined, and `last_sent` the last one that the client
    /// received.
    seen: u64,
    last_sent: u64,
    bookmarks: bool,
    ends_at: Instant,
    signal: Receiver<Option<Ending>>,
    is_over: bool,
}

pub(super) fn respond(
    api: &FakeApi,
    storage: &Storage,
    table: TableId,
    request: &Served,
    form: Form,
    effect: Option<Effect>,
) -> Result<Response, Cause> {
    let content_type = match form.encoding {
        Encoding::Protobuf => format!("{};stream=watch", form.encoding.media_type()),
        other => other.media_type().into(),
    };
    if let Some(Effect::ErrorEvent(code)) = effect {
        return Ok(encode::whole(
            200,
            &content_type,
            form.error_event(&Cause::from_status(code, "an injected fault")),
        ));
    }
    let selection = Selection::of(request)?;
    let (streams, bookmarks) = (request.flag("sendInitialEvents"), request.flag("allowWatchBookmarks"));
    let from = request.number("resourceVersion")?.filter(|_| !streams);
    let objects = storage.table(table).objects.values();
    let watcher = Watcher {
        api: api.clone(),
        table,
        initial: if from.is_none() {
            objects.filter(|stored| selection.matches(stored)).cloned().collect()
        } else {
            VecDeque::new()
        },
        selection,
        form,
        end_bookmark: streams && bookmarks && effect != Some(Effect::NoEndBookmark),
        seen: from.unwrap_or(storage.version),
        last_sent: from.unwrap_or(storage.version),
        bookmarks,
        ends_at: Instant::now()
            + Duration::from_secs(
                request.number("timeoutSeconds")?.unwrap_or(DEFAULT_TIMEOUT).min(u32::MAX.into()),
            ),
        signal: storage.table(table).signal.subscribe(),
        is_over: false,
    };
    let body = futures::stream::unfold(watcher, |mut watcher| async {
        Some((watcher.next_chunk().await?, watcher))
    });
    Ok(Response::new(200, content_type, body))
}

impl Watcher {
    async fn next_chunk(&mut self) -> Option<Result<Bytes, Cause>> {
        while !self.is_over {
            let ending = *self.signal.borrow_and_update();
            if let Some(ending) = ending {
                self.is_over = true;
                return super::damage::end(ending).await;
            }
            let chunk =
                if Instant::now() < self.ends_at { self.next_events() } else { self.final_bookmark() };
            if !chunk.is_empty() {
                return Some(Ok(chunk.into()));
            }
            if !self.is_over {
                let _ = tokio::time::timeout_at(self.ends_at, self.signal.changed()).await;
            }
        }
        None
    }

    /// Ends the watch. It sends a bookmark only if the resourceVersion has advanced past the last one sent.
    fn final_bookmark(&mut self) -> Vec<u8> {
        self.is_over = true;
        let server = self.api.0.lock();
        let table = server.storage.table(self.table);
        let has_sent_all = table.since(self.seen).is_ok_and(|mut later| later.next().is_none());
        if has_sent_all && server.minor_version >= 31 && table.served.resource.kind() != "Event" {
            self.seen = self.seen.max(server.storage.listed_at);
        }
        if self.bookmarks && self.seen > self.last_sent {
            self.form.bookmark(self.seen, false)
        } else {
            Vec::new()
        }
    }

    fn next_events(&mut self) -> Vec<u8> {
        if !self.initial.is_empty() {
            let batch = self.initial.drain(..self.initial.len().min(EVENTS_PER_CHUNK));
            return batch.flat_map(|stored| self.form.event("ADDED", &stored)).collect();
        }
        if std::mem::take(&mut self.end_bookmark) {
            return self.form.bookmark(self.seen, true);
        }
        let server = self.api.0.lock();
        let table = server.storage.table(self.table);
        let revisions = match table.since(self.seen) {
            Ok(revisions) => revisions,
            Err(expired) => {
                self.is_over = true;
                return self.form.error_event(&expired);
            }
        };
        let mut events = Vec::new();
        for revision in revisions {
            self.seen = revision.version;
            if let Some(event) = self.event_for(revision) {
                self.last_sent = revision.version;
                events.push(event);
            }
            if events.len() == EVENTS_PER_CHUNK {
                break;
            }
        }
        self.is_over = events.is_empty() && !table.is_served;
        events.concat()
    }

    fn event_for(&self, revision: &Revision) -> Option<Vec<u8>> {
        let before = revision.previous.as_ref().filter(|previous| self.selection.matches(previous));
        Some(match (before, !revision.is_deletion && self.selection.matches(&revision.object)) {
            (None, false) => return None,
            (None, true) => self.form.event("ADDED", &revision.object),
            (Some(_), true) => self.form.event("MODIFIED", &revision.object),
            (Some(_), false) if revision.is_deletion => self.form.event("DELETED", &revision.object),
            // An object that stops matching is sent as deleted, with its last matching content and the new
            // resourceVersion.
            (Some(before), false) => {
                let mut last = before.json();
                last["metadata"]["resourceVersion"] = revision.version.to_string().into();
                self.form.event("DELETED", &encode::stored(&before.object_type, &last).ok()?)
            }
        })
    }
}

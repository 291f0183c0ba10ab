//! Watches, and streaming lists.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Response;
use kubecache_codec::Encoding;
use kubecache_store::{Collection, DecodeError, Object, Selector, internal::field_test};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep_until},
};

use crate::{
    ApiServer, ReplyBody, ServedStore,
    answering::{partition_for, too_old},
    form::{Accepted, Form, watch_frame},
    history::{Ending, Event, History, Recent, current_version},
    list::{CHUNK, selected},
    read::{Read, Version, Watching},
    refusal::{Refusal, reason_of, status_body},
    reply,
};

const BETWEEN_BOOKMARKS: Duration = Duration::from_secs(60);
/// The last bookmark is sent this long before the watch times out, as the API server does.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);
const EVENTS_AT_ONCE: usize = 32;

type FieldTest = Box<dyn Fn(&Object) -> Result<bool, DecodeError> + Send + Sync>;

struct Watcher {
    store: Arc<dyn ServedStore>,
    collection: Arc<Collection>,
    history: Arc<History>,
    recent: Receiver<Recent>,
    form: Form,
    namespace: Option<String>,
    labels: Selector,
    fields: FieldTest,
    initial: std::vec::IntoIter<Object>,
    /// The version for the bookmark that follows `initial`.
    initial_end: Option<String>,
    epoch: u64,
    /// The resourceVersion up to which this watch has processed every event. `None` if the kind's versions
    /// are not numbers.
    seen: Option<u64>,
    last_sent: Option<u64>,
    next_bookmark: Option<Instant>,
    ends_at: Instant,
    is_over: bool,
}

impl ApiServer {
    pub(crate) async fn watch(
        &self,
        read: &Read,
        watching: &Watching,
    ) -> Result<Response<ReplyBody>, Refusal> {
        let answering = self.answering(read).await?;
        let permit = self.shared.watches.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::for_now(429, "too many watches are open; close some"))?;
        let (history, current) =
            (self.shared.histories.history_for(&answering), answering.version().parse().ok());
        let recent = history.recent.subscribe();
        // The snapshot may predate the current epoch. Its version is then either older than the history,
        // which `next_frames` detects, or was rolled back by an etcd restore, which is checked below. Both
        // end in a 410.
        let (epoch, seen) = match (read.version, &*recent.borrow()) {
            (Version::Exact(version), now) if now.can_resume_from(version, current) => {
                (now.epoch, Ok(Some(version)))
            }
            (Version::Exact(version), now) => (now.epoch, Err(too_old(version))),
            (_, now) => (now.epoch, Ok(current)),
        };
        let latest = current_version(&**answering.store.reader(), history.namespace.as_deref());
        let seen = current.filter(|_| latest < current).map_or(seen, |taken_back| Err(too_old(taken_back)));
        let sends_initial = watching.sends_initial_events && seen.is_ok();
        let initial = if sends_initial { selected(&answering, read).await? } else { Vec::new() };
        let form = Form::choose(read, &answering, &initial, answering.store.stores_protobuf()).await?;
        let content_type = match form.encoding() {
            Encoding::Protobuf => format!("{};stream=watch", Encoding::Protobuf.media_type()),
            other => other.media_type().into(),
        };
        let seen = match seen {
            Ok(seen) => seen,
            // Send the 410 as an event in the stream, as the API server does. kube's watcher relists only in
            // that case.
            Err(refusal) if self.is_only_source => {
                return Ok(reply::whole(&content_type, error_frame(&form, &refusal)));
            }
            Err(refusal) => return Err(refusal),
        };
        let (collection, ends_at) = (answering.view.collection(), Instant::now() + watching.timeout);
        let mut watcher = Watcher {
            store: answering.store.clone(),
            fields: Box::new(field_test(&read.fields, collection.resource())),
            collection,
            history,
            recent,
            form,
            namespace: read.target.namespace().map(Into::into),
            labels: read.labels.clone(),
            initial: initial.into_iter(),
            initial_end: watching.marks_their_end.then(|| answering.version().into()),
            epoch,
            seen,
            last_sent: seen.filter(|_| !sends_initial || watching.marks_their_end),
            next_bookmark: None,
            ends_at,
            is_over: false,
        };
        watcher.next_bookmark = watcher.time_for_bookmark().filter(|_| watching.allows_bookmarks);
        let chunks = futures::stream::unfold(watcher, async |mut watcher| {
            Some((Ok::<_, Infallible>(watcher.next_chunk().await?), watcher))
        });
        let mut reply = reply::streamed(&content_type, chunks, permit);
        answering.warn_if_stale(&mut reply);
        Ok(reply)
    }
}

fn error_frame(form: &Form, refusal: &Refusal) -> Bytes {
    let status = status_body(refusal.code, reason_of(refusal.code), &refusal.message, form.encoding());
    watch_frame(form.encoding(), "ERROR", &status).into()
}

impl Watcher {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        while !self.is_over {
            tokio::task::consume_budget().await;
            let has_initial = self.initial.len() > 0 || self.initial_end.is_some();
            if !has_initial && Instant::now() >= self.ends_at {
                return None;
            }
            let frames = match if has_initial { self.initial_frames() } else { self.next_frames() } {
                Ok(Some(frames)) if frames.is_empty() => continue,
                Ok(Some(frames)) => frames,
                Ok(None) if self.is_over => return None,
                Ok(None) if self.next_bookmark.is_some_and(|due| due <= Instant::now()) => {
                    self.bookmark().into_iter().collect()
                }
                Ok(None) => {
                    let until = self.next_bookmark.unwrap_or(self.ends_at);
                    tokio::select! {
                        biased;
                        _ = self.recent.changed() => {}
                        () = sleep_until(until) => {}
                    }
                    continue;
                }
                Err(refusal) => {
                    self.is_over = true;
                    vec![error_frame(&self.form, &refusal)]
                }
            };
            match &frames[..] {
                [] => {}
                [only] => return Some(only.clone()),
                several => return Some(several.concat().into()),
            }
        }
        None
    }

    fn initial_frames(&mut self) -> Result<Option<Vec<Bytes>>, Refusal> {
        let (mut frames, mut size) = (Vec::new(), 0);
        while size < CHUNK
            && let Some(object) = self.initial.next()
        {
            let frame = self.frame("ADDED", &object)?;
            size += frame.len();
            frames.push(frame);
        }
        if self.initial.len() == 0 {
            self.initial = Default::default();
            frames.extend(self.initial_end.take().map(|version| self.bookmark_frame(&version, true)));
        }
        Ok(Some(frames))
    }

    /// Encodes the next events. `None` if the watch has caught up.
    fn next_frames(&mut self) -> Result<Option<Vec<Bytes>>, Refusal> {
        let recent = self.recent.borrow_and_update();
        let lost = || {
            Refusal::new(410, "this watch has fallen behind, or the cache has had to list again; list again")
        };
        if recent.epoch != self.epoch || self.seen < recent.oldest {
            return Err(lost());
        }
        let first = recent.events.partition_point(|event| Some(event.version) <= self.seen);
        let (events, ending) =
            (Vec::from_iter(recent.events.range(first..).take(EVENTS_AT_ONCE).cloned()), recent.ending);
        drop(recent);
        if events.is_empty() {
            self.is_over = ending.is_some();
            return if ending == Some(Ending::Lost) { Err(lost()) } else { Ok(None) };
        }
        let mut frames = Vec::new();
        for event in events {
            let is_json = event.change.object().encoding() != Encoding::Protobuf;
            // The object may have a field that our protobuf table lacks. End the watch, so that the client
            // reconnects and gets JSON.
            if self.form.shape == Accepted::Protobuf && is_json && !self.store.stores_protobuf() {
                self.is_over = true;
                break;
            }
            let frame = self.frame_of(&event)?;
            self.seen = Some(event.version);
            self.last_sent = if frame.is_some() { self.seen } else { self.last_sent };
            frames.extend(frame);
        }
        Ok(Some(frames))
    }

    fn frame_of(&self, event: &Event) -> Result<Option<Bytes>, Refusal> {
        let (change, unreadable) = (&event.change, |error| Refusal::new(500, error));
        let matches = |object: &Object| {
            let is_near = self.namespace.as_ref().is_none_or(|name| name == object.namespace())
                && self.labels.matches(object.labels());
            if is_near { (self.fields)(object).map_err(unreadable) } else { Ok(false) }
        };
        let matched = change.previous().map(matches).transpose()?.unwrap_or_default();
        let event_type = match (matched, change.reason().is_none() && matches(change.object())?) {
            (false, false) => return Ok(None),
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) if change.reason().is_some() => "DELETED",
            (true, false) => return self.leaving_frame(event).map(Some),
        };
        let encode = || self.frame(event_type, change.object());
        // Table rows are not cached, because the ages in them would go out of date.
        if self.form.shape == Accepted::Table {
            encode()
        } else {
            event.frame(self.form.shape, event_type, encode)
        }
        .map(Some)
    }

    /// An object that stops matching the selectors is sent as deleted, with its last matching content and the
    /// new resourceVersion.
    fn leaving_frame(&self, event: &Event) -> Result<Bytes, Refusal> {
        let previous = event.change.previous().unwrap_or(event.change.object());
        let mut last = previous.held_json().map_err(|error| Refusal::new(500, error))?;
        last["metadata"]["resourceVersion"] = event.version.to_string().into();
        self.frame(
            "DELETED",
            &Object::from_json_in(self.collection.clone(), &last)
                .map_err(|error| Refusal::new(500, error))?,
        )
    }

    fn frame(&self, event_type: &str, object: &Object) -> Result<Bytes, Refusal> {
        Ok(watch_frame(self.form.encoding(), event_type, &self.form.single(object)?).into())
    }

    fn bookmark_frame(&self, version: &str, ends_initial_events: bool) -> Bytes {
        watch_frame(self.form.encoding(), "BOOKMARK", &self.form.bookmark(version, ends_initial_events))
            .into()
    }

    fn time_for_bookmark(&self) -> Option<Instant> {
        let (now, last) = (Instant::now(), self.ends_at.checked_sub(LAST_BOOKMARK)?);
        (now < last).then(|| last.min(now + BETWEEN_BOOKMARKS))
    }

    /// Returns a bookmark, if the watch has advanced past the last version that was sent to the client.
    fn bookmark(&mut self) -> Option<Bytes> {
        self.next_bookmark = self.time_for_bookmark();
        // The cluster's own bookmarks advance the partition's version without adding an event to the history.
        // A watch that has caught up can advance with it.
        let view = self.store.reader().freeze();
        let version = partition_for(&*view, self.history.namespace.as_deref()).ok()?.resource_version?;
        self.history.note_served(&version, view.revision());
        let recent = self.recent.borrow();
        let has_had_all = recent.epoch == self.epoch
            && recent.events.back().is_none_or(|event| Some(event.version) <= self.seen);
        if has_had_all && recent.revision == view.revision() && self.seen.is_some() {
            self.seen = self.seen.max(version.parse().ok());
        }
        drop(recent);
        let reached = self.seen.filter(|_| self.seen > self.last_sent)?;
        self.last_sent = self.seen;
        Some(self.bookmark_frame(&reached.to_string(), false))
    }
}

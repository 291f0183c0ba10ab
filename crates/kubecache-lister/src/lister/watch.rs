//! Watches, and the streaming lists that turn into one.

use std::{sync::atomic::Ordering, time::Duration};

use kubecache_codec::{EventType, WatchFrame, WatchFramer};
use kubecache_diagnostics::{Cause, CauseKind, Progress, State, Verb};
use kubecache_store::{Activity, Packed, Staged, StoreWriter};
use tokio::time::{Instant, sleep_until};

use super::{
    has_reached,
    list::{ListFailure, Listed},
    pace::Pace,
    session::{Halt, Session},
};
use crate::{reply::Reply, request::RequestUrl};

/// How long past its `timeoutSeconds` a watch may stay open before it counts as dead.
const OVERTIME: Duration = Duration::from_secs(10);

/// A watch that has delivered nothing counts as accepted only after this long, because the server can return
/// 200 and then refuse with an `ERROR` event.
const PROBATION: Duration = Duration::from_secs(1);

/// The server sends a bookmark two seconds before a watch's timeout, so a shorter watch might get none.
pub(crate) const SHORTEST_WATCH_WITH_BOOKMARK: Duration = Duration::from_secs(3);

/// An open watch.
pub(crate) struct Watch {
    pub(super) reply: Reply,
    pub(super) framer: WatchFramer,
    /// When the server should end it.
    ends_at: Instant,
}

/// The result of a watch that has ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WatchOutcome {
    /// The resourceVersion of its last event, if it had any.
    pub(crate) reached: Option<String>,
    /// Whether it delivered an event that shows it to be current, or stayed open for `PROBATION`.
    pub(crate) accepted: bool,
    pub(crate) lasted: Duration,
    pub(crate) needs_json: bool,
    pub(crate) failure: Option<Cause>,
    pub(crate) catch_up: Option<CatchUpEnd>,
}

/// How a request to [catch up](super::catch_up) has ended a watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CatchUpEnd {
    /// A long watch was ended so that a short one can start, or a short one has reached the wanted version.
    Swapped,
    /// A short watch timed out without making progress, and the version is still wanted.
    FellShort,
}

/// The version from which a watch starts and, for a short catch-up watch, the version that it must reach.
#[derive(Clone, Copy)]
struct Span<'a> {
    from: &'a str,
    wanted: Option<&'a str>,
}

impl Session {
    pub(super) async fn open_watch(&self, url: RequestUrl, timeout: Duration) -> Result<Watch, Cause> {
        let url = url
            .with("watch", true)
            .with("allowWatchBookmarks", true)
            .with("timeoutSeconds", timeout.as_secs());
        let reply = self.lister.open(url, Verb::Watch, self.lister.encoding()).await?;
        Ok(Watch { framer: WatchFramer::new(reply.encoding), reply, ends_at: Instant::now() + timeout })
    }

    /// Applies changes after `version` until the watch ends.
    pub(crate) async fn watch(
        &mut self,
        version: &str,
        timeout: Duration,
        store: &dyn StoreWriter,
    ) -> WatchOutcome {
        let wanted = self.lister.catch_ups.wanted_beyond(self.namespace.as_deref(), version);
        let timeout = if wanted.is_some() { SHORTEST_WATCH_WITH_BOOKMARK } else { timeout };
        // Boxed, so that the memory needed to open the watch is freed while it runs.
        match Box::pin(self.open_watch(self.url().with("resourceVersion", version), timeout)).await {
            Ok(watch) => {
                self.follow_span(watch, Span { from: version, wanted: wanted.as_deref() }, store).await
            }
            Err(cause) => {
                WatchOutcome { failure: Some(cause.with_verb(Verb::Watch)), ..WatchOutcome::default() }
            }
        }
    }

    /// Continues the watch that a streaming list has left open at `version`.
    pub(crate) async fn follow(
        &mut self,
        watch: Watch,
        version: &str,
        store: &dyn StoreWriter,
    ) -> WatchOutcome {
        self.follow_span(watch, Span { from: version, wanted: None }, store).await
    }

    async fn follow_span(
        &mut self,
        mut watch: Watch,
        span: Span<'_>,
        store: &dyn StoreWriter,
    ) -> WatchOutcome {
        let (began, mut outcome) = (Instant::now(), WatchOutcome::default());
        // Bookmarks are not a reliable heartbeat, so silence is not a fault until the watch is past its
        // timeout.
        watch.reply.stall_timeout = None;
        match self.apply_until_end(&mut watch, span, store, &mut outcome).await {
            Ok(()) if span.wanted.is_some() && outcome.catch_up.is_none() => {
                // A short watch that made progress may just be working through a backlog, so it is followed
                // by another instead of by a list.
                let is_stuck = (outcome.reached.is_none() || span.wanted == Some(""))
                    && began.elapsed() >= SHORTEST_WATCH_WITH_BOOKMARK / 2;
                let falls_short = is_stuck && self.is_asked_for_more(span, &outcome);
                outcome.catch_up = falls_short.then_some(CatchUpEnd::FellShort);
            }
            Ok(()) => {}
            Err(Halt::NeedsJson) => outcome.needs_json = true,
            Err(Halt::Failed(cause)) => outcome.failure = Some(cause.with_verb(Verb::Watch)),
        }
        outcome.lasted = began.elapsed();
        outcome
    }

    fn is_asked_for_more(&self, span: Span<'_>, outcome: &WatchOutcome) -> bool {
        let reached = outcome.reached.as_deref().unwrap_or(span.from);
        self.lister.catch_ups.wanted_beyond(self.namespace.as_deref(), reached).is_some()
    }

    async fn apply_until_end(
        &mut self,
        watch: &mut Watch,
        span: Span<'_>,
        store: &dyn StoreWriter,
        outcome: &mut WatchOutcome,
    ) -> Result<(), Halt> {
        let mut probation =
            std::pin::pin!(sleep_until((Instant::now() + PROBATION).min(watch.ends_at - PROBATION / 4)));
        let mut overtime = std::pin::pin!(sleep_until(watch.ends_at + OVERTIME));
        let (mut pace, mut catch_ups) = (Pace::default(), self.lister.catch_ups.changes());
        // A request may have come while the watch was being opened.
        catch_ups.mark_changed();
        loop {
            while let Some(frame) = watch.framer.next_frame()? {
                pace.count_object();
                self.apply(frame, store, &mut outcome.reached)?;
            }
            let is_current =
                |reached| self.backlog_ends_at.as_deref().is_none_or(|end| has_reached(reached, end));
            if !outcome.accepted
                && (outcome.reached.as_deref().is_some_and(is_current) || probation.is_elapsed())
            {
                outcome.accepted = true;
                self.signs.is_watching.store(true, Ordering::Relaxed);
                store.set_health(State::Ready.into());
            }
            if span
                .wanted
                .zip(outcome.reached.as_deref())
                .is_some_and(|(wanted, reached)| has_reached(reached, wanted))
            {
                outcome.catch_up = Some(CatchUpEnd::Swapped);
                return Ok(());
            }
            tokio::select! {
                biased;
                () = &mut probation, if !outcome.accepted => {}
                Ok(()) = catch_ups.changed(), if span.wanted.is_none() => if self.is_asked_for_more(span, outcome) {
                    outcome.catch_up = Some(CatchUpEnd::Swapped);
                    return Ok(());
                },
                () = &mut overtime => return Err(Cause::new(CauseKind::Stalled, "the connection went silent").into()),
                chunk = watch.reply.chunk() => match chunk? {
                    Some(chunk) => {
                        watch.framer.push(&chunk);
                        if pace.should_yield_after(&chunk) {
                            tokio::task::yield_now().await;
                        }
                    }
                    None => return Ok(watch.framer.finish()?),
                },
            }
        }
    }

    fn apply(
        &mut self,
        frame: WatchFrame<'_>,
        store: &dyn StoreWriter,
        reached: &mut Option<String>,
    ) -> Result<(), Halt> {
        let (event, scanned) = match frame {
            WatchFrame::Event(event, raw) => (event, raw.scan()?),
            WatchFrame::Error(cause) => return Err(cause.into()),
        };
        let version = &*scanned.header().resource_version;
        if version.is_empty() && event == EventType::Bookmark {
            return Ok(());
        }
        if version.is_empty() {
            return Err(Cause::new(CauseKind::Malformed, "an event has no resourceVersion").into());
        }
        self.most_stored += usize::from(event == EventType::Added);
        match event {
            EventType::Bookmark => store.note(Activity::Bookmark(version.into())),
            _ => match self.pack(&scanned)? {
                Packed::Kept(object) if event != EventType::Deleted => store.apply(object),
                gone => store.delete(gone.into_object()),
            },
        }
        version.clone_into(reached.get_or_insert_default());
        Ok(())
    }

    /// Runs a streaming list, and returns it together with its watch, which is still open at the end of the
    /// initial events. The caller must hold a turn from the limiter.
    pub(crate) async fn stream(
        &mut self,
        reuse: bool,
        timeout: Duration,
        store: &dyn StoreWriter,
    ) -> Result<(Listed, Watch), ListFailure> {
        self.offer_fields();
        loop {
            let url = self.url().with("sendInitialEvents", true).with("resourceVersionMatch", "NotOlderThan");
            let mut watch = match self.open_watch(url, timeout).await {
                Ok(watch) => watch,
                Err(cause) if self.should_retry_after(&cause) => continue,
                Err(cause) => return Err(streaming_failure(cause, false)),
            };
            let mut objects = store.stage();
            match self.stage_until_bookmark(&mut watch, &mut objects, reuse, store).await {
                Ok(version) => return Ok((Listed { objects, version }, watch)),
                Err(Halt::NeedsJson) => {}
                Err(Halt::Failed(cause)) => return Err(streaming_failure(cause, true)),
            }
        }
    }

    async fn stage_until_bookmark(
        &mut self,
        watch: &mut Watch,
        objects: &mut Staged,
        reuse: bool,
        store: &dyn StoreWriter,
    ) -> Result<String, Halt> {
        while let Some(chunk) = watch.reply.chunk().await? {
            watch.framer.push(&chunk);
            while let Some(frame) = watch.framer.next_frame()? {
                let (event, scanned) = match frame {
                    WatchFrame::Event(event, raw) => (event, raw.scan()?),
                    WatchFrame::Error(cause) => return Err(cause.into()),
                };
                let header = scanned.header();
                match event {
                    EventType::Bookmark if header.ends_initial_events => {
                        return Ok(header.resource_version.to_string());
                    }
                    EventType::Bookmark => {}
                    EventType::Deleted => objects.remove(&header.namespace, &header.name),
                    EventType::Added | EventType::Modified => self.stage(&scanned, objects, reuse)?,
                }
            }
            store.note(Activity::Progress(Progress::new(objects.len() as u64, None)));
            tokio::task::yield_now().await;
        }
        Err(Cause::new(CauseKind::Unsupported, "the streaming list ended without its closing bookmark")
            .into())
    }
}

/// Decides whether a failure means that the server cannot stream, or would have hit any kind of list.
fn streaming_failure(cause: Cause, was_opened: bool) -> ListFailure {
    let is_about_streaming = match cause.kind() {
        CauseKind::Rejected | CauseKind::Unsupported | CauseKind::Forbidden => true,
        CauseKind::Server | CauseKind::Stalled | CauseKind::Malformed => was_opened,
        _ => false,
    };
    let cause = cause.with_verb(Verb::Watch);
    if is_about_streaming { ListFailure::Strategy(cause) } else { ListFailure::Other(cause) }
}

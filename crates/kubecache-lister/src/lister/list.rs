//! Paged and whole lists.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    num::NonZeroU32,
};

use kubecache_codec::{ListFrame, ListFramer, ListMetadata};
use kubecache_diagnostics::{Cause, CauseKind, Progress, Verb};
use kubecache_store::{Activity, Staged, StoreWriter};

use super::{
    pace::Pace,
    session::{Halt, Session},
};
use crate::{Backoff, ListStrategy, request::RequestUrl};

/// How many times a page is retried when the server says to wait, and after other failures that may be
/// temporary.
const RETRIES_WHEN_TOLD: u32 = 10;
const RETRIES_OTHERWISE: u32 = 3;

/// A complete list that has not been applied to the store yet.
pub(crate) struct Listed {
    pub(crate) objects: Staged,
    pub(crate) version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ListFailure {
    /// Another strategy may well succeed.
    Strategy(Cause),
    Other(Cause),
}

/// The progress of a paged list.
struct Paging {
    limit: Option<NonZeroU32>,
    /// The continue token for the next page.
    token: Option<String>,
    /// The tokens seen so far, to detect a loop. Only hashes are kept, because a token can be long.
    seen_tokens: HashSet<u64>,
    hasher: RandomState,
    /// The resourceVersion of the first page. A watch from a later page's version would miss changes to the
    /// objects of earlier pages.
    version: String,
    expected: Option<u64>,
}

impl Paging {
    fn new(limit: Option<NonZeroU32>) -> Self {
        let (token, seen_tokens, hasher, version, expected) = Default::default();
        Self { limit, token, seen_tokens, hasher, version, expected }
    }

    /// Sets the token for the next page. Returns `false` if it has been seen before.
    fn turn_to(&mut self, token: String) -> bool {
        self.seen_tokens.insert(self.hasher.hash_one(self.token.insert(token)))
    }
}

impl Session {
    /// Lists without a `resourceVersion`, so that the server returns its current state. With `reuse`, a
    /// stored object with the same uid and resourceVersion is kept instead of being packed again. The caller
    /// must hold a turn from the limiter.
    pub(crate) async fn list(
        &mut self,
        strategy: ListStrategy,
        reuse: bool,
        store: &dyn StoreWriter,
    ) -> Result<Listed, ListFailure> {
        self.offer_fields();
        let mut paging =
            Paging::new((strategy != ListStrategy::Whole).then_some(self.lister.options.page_size));
        let mut objects = store.stage();
        loop {
            let page = self.page_with_retries(&paging, &mut objects, reuse, store).await;
            let page = page.map_err(|cause| self.failure(&paging, cause.with_verb(Verb::List)))?;
            let remaining = if page.continue_token.is_some() { page.remaining } else { Some(0) };
            paging.expected = remaining.map(|remaining| remaining.saturating_add(objects.len() as u64));
            store.note(Activity::Progress(Progress::new(objects.len() as u64, paging.expected)));
            if paging.version.is_empty() {
                paging.version = page.resource_version;
            }
            let Some(token) = page.continue_token else {
                return Ok(Listed { objects, version: paging.version });
            };
            if paging.token.is_none() && paging.limit.is_some() && self.lister.should_list_unpaged().await {
                paging = Paging { expected: paging.expected, ..Paging::new(None) };
                objects = store.stage();
            } else if !paging.turn_to(token) {
                let problem = "its continue tokens go round in a circle; check the server, and any proxy that caches pages";
                return Err(ListFailure::Strategy(
                    Cause::new(CauseKind::Malformed, problem).with_verb(Verb::List),
                ));
            }
        }
    }

    fn failure(&self, paging: &Paging, cause: Cause) -> ListFailure {
        match cause.kind() {
            // A 410 comes with a new continue token, but that resumes at a newer version and would miss
            // changes. So start over with another strategy.
            CauseKind::Expired if paging.token.is_some() => return ListFailure::Strategy(cause),
            CauseKind::Unreachable
            | CauseKind::Unauthorized
            | CauseKind::Forbidden
            | CauseKind::NotServed => {}
            // An unpaged list has failed, so use pages next time. The server allows one request a minute to
            // finish, which may never be enough on a slow link.
            _ if paging.limit.is_none() => self.lister.learned.fall_back_to(ListStrategy::Paged),
            _ => {}
        }
        ListFailure::Other(cause)
    }

    /// Fetches one page. A later page comes from the same snapshot however often it is requested, so it can
    /// be retried without discarding the pages before it.
    async fn page_with_retries(
        &mut self,
        paging: &Paging,
        objects: &mut Staged,
        reuse: bool,
        store: &dyn StoreWriter,
    ) -> Result<ListMetadata, Cause> {
        let mut backoff = Backoff::for_partition(&self.lister, self.namespace.as_deref());
        let report = |objects: &Staged| {
            store.note(Activity::Progress(Progress::new(objects.len() as u64, paging.expected)))
        };
        loop {
            let url = self.url().with_any("limit", paging.limit).with_any("continue", paging.token.as_ref());
            match (self.page(url, objects, reuse, report).await, &paging.token) {
                (Ok(page), _) => return Ok(page),
                // Repeating the first page gives a new snapshot, so discard what was staged from the old one.
                (Err(Halt::NeedsJson), None) => *objects = store.stage(),
                (Err(Halt::NeedsJson), Some(_)) => {}
                (Err(Halt::Failed(cause)), None) if self.should_retry_after(&cause) => {}
                (Err(Halt::Failed(cause)), Some(_)) if backoff.failures() < self.retries_after(&cause) => {
                    store.note(Activity::Failure(cause.clone().with_verb(Verb::List)));
                    tokio::time::sleep(backoff.before_page(&cause)).await;
                }
                (Err(Halt::Failed(cause)), _) => return Err(cause),
            }
        }
    }

    fn retries_after(&self, cause: &Cause) -> u32 {
        match cause.kind() {
            CauseKind::Throttled => RETRIES_WHEN_TOLD,
            CauseKind::Server if cause.retry_after().is_some() => RETRIES_WHEN_TOLD,
            CauseKind::Server | CauseKind::Interrupted if self.retries_pages => RETRIES_OTHERWISE,
            _ => 0,
        }
    }

    async fn page(
        &mut self,
        url: RequestUrl,
        objects: &mut Staged,
        reuse: bool,
        report: impl Fn(&Staged),
    ) -> Result<ListMetadata, Halt> {
        let mut reply = self.lister.open(url, Verb::List, self.lister.encoding()).await?;
        let mut framer = ListFramer::new(reply.encoding);
        let (mut metadata, mut pace) = (ListMetadata::default(), Pace::default());
        while let Some(chunk) = reply.chunk().await? {
            framer.push(&chunk);
            while let Some(frame) = framer.next_frame()? {
                pace.count_object();
                match frame {
                    ListFrame::Metadata(found) => metadata = found,
                    ListFrame::Item(raw) => self.stage(&raw.scan()?, objects, reuse)?,
                }
            }
            if pace.should_yield_after(&chunk) {
                report(objects);
                tokio::task::yield_now().await;
            }
        }
        framer.finish()?;
        Ok(metadata)
    }
}

//! Paged and whole lists.

use kubecache_codec::{ListFrame, ListFramer, ListMetadata, Scanned, WireError};
use kubecache_diagnostics::{Cause, CauseKind, Encoding, Progress, Verb};
use kubecache_store::{Activity, Packed, Packer, Staged, StoreWriter};

use super::{Lister, pace::Pace};
use crate::{ListStrategy, reply::Reply, request::RequestUrl};

/// One partition's use of a lister.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) lister: Lister,
    pub(crate) namespace: Option<String>,
    pub(super) packer: Packer,
    /// The store holds no more objects than this: those of the last list, and one for each add since.
    pub(crate) most_stored: usize,
}

/// A complete list that has not landed yet.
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

/// Why reading a response stopped short.
pub(super) enum Halt {
    /// The same must be asked for again as JSON.
    NeedsJson,
    Failed(Cause),
}

impl From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

impl From<WireError> for Halt {
    fn from(error: WireError) -> Self {
        Self::Failed(error.into())
    }
}

impl Session {
    pub(super) fn url(&self) -> RequestUrl {
        RequestUrl::of(&self.lister.collection, self.namespace.as_deref())
    }

    /// Lists without a `resourceVersion`, which gives the current state. `reuse` carries over stored objects
    /// by their version alone. The caller must have its turn in the limiter.
    pub(crate) async fn list(
        &mut self,
        strategy: ListStrategy,
        reuse: bool,
        store: &dyn StoreWriter,
    ) -> Result<Listed, ListFailure> {
        let mut limit = (strategy != ListStrategy::Whole).then_some(self.lister.options.page_size);
        let mut objects = store.stage();
        let (mut token, mut expected) = (None::<String>, None);
        loop {
            let url = self.url().with_any("limit", limit).with_any("continue", token.as_ref());
            let report = |objects: &Staged| {
                store.note(Activity::Progress(Progress::new(objects.len() as u64, expected)))
            };
            let page = match self.page(url, &mut objects, reuse, report).await {
                Ok(page) => page,
                Err(Halt::NeedsJson) => {
                    // A first page is asked for at a new version; later ones come from the same snapshot.
                    if token.is_none() {
                        objects = store.stage();
                    }
                    continue;
                }
                // The token that comes with a 410 resumes at a newer version, and would miss changes.
                Err(Halt::Failed(cause)) if token.is_some() && cause.kind() == CauseKind::Expired => {
                    return Err(ListFailure::Strategy(cause.with_verb(Verb::List)));
                }
                Err(Halt::Failed(cause)) => {
                    if limit.is_none() {
                        // The server gives one request a minute, which a slow link may never make.
                        *self.lister.learned.prefer_unpaged.lock() = Some(false);
                    }
                    return Err(ListFailure::Other(cause.with_verb(Verb::List)));
                }
            };
            let remaining = if page.continue_token.is_some() { page.remaining } else { Some(0) };
            expected = remaining.map(|remaining| remaining.saturating_add(objects.len() as u64));
            store.note(Activity::Progress(Progress::new(objects.len() as u64, expected)));
            match page.continue_token {
                None => return Ok(Listed { objects, version: page.resource_version }),
                next if next == token => {
                    return Err(ListFailure::Strategy(
                        Cause::from(WireError::Malformed("a page leads back to itself"))
                            .with_verb(Verb::List),
                    ));
                }
                _ if token.is_none() && limit.is_some() && self.lister.should_list_unpaged().await => {
                    limit = None;
                    objects = store.stage();
                }
                next => token = next,
            }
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

    pub(super) fn stage(
        &mut self,
        scanned: &Scanned<'_>,
        objects: &mut Staged,
        reuse: bool,
    ) -> Result<(), Halt> {
        if !(reuse && objects.reuse(scanned.header())) {
            match self.pack(scanned)? {
                Packed::Kept(object) => objects.insert(object),
                Packed::Excluded(object) => objects.remove(object.namespace(), object.name()),
            }
        }
        Ok(())
    }

    pub(super) fn pack(&mut self, scanned: &Scanned<'_>) -> Result<Packed, Halt> {
        self.packer.pack(scanned).map_err(|error| {
            if self.lister.falls_back_to_json(&error) { Halt::NeedsJson } else { error.into() }
        })
    }

    /// The server's current version. Selectors are left out, or it might scan everything to fill the page.
    pub(crate) async fn probe(&self) -> Result<String, Cause> {
        let Lister { collection, source, options, .. } = &self.lister;
        let url = RequestUrl::new(collection.resource(), self.namespace.as_deref())
            .fields(&collection.fields().names_only());
        let mut request = url.with("limit", 1).request(Verb::List, Encoding::Json, true);
        request.accept += ",application/json";
        let mut reply = Reply::open(&**source, request, options.stall_timeout).await?;
        let mut framer = ListFramer::new(reply.encoding);
        let mut version = String::new();
        while let Some(chunk) = reply.chunk().await? {
            framer.push(&chunk);
            while let Some(frame) = framer.next_frame()? {
                if let ListFrame::Metadata(metadata) = frame {
                    version = metadata.resource_version;
                }
            }
        }
        framer.finish()?;
        Ok(version)
    }
}

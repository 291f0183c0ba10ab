//! Paged and whole lists.

use kubecache_codec::{ListFrame, ListFramer, ListMetadata, Scanned, WireError};
use kubecache_diagnostics::{Cause, CauseKind, Encoding, Progress, Verb};
use kubecache_store::{Activity, Packed, Packer, Staged, StoreWriter};

use super::Lister;
use crate::{ListStrategy, reply::Reply, request::Target};

/// How many bytes are read between two reports of progress. Servers send chunks of a few kilobytes.
const STRIDE: usize = 128 << 10;

/// One partition's use of a lister.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) lister: Lister,
    pub(crate) namespace: Option<String>,
    pub(super) packer: Packer,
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
    pub(super) fn target(&self) -> Target {
        Target::of(&self.lister.collection, self.namespace.as_deref())
    }

    /// Lists without a `resourceVersion`, which gives the current state. `reuse` carries over stored objects
    /// by their version alone.
    pub(crate) async fn list(
        &mut self,
        strategy: ListStrategy,
        reuse: bool,
        store: &dyn StoreWriter,
    ) -> Result<Listed, ListFailure> {
        let lane = self.lister.lane.clone();
        let _turn = lane.enter().await;
        let mut limit = (strategy != ListStrategy::Whole).then_some(self.lister.options.page_size);
        let mut objects = store.stage();
        let (mut token, mut expected) = (None::<String>, None);
        loop {
            let target = self.target().with_any("limit", limit).with_any("continue", token.as_ref());
            let report = |objects: &Staged| {
                store.note(Activity::Progress(Progress::new(objects.len() as u64, expected)))
            };
            let page = match self.page(target, &mut objects, reuse, report).await {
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
                        *self.lister.learned.whole_pays.lock() = Some(false);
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
                _ if token.is_none() && limit.is_some() && self.lister.prefers_whole().await => {
                    (limit, objects) = (None, store.stage());
                }
                next => token = next,
            }
        }
    }

    async fn page(
        &mut self,
        target: Target,
        objects: &mut Staged,
        reuse: bool,
        report: impl Fn(&Staged),
    ) -> Result<ListMetadata, Halt> {
        let mut reply = self.lister.open(target, Verb::List, self.lister.encoding()).await?;
        let mut framer = ListFramer::new(reply.encoding);
        let (mut metadata, mut unreported) = (ListMetadata::default(), 0);
        while let Some(chunk) = reply.chunk().await? {
            framer.push(&chunk);
            while let Some(frame) = framer.next_frame()? {
                match frame {
                    ListFrame::Metadata(found) => metadata = found,
                    ListFrame::Item(raw) => self.stage(&raw.scan()?, objects, reuse)?,
                }
            }
            unreported += chunk.len();
            if unreported >= STRIDE {
                unreported = 0;
                report(objects);
                // A fast server always has the next chunk ready, and other kinds need this thread too.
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
        let target = Target::new(collection.resource(), self.namespace.as_deref())
            .fields(&collection.fields().names_only());
        let mut request = target.with("limit", 1).request(Verb::List, Encoding::Json, true);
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

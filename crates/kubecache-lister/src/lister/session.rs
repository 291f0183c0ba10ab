//! One partition's use of a lister.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kubecache_codec::{Scanned, WireError};
use kubecache_diagnostics::Cause;
use kubecache_store::{FieldSelector, Packed, Packer, Staged, internal::set_applied_by_server};

use super::Lister;
use crate::request::RequestUrl;

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) lister: Lister,
    pub(crate) namespace: Option<String>,
    pub(super) packer: Packer,
    /// The local fields that the last list asked the server for. Its watches must ask for the same.
    pub(super) sent_fields: FieldSelector,
    /// The store holds no more objects than this: those of the last list, and one for each add since.
    pub(crate) most_stored: usize,
    /// Whether a page that fails for a passing reason is asked for again, even if the server does not say to.
    pub(crate) is_persistent: bool,
    /// If set, no event before this version shows that the next watch is current.
    pub(crate) backlog_ends_at: Option<String>,
    pub(crate) signs: Arc<SignsOfLife>,
}

/// What the timers beside a request need to know of it while it runs.
#[derive(Debug, Default)]
pub(crate) struct SignsOfLife {
    /// Set for each object of a list, and cleared by the limiter.
    pub(crate) has_new_objects: AtomicBool,
    /// Set when a watch is accepted, and cleared by the reflector when that has ended.
    pub(crate) is_watching: AtomicBool,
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
    pub(super) fn new(lister: Lister, namespace: Option<&str>) -> Self {
        let mut session = Self {
            packer: Packer::new(lister.collection.clone(), lister.rules.clone()),
            lister,
            namespace: namespace.map(Into::into),
            sent_fields: FieldSelector::default(),
            most_stored: 0,
            is_persistent: false,
            backlog_ends_at: None,
            signs: Arc::default(),
        };
        session.offer_fields();
        session
    }

    /// Has the next requests ask for those local fields that the server has not refused so far.
    pub(super) fn offer_fields(&mut self) {
        self.sent_fields = self.lister.learned.offered_fields();
        set_applied_by_server(&mut self.packer, self.sent_fields.clone());
    }

    /// Whether the list that failed with `cause` is to be sent again, with the fields that are left.
    pub(super) fn offers_fewer_fields_after(&mut self, cause: &Cause) -> bool {
        let has_withdrawn = self.lister.learned.withdraw_fields(&self.sent_fields, cause);
        if has_withdrawn {
            self.offer_fields();
        }
        has_withdrawn
    }

    pub(super) fn url(&self) -> RequestUrl {
        RequestUrl::of(&self.lister.collection, self.namespace.as_deref(), self.sent_fields.clone())
    }

    pub(super) fn stage(
        &mut self,
        scanned: &Scanned<'_>,
        objects: &mut Staged,
        reuse: bool,
    ) -> Result<(), Halt> {
        self.signs.has_new_objects.store(true, Ordering::Relaxed);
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
}

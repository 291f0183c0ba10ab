//! The state that one partition keeps between its requests to a lister.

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
    /// The local field requirements that the last list sent to the server. The watches after it must send the
    /// same ones.
    pub(super) sent_fields: FieldSelector,
    /// An upper bound on the number of objects in the store: those of the last list, plus one for each add
    /// since.
    pub(crate) most_stored: usize,
    /// Whether to retry a page after a temporary failure even if the server did not ask for a retry.
    pub(crate) retries_pages: bool,
    /// If set, the next watch has a backlog up to this version, so earlier events do not show that it is
    /// current.
    pub(crate) backlog_ends_at: Option<String>,
    pub(crate) signs: Arc<SignsOfLife>,
}

/// Flags that a running request sets, for the timers that run concurrently with it.
#[derive(Debug, Default)]
pub(crate) struct SignsOfLife {
    /// Set for each object of a list, and cleared by the limiter.
    pub(crate) has_new_objects: AtomicBool,
    /// Set when a watch is accepted, and cleared by the reflector when the watch has ended.
    pub(crate) is_watching: AtomicBool,
}

/// Why a response was not read to its end.
pub(super) enum Halt {
    /// The request must be repeated as JSON.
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
            retries_pages: false,
            backlog_ends_at: None,
            signs: Arc::default(),
        };
        session.offer_fields();
        session
    }

    /// Makes the next requests send those local field requirements that the server has not refused so far.
    pub(super) fn offer_fields(&mut self) {
        self.sent_fields = self.lister.learned.offered_fields();
        set_applied_by_server(&mut self.packer, self.sent_fields.clone());
    }

    /// Returns whether a list that failed with `cause` should be repeated because the server may have
    /// rejected an offered field. If so, updates the fields to send.
    pub(super) fn should_retry_after(&mut self, cause: &Cause) -> bool {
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

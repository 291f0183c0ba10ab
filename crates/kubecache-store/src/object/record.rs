use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kubecache_codec::{Encoding, Header};

use super::{Body, SharedMeta};

/// Stands for an absent time, which saves the word that an `Option` would take.
const NO_TIME: i64 = i64::MIN;

/// What an [`Object`](super::Object) points to. There is one for each object, so every byte counts.
pub(crate) struct Record {
    pub(crate) shared: Arc<SharedMeta>,
    /// `None` if its transform failed.
    pub(crate) body: Option<Arc<Body>>,
    /// Namespace, name, uid and resourceVersion in one allocation, so that a lookup touches no other.
    identity: Box<str>,
    namespace_end: u32,
    name_end: u32,
    uid_end: u32,
    pub(super) generation: i64,
    created: i64,
    deleted: i64,
    pub(super) encoding: Encoding,
    /// Whether the decode memory may hold something for this record.
    pub(super) remembered: AtomicBool,
}

impl Record {
    pub(crate) fn new(
        header: &Header<'_>,
        shared: Arc<SharedMeta>,
        encoding: Encoding,
        body: Option<Arc<Body>>,
    ) -> Self {
        let name_end = header.namespace.len() + header.name.len();
        Self {
            shared,
            body,
            identity: [&*header.namespace, &header.name, &header.uid, &header.resource_version]
                .concat()
                .into(),
            namespace_end: header.namespace.len() as u32,
            name_end: name_end as u32,
            uid_end: (name_end + header.uid.len()) as u32,
            generation: header.generation,
            created: header.created.unwrap_or(NO_TIME),
            deleted: header.deleted.unwrap_or(NO_TIME),
            encoding,
            remembered: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn namespace(&self) -> &str {
        &self.identity[..self.namespace_end as usize]
    }

    #[inline]
    pub(super) fn name(&self) -> &str {
        &self.identity[self.namespace_end as usize..self.name_end as usize]
    }

    pub(super) fn uid(&self) -> &str {
        &self.identity[self.name_end as usize..self.uid_end as usize]
    }

    pub(super) fn resource_version(&self) -> &str {
        &self.identity[self.uid_end as usize..]
    }

    pub(super) fn created(&self) -> Option<i64> {
        (self.created != NO_TIME).then_some(self.created)
    }

    pub(super) fn deleted(&self) -> Option<i64> {
        (self.deleted != NO_TIME).then_some(self.deleted)
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.identity.len() + self.body.as_deref().map_or(0, Body::size)
    }

    /// Its key in the decode memory. No other record can have it before `drop` has cleared it there.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(memory) =
            self.shared.collection.memory().filter(|_| self.remembered.load(Ordering::Relaxed))
        {
            memory.forget(self.address());
        }
        crate::reclaim::free_and_tidy_now_and_then(
            std::mem::take(&mut self.identity).into_string().into_bytes(),
        );
    }
}

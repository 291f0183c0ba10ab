use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kubecache_codec::{Encoding, Header};
use triomphe::HeaderSlice;

use super::{Body, SharedMeta};

/// Stands for an absent time. An `Option` would take 8 more bytes.
const NO_TIME: i64 = i64::MIN;

/// What an [`Object`](super::Object) points to: fixed-size fields, followed by the text of its namespace,
/// name, uid and resourceVersion.
///
/// They share one allocation, so that comparing a name costs one CPU cache miss instead of two.
#[derive(Clone)]
pub(crate) struct Record(triomphe::Arc<HeaderSlice<Fields, str>>);

/// The fixed-size part of a record. There is one for each object, so every byte counts.
pub(crate) struct Fields {
    pub(crate) shared: Arc<SharedMeta>,
    /// `None` if its transform failed.
    pub(crate) body: Option<Arc<Body>>,
    namespace_end: u32,
    name_end: u32,
    uid_end: u32,
    pub(super) generation: i64,
    created: i64,
    deleted: i64,
    pub(super) encoding: Encoding,
    /// Whether the `DecodeMemory` may hold a decoded copy of this object.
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
        let fields = Fields {
            shared,
            body,
            namespace_end: header.namespace.len() as u32,
            name_end: name_end as u32,
            uid_end: (name_end + header.uid.len()) as u32,
            generation: header.generation,
            created: header.created.unwrap_or(NO_TIME),
            deleted: header.deleted.unwrap_or(NO_TIME),
            encoding,
            remembered: AtomicBool::new(false),
        };
        let identity = [&*header.namespace, &header.name, &header.uid, &header.resource_version].concat();
        Self(triomphe::Arc::from_header_and_str(fields, &identity))
    }

    #[inline]
    pub(super) fn namespace(&self) -> &str {
        &self.0.slice[..self.namespace_end as usize]
    }

    #[inline]
    pub(super) fn name(&self) -> &str {
        &self.0.slice[self.namespace_end as usize..self.name_end as usize]
    }

    pub(super) fn uid(&self) -> &str {
        &self.0.slice[self.name_end as usize..self.uid_end as usize]
    }

    pub(super) fn resource_version(&self) -> &str {
        &self.0.slice[self.uid_end as usize..]
    }

    pub(super) fn created(&self) -> Option<i64> {
        (self.created != NO_TIME).then_some(self.created)
    }

    pub(super) fn deleted(&self) -> Option<i64> {
        (self.deleted != NO_TIME).then_some(self.deleted)
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Fields>() + self.0.slice.len() + self.body.as_deref().map_or(0, Body::size)
    }

    pub(crate) fn retained_size(&self) -> usize {
        self.size() + self.shared.size() + self.body.as_deref().map_or(0, Body::size_of_siblings_base)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        triomphe::Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for Record {
    type Target = Fields;

    #[inline]
    fn deref(&self) -> &Fields {
        &self.0.header
    }
}

impl Fields {
    /// The key of this record in the `DecodeMemory`. `drop` removes it there before another record can reuse
    /// the address.
    #[inline]
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Fields {
    fn drop(&mut self) {
        if let Some(memory) =
            self.shared.collection.memory().filter(|_| self.remembered.load(Ordering::Relaxed))
        {
            memory.forget(self.address());
        }
    }
}

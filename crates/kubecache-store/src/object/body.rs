use std::{
    borrow::Cow,
    cell::Cell,
    sync::{Arc, Weak},
};

use lz4_flex::block;

use crate::{packer::Listed, reclaim::free_and_tidy_now_and_then};

/// A dictionary that is larger than this is not kept in `LAST_DICTIONARY`.
const LARGEST_KEPT_DICTIONARY: usize = 32 << 10;

thread_local! {
    /// The base that this thread used last, and its unpacked dictionary. It is worth keeping because a scan
    /// reads siblings one after another, and unpacking their base costs more than unpacking one of them. No
    /// Secret lingers here, because sensitive objects are never used as a base.
    static LAST_DICTIONARY: Cell<Option<(Weak<Body>, Vec<u8>)>> = const { Cell::new(None) };
}

/// An object's bytes, compressed with a similar object as the lz4 dictionary. That object is its *base*.
///
/// Bases form a chain of at most two. An object's base is a *sibling*, which is an object with the same
/// controller, and the sibling's base is the kind's first object. The dictionary is the contents of the whole
/// chain, concatenated. A base stays in memory for as long as any body uses it.
pub(crate) struct Body {
    bytes: Box<[u8]>,
    /// The length after unpacking. It equals the length of `bytes` if they are not compressed.
    length: u32,
    base: Option<Arc<Body>>,
    /// Set if this body is registered as the base for its siblings. Boxed, because few bodies are.
    _listed: Option<Box<Listed<Self>>>,
}

impl Body {
    /// Stores the bytes uncompressed. This suits the bottom of a chain, which is read whenever any object
    /// above it is.
    pub(crate) fn plain(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), length: bytes.len() as u32, base: None, _listed: None }
    }

    pub(crate) fn compressed(bytes: &[u8], base: Option<Arc<Body>>) -> Self {
        let mut room = vec![0; block::get_maximum_output_size(bytes.len())];
        let size = match &base {
            Some(base) => base.with_dictionary(|chain| {
                // lz4 hashes the whole dictionary for each object, so a shorter one is faster. If the sibling
                // is nearly as long as this object, the kind's first object adds nothing and is left out.
                let is_base_enough = base.length() >= bytes.len() - bytes.len() / 8;
                let unused = if is_base_enough { chain.len() - base.length() } else { 0 };
                block::compress_into_with_dict(bytes, &mut room, &chain[unused..])
            }),
            None => block::compress_into(bytes, &mut room),
        };
        match size {
            Ok(size) if size < bytes.len() => {
                Self { bytes: room[..size].into(), length: bytes.len() as u32, base, _listed: None }
            }
            _ => Self::plain(bytes),
        }
    }

    /// Accepts bytes that were compressed elsewhere, if they unpack to exactly the length of `unpacked`.
    /// Leaves the unpacked bytes there.
    pub(crate) fn checked(bytes: &[u8], base: Option<Arc<Body>>, unpacked: &mut [u8]) -> Option<Self> {
        let mut unpack =
            |dictionary: &[u8]| block::decompress_into_with_dict(bytes, unpacked, dictionary).ok();
        let length = match &base {
            Some(base) => base.with_dictionary(unpack),
            None => unpack(&[]),
        };
        let length = length.filter(|&length| length == unpacked.len() && length > bytes.len())?;
        Some(Self { bytes: bytes.into(), length: length.try_into().ok()?, base, _listed: None })
    }

    pub(crate) fn packed(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn base(&self) -> Option<&Arc<Body>> {
        self.base.as_ref()
    }

    pub(crate) fn listed_as_base(mut self, listed: Listed<Self>) -> Self {
        self._listed = Some(Box::new(listed));
        self
    }

    pub(crate) fn unpack(&self) -> Cow<'_, [u8]> {
        if self.bytes.len() == self.length() {
            return Cow::Borrowed(&self.bytes);
        }
        let mut bytes = vec![0; self.length()];
        match &self.base {
            Some(base) => base.with_dictionary(|dictionary| self.unpack_into(&mut bytes, dictionary)),
            None => self.unpack_into(&mut bytes, &[]),
        }
        Cow::Owned(bytes)
    }

    fn with_dictionary<T>(self: &Arc<Self>, read: impl FnOnce(&[u8]) -> T) -> T {
        // `try_with`, because the thread-local is already destroyed if this thread is exiting.
        let last = LAST_DICTIONARY.try_with(Cell::take).ok().flatten();
        let (base, dictionary) = match last.filter(|(base, _)| base.as_ptr() == Arc::as_ptr(self)) {
            Some(kept) => kept,
            None => match self.dictionary() {
                Cow::Borrowed(at_hand) => return read(at_hand),
                Cow::Owned(unpacked) => (Arc::downgrade(self), unpacked),
            },
        };
        let result = read(&dictionary);
        if dictionary.len() <= LARGEST_KEPT_DICTIONARY {
            let _ = LAST_DICTIONARY.try_with(|last| last.set(Some((base, dictionary))));
        }
        result
    }

    /// Returns the dictionary for objects that have this body as their base.
    fn dictionary(&self) -> Cow<'_, [u8]> {
        let Some(base) = &self.base else { return self.unpack() };
        let below = base.dictionary();
        let mut chain = Vec::with_capacity(below.len() + self.length());
        chain.extend_from_slice(&below);
        chain.resize(below.len() + self.length(), 0);
        self.unpack_into(&mut chain[below.len()..], &below);
        Cow::Owned(chain)
    }

    fn unpack_into(&self, room: &mut [u8], dictionary: &[u8]) {
        block::decompress_into_with_dict(&self.bytes, room, dictionary)
            .expect("we compressed these bytes against this dictionary");
    }

    pub(crate) fn length(&self) -> usize {
        self.length as usize
    }

    /// The size of this body's base, if that is a sibling. The kind's first object is not counted, because
    /// all other objects keep it alive anyway.
    pub(super) fn size_of_siblings_base(&self) -> usize {
        self.base.as_deref().filter(|base| base.base.is_some()).map_or(0, Self::size)
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        free_and_tidy_now_and_then(std::mem::take(&mut self.bytes).into_vec());
    }
}

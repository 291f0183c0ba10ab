use std::{
    borrow::Cow,
    cell::Cell,
    sync::{Arc, Weak},
};

use lz4_flex::block;

use crate::{packer::Listed, reclaim::free_and_tidy_now_and_then};

/// A larger dictionary is not kept after it has been used.
const LARGEST_KEPT_DICTIONARY: usize = 32 << 10;

thread_local! {
    /// The base that this thread has used last, and its dictionary. A scan meets siblings one after another, and
    /// unpacking their base costs more than unpacking one of them. Sensitive objects are never a base.
    static LAST_DICTIONARY: Cell<Option<(Weak<Body>, Vec<u8>)>> = const { Cell::new(None) };
}

/// An object's bytes, compressed against those of a similar object.
///
/// Bases form a chain of at most two: a sibling with the same controller, and under it the kind's first
/// object. The dictionary is the whole chain laid end to end. A base lives as long as its last user.
pub(crate) struct Body {
    bytes: Box<[u8]>,
    /// Unpacked. Equal to the length of `bytes` if they are not compressed.
    length: u32,
    base: Option<Arc<Body>>,
    /// Set if its siblings use it as their base. Boxed, because few bodies are.
    _listed: Option<Box<Listed<Self>>>,
}

impl Body {
    /// Not compressed, for the bottom of a chain, which is read with every object above it.
    pub(crate) fn plain(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), length: bytes.len() as u32, base: None, _listed: None }
    }

    pub(crate) fn compressed(bytes: &[u8], base: Option<Arc<Body>>) -> Self {
        let mut room = vec![0; block::get_maximum_output_size(bytes.len())];
        let size = match &base {
            Some(base) => base.with_dictionary(|chain| {
                // lz4 hashes its whole dictionary for each object. Beside a sibling that is about as complete as this
                // object, the kind's first object has nothing to add.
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

    /// A body that was packed elsewhere, if it does unpack into exactly the room that `unpacked` has.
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
        // A thread that is ending has no room for it any more.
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

    /// What objects with this base are compressed against.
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

    /// The kind's first object is left out, since all others need it too.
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

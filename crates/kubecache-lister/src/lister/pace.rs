//! Decides when to yield to other tasks. With a fast server the next chunk is always ready, so awaiting it
//! would never yield.

/// Either amount takes about a millisecond to pack and index.
const BYTES_PER_TURN: usize = 128 << 10;
const OBJECTS_PER_TURN: usize = 64;

/// The work since the last yield.
#[derive(Default)]
pub(super) struct Pace {
    bytes: usize,
    objects: usize,
}

impl Pace {
    pub(super) fn count_object(&mut self) {
        self.objects += 1;
    }

    pub(super) fn should_yield_after(&mut self, chunk: &[u8]) -> bool {
        // Empty chunks count too, or a source that sends nothing else would never yield.
        self.bytes += chunk.len().max(64);
        let is_due = self.bytes >= BYTES_PER_TURN || self.objects >= OBJECTS_PER_TURN;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

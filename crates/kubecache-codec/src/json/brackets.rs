//! Finds the bracket that closes a JSON object or array, 64 bytes at a time.
//!
//! Most bytes of a list are read only to find the end of an object, or of its managedFields. Looking at them
//! one by one would take most of the time of a sync in JSON. So each block of 64 bytes is turned into a few
//! bit masks, with one bit per byte:
//!
//! ```text
//!   bytes       {"a\"}":[1]}
//!   quotes      .1....1.....      without the escaped one
//!   in strings  .11111......
//!   opening     1.......1...
//!   closing     ..........11      without the one in a string
//! ```

const BLOCK: usize = 64;

/// The state of a search for the closing bracket. The search counts depth instead of recursing, so deep
/// nesting cannot overflow the stack.
#[derive(Default)]
pub(super) struct Brackets {
    /// Where the search resumes. If the input ends with a backslash, this is one past its end, so that the
    /// escaped byte is skipped when it arrives.
    offset: usize,
    depth: usize,
    in_string: bool,
}

impl Brackets {
    /// Returns the length of the object or array that `bytes` starts with, or `None` if it is incomplete. In
    /// that case, call again with the same bytes plus those that have arrived since.
    pub(super) fn length(&mut self, bytes: &[u8]) -> Option<usize> {
        loop {
            let (start, rest) = (self.offset, bytes.get(self.offset..).filter(|rest| !rest.is_empty())?);
            let end = match rest.first_chunk() {
                Some(block) => self.pass(block, BLOCK),
                None => {
                    let mut padded = [b' '; BLOCK];
                    padded[..rest.len()].copy_from_slice(rest);
                    self.pass(&padded, rest.len())
                }
            };
            if let Some(end) = end {
                return Some(start + end);
            }
        }
    }

    /// Scans the first `length` bytes of a block. If the final closing bracket is among them, returns the
    /// position after it.
    #[inline(always)]
    fn pass(&mut self, block: &[u8; BLOCK], length: usize) -> Option<usize> {
        self.offset += length;
        let (mut backslashes, mut escaped) = (mask(block, b'\\'), 0);
        while backslashes != 0 {
            let position = backslashes.trailing_zeros();
            self.offset += usize::from(position as usize == length - 1);
            escaped |= 2 << position;
            backslashes &= !(3 << position);
        }
        let quotes = mask(block, b'"') & !escaped;
        // A running XOR: each bit ends up set if the number of quotes up to and including its byte is odd.
        let mut in_strings = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |odd, shift| odd ^ odd << shift);
        in_strings ^= if self.in_string { u64::MAX } else { 0 };
        self.in_string = in_strings >> 63 == 1;
        // `[` and `]` differ from `{` and `}` only in bit 0x20, so setting it lets one comparison find both.
        let all_curly = &std::array::from_fn(|at| block[at] | 0x20);
        let opening = mask(all_curly, b'{') & !(in_strings | escaped);
        let closing = mask(all_curly, b'}') & !(in_strings | escaped);
        let closed = closing.count_ones() as usize;
        if self.depth > closed {
            self.depth = self.depth - closed + opening.count_ones() as usize;
            return None;
        }
        let mut brackets = opening | closing;
        while brackets != 0 {
            let position = brackets.trailing_zeros();
            self.depth = self.depth + 2 * (opening >> position & 1) as usize - 1;
            if self.depth == 0 {
                return Some(position as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }
}

/// Returns a mask with a bit set for each byte of the block that equals `wanted`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn mask(block: &[u8; BLOCK], wanted: u8) -> u64 {
    use safe_arch::{cmp_eq_mask_i8_m128i, m128i, move_mask_i8_m128i, set_splat_i8_m128i};
    let wanted = set_splat_i8_m128i(wanted.cast_signed());
    let bits_of =
        |part: &[u8; 16]| move_mask_i8_m128i(cmp_eq_mask_i8_m128i(m128i::from(*part), wanted)) as u64;
    block.as_chunks().0.iter().rev().fold(0, |mask, part| mask << 16 | bits_of(part))
}

#[cfg(not(target_arch = "x86_64"))]
use portable_mask as mask;

/// `mask` for processors that have no instruction to collect one bit from each byte.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_mask(block: &[u8; BLOCK], wanted: u8) -> u64 {
    // Multiplying by this moves the top bit of each of a word's bytes into its top byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    // The compiler turns this comparison into SIMD instructions.
    let flags: [u8; BLOCK] = std::array::from_fn(|at| if block[at] == wanted { 0x80 } else { 0 });
    let bits_of = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |mask, word| mask << 8 | bits_of(word))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: usize) -> Value {
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..40)).filter_map(|_| random.choice(*b"\\\\\"{}[]a\n")).map(char::from).collect()
        };
        let members = 0..random.usize(..5);
        match random.usize(..2) {
            _ if depth == 0 => json!(text(random)),
            0 => members.map(|_| any_value(random, depth - 1)).collect(),
            _ => members.map(|_| (text(random), any_value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn both_masks_have_a_bit_for_each_wanted_byte() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let block = std::array::from_fn(|_| [b'"', b'a', 0xa2, 0xff][random.usize(..4)]);
            let expected: u64 = (0..BLOCK).map(|at| u64::from(block[at] == b'"') << at).sum();
            assert_eq!([mask(&block, b'"'), portable_mask(&block, b'"')], [expected; 2]);
        }
    }

    #[test]
    fn the_end_is_found_wherever_escapes_fall_and_chunks_end() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..500 {
            let value = any_value(&mut random, 1 + round % 4).to_string();
            let input = format!(r#"{value},{{"next":"]"}}]}}"#);
            let (mut brackets, mut arrived) = (Brackets::default(), 0);
            while arrived < value.len() {
                assert_eq!(brackets.length(&input.as_bytes()[..arrived]), None, "{value}");
                arrived = input.len().min(arrived + random.usize(1..[3, 200][round % 2]));
            }
            assert_eq!(brackets.length(&input.as_bytes()[..arrived]), Some(value.len()), "{value}");
        }
    }
}

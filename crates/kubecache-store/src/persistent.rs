//! Collections that are cloned by copying a pointer.
//!
//! Each is a tree of nodes behind `Arc`s. A write changes a node in place if nobody else holds it, and
//! otherwise copies it first. So a write beside a clone copies one path, and both share the rest:
//!
//! ```text
//!   clone ──▶ root        root' ◀── the original, after a write to b
//!             │   ╲      ╱   │
//!             b    a, c      b'
//! ```
//!
//! They are our own because the tables need what the persistent maps on crates.io lack: an order that is
//! given by the caller (4-byte slots are sorted by the names of the objects in them), positions (so that a
//! range is counted without being walked), and telling which nodes two versions share.

mod hash_index;
mod slot_map;
mod sorted_list;

pub(crate) use hash_index::HashIndex;
pub(crate) use slot_map::{Slot, SlotMap};
pub use sorted_list::{Iter, SortedList};

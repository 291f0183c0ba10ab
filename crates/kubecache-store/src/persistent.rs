//! Persistent collections: cloning one copies only a pointer, and later writes do not affect the clone.
//!
//! Each is a tree of nodes behind `Arc`s. A write changes a node in place if nobody else holds it, and
//! otherwise copies it first. So while a clone exists, a write copies only the path from the root to the
//! changed node, and the two versions share the rest:
//!
//! ```text
//!   clone ──▶ root        root' ◀── the original, after a write to b
//!             │   ╲      ╱   │
//!             b    a, c      b'
//! ```
//!
//! They are implemented here because the tables need three things that the persistent maps on crates.io lack:
//!
//! - an order that the caller supplies, so that 4-byte slots can be sorted by the names of their objects;
//! - access by position, so that a range can be counted without walking it;
//! - a way to tell which nodes two versions share.

mod hash_index;
mod slot_map;
mod sorted_list;

pub(crate) use hash_index::HashIndex;
pub(crate) use slot_map::{Slot, SlotMap};
pub use sorted_list::{Iter, SortedList};

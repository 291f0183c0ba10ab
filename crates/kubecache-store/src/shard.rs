//! Sharding: dividing the objects of a kind among several readers.

use std::{fmt, hash::Hasher, ops::Range};

/// A fixed share of the objects: number `index` of `count`, counting from 0. Every object belongs to exactly
/// one shard, except that when sharding by namespace, cluster-scoped objects belong to all of them.
///
/// All readers must use the same `count` and [`ShardBy`], or some objects will be held twice and others not
/// at all. The hashes are part of the compatibility promise, so readers of different releases agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    index: u32,
    count: u32,
    by: ShardBy,
}

/// What decides an object's [`Shard`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShardBy {
    /// Its uid. The shares are even, and a server with sharded lists and watches sends only the shard's
    /// objects.
    #[default]
    Uid,
    /// Its namespace, so that owners and their children stay together. The server sends every object.
    Namespace,
}

/// The error for a shard whose index is not less than the count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardError {
    index: u32,
    count: u32,
}

impl Shard {
    /// The shard that holds all objects. Use it for an entry that should not be sharded in a sharded cache.
    pub const WHOLE: Self = Self { index: 0, count: 1, by: ShardBy::Uid };

    /// Shard `index` of `count`.
    ///
    /// # Errors
    /// Unless `index` is less than `count`.
    pub fn new(index: u32, count: u32, by: ShardBy) -> Result<Self, ShardError> {
        if index < count { Ok(Self { index, count, by }) } else { Err(ShardError { index, count }) }
    }

    /// The number of this shard, counting from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// The total number of shards.
    pub fn count(self) -> u32 {
        self.count
    }

    /// What decides an object's shard.
    pub fn by(self) -> ShardBy {
        self.by
    }

    /// Whether an object belongs to it. The namespace of a cluster-scoped one is empty.
    pub fn holds(self, namespace: &str, uid: &str) -> bool {
        match self.by {
            ShardBy::Uid => self.range().contains(&fnv1a(uid).into()),
            ShardBy::Namespace => self.may_hold_in(namespace),
        }
    }

    /// Whether any object of this namespace can belong to it.
    pub fn may_hold_in(self, namespace: &str) -> bool {
        self.by == ShardBy::Uid
            || namespace.is_empty()
            || self.range().contains(&mix(fnv1a(namespace)).into())
    }

    /// Returns the `shardSelector` of KEP-5866, with which the server sends only this shard's objects. There
    /// is none for sharding by namespace, because the server hashes namespaces differently.
    pub(crate) fn selector(self) -> Option<String> {
        let Range { start, end } = self.range();
        (self.by == ShardBy::Uid)
            .then(|| format!("shardRange(object.metadata.uid,'{start:#018x}','{end:#018x}')"))
    }

    /// This shard's range of the 64-bit hashes. It uses `u128` because the last range ends at 2^64.
    fn range(self) -> Range<u128> {
        let start = |index: u32| (u128::from(index) << 64) / u128::from(self.count);
        start(self.index)..start(self.index + 1)
    }
}

fn fnv1a(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// The final mixing step of SplitMix64. In FNV, the last bytes of a text barely affect the high bits, so
/// without this `ns-000` to `ns-299` would all fall into one shard.
fn mix(hash: u64) -> u64 {
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

/// `1/4 by uid`
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} by {}", self.index, self.count, self.by)
    }
}

impl fmt::Display for ShardBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uid => "uid",
            Self::Namespace => "namespace",
        })
    }
}

impl fmt::Display for ShardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, count } = self;
        write!(
            f,
            "there is no shard {index}/{count}; shards count from 0, so the index must be less than the count"
        )
    }
}

impl std::error::Error for ShardError {}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(count: u32, by: ShardBy) -> impl Iterator<Item = Shard> {
        (0..count).map(move |index| Shard::new(index, count, by).unwrap())
    }

    #[test]
    fn ranges_are_written_as_the_server_reads_them() {
        assert_eq!(fnv1a("default"), 0xebad_a516_8620_c5fe);
        assert_eq!(
            Vec::from_iter(shards(2, ShardBy::Uid).filter_map(Shard::selector)),
            [
                "shardRange(object.metadata.uid,'0x0000000000000000','0x8000000000000000')",
                "shardRange(object.metadata.uid,'0x8000000000000000','0x10000000000000000')"
            ]
        );
        assert_eq!(Shard::new(u32::MAX - 1, u32::MAX, ShardBy::Uid).unwrap().range().end, 1 << 64);
        assert!(Shard::new(0, 0, ShardBy::Uid).is_err() && Shard::new(4, 4, ShardBy::Uid).is_err());
    }

    #[test]
    fn namespaces_with_similar_names_spread_evenly_and_never_move() {
        let held = |shard: Shard| (0..300).filter(|n| shard.may_hold_in(&format!("ns-{n:03}"))).count();
        assert_eq!(Vec::from_iter(shards(4, ShardBy::Namespace).map(held)), [71, 77, 73, 79]);
    }
}

use std::{any::Any, fmt, sync::Arc};

use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

/// A cache of decoded objects, with a budget in bytes. When it is full, it evicts those that are least likely
/// to be read again. A decoded object is also removed when the stored object is freed. Clones share the same
/// cache and budget.
#[derive(Clone)]
pub struct DecodeMemory(Arc<Cache<usize, Decoded, ByWeight>>);

#[derive(Clone)]
struct Decoded {
    object: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<usize, Decoded> for ByWeight {
    fn weight(&self, _: &usize, decoded: &Decoded) -> u64 {
        decoded.bytes
    }
}

impl DecodeMemory {
    /// The budget of a cache that sets none: 64 MiB.
    pub const DEFAULT_BYTES: usize = 64 << 20;

    /// Creates a cache with a budget of about `bytes`. Sizes are estimated from the encoded objects.
    /// `usize::MAX` keeps everything, and 0 keeps nothing.
    pub fn new(bytes: usize) -> Self {
        const TYPICAL_OBJECT: u64 = 16 << 10;
        const BYTES_PER_SHARD: u64 = 16 << 20;
        let bytes = (bytes as u64).min(1 << 60);
        let options = OptionsBuilder::new()
            .weight_capacity(bytes)
            .estimated_items_capacity((bytes / TYPICAL_OBJECT).clamp(64, 1 << 20) as usize)
            // Use few shards, because an object is cached only if it fits in one shard's share of the budget.
            .shards((bytes / BYTES_PER_SHARD).clamp(1, 16) as usize)
            .build()
            .expect("both capacities are set");
        Self(Arc::new(Cache::with_options(options, ByWeight, Default::default(), Default::default())))
    }

    /// The estimated size of what it holds.
    pub fn bytes(&self) -> usize {
        self.0.weight().try_into().unwrap_or(usize::MAX)
    }

    pub(super) fn recall<K: Send + Sync + 'static>(&self, address: usize) -> Option<Arc<K>> {
        self.0.get(&address)?.object.downcast().ok()
    }

    pub(super) fn remember(&self, address: usize, object: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.0.insert(address, Decoded { object, bytes: bytes as u64 });
    }

    pub(super) fn forget(&self, address: usize) {
        self.0.remove(&address);
    }
}

impl fmt::Debug for DecodeMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecodeMemory")
            .field("bytes", &self.bytes())
            .field("budget", &self.0.capacity())
            .finish()
    }
}

//! A state file that has been read.

use std::{collections::HashSet, fmt, io::Read, path::Path, sync::Arc, time::SystemTime};

use kubecache_diagnostics::Identity;
use kubecache_store::{Collection, Object, Partition, StoreReader, StoreWriter, internal::restore};
use serde::de::DeserializeOwned;

use crate::{
    StateFileError, StateFileErrorKind,
    error::{Problem, unusable_entry},
    frames::{FrameReader, FrameType},
    objects,
    records::{EntryRecord, HeaderRecord, OWN_PROTOBUF_TABLE, PartitionRecord, PartitionState},
};

/// A state file that has been read into memory, and whose checksums have been verified. Pass it to
/// `Cache::offline` to query it like a cache, or take its [`objects`](Self::objects) directly.
#[derive(Debug)]
pub struct SavedState {
    header: HeaderRecord,
    entries: Vec<SavedEntry>,
}

/// One entry of a state file, whose objects have not been unpacked yet.
#[derive(Debug)]
pub struct SavedEntry {
    /// The entry's key, resource and settings.
    pub record: EntryRecord,
    /// Either one cluster-wide partition, or one partition for each namespace.
    pub partitions: Vec<SavedPartition>,
}

/// One partition of a [`SavedEntry`].
pub struct SavedPartition {
    pub(crate) record: PartitionRecord,
    pub(crate) frames: Vec<Vec<u8>>,
}

impl SavedState {
    /// Reads the whole file. This blocks.
    ///
    /// # Errors
    /// If the file is missing, damaged, written by a later release, or not a state file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, StateFileError> {
        crate::replace::open(path.as_ref())
            .and_then(Self::of_frames)
            .map_err(|problem| problem.at(path.as_ref()))
    }

    fn of_frames(mut frames: FrameReader<impl Read>) -> Result<Self, Problem> {
        const OUT_OF_PLACE: Problem = Problem::Damaged("a frame is out of place");
        let Some((FrameType::Header, header)) = frames.next()? else { return Err(OUT_OF_PLACE) };
        let mut state = Self { header: parse(&header)?, entries: Vec::new() };
        while let Some((frame_type, content)) = frames.next()? {
            match (frame_type, state.entries.last_mut()) {
                (FrameType::Entry, _) => {
                    state.entries.push(SavedEntry { record: parse(&content)?, partitions: Vec::new() })
                }
                (FrameType::Partition, Some(entry)) => {
                    entry.partitions.push(SavedPartition { record: parse(&content)?, frames: Vec::new() });
                }
                (FrameType::Objects, Some(entry)) => {
                    entry.partitions.last_mut().ok_or(OUT_OF_PLACE)?.frames.push(content)
                }
                _ => return Err(OUT_OF_PLACE),
            }
        }
        let is_sound =
            are_distinct(state.keys()) && state.entries.iter().all(SavedEntry::has_disjoint_partitions);
        if is_sound { Ok(state) } else { Err(Problem::Damaged("it has an entry or a namespace twice")) }
    }

    /// Returns when the file was written. The objects of an entry that was stale at that time are older.
    pub fn saved_at(&self) -> SystemTime {
        self.header.saved_at.into()
    }

    /// Returns the cluster and the user that the file was saved for.
    pub fn identity(&self) -> Identity {
        self.header.identity.clone().into_identity()
    }

    /// Returns the default namespace of the client that saved the file.
    pub fn default_namespace(&self) -> &str {
        &self.header.namespace
    }

    /// Iterates over the keys of the saved entries, such as `pods`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.record.key.as_str())
    }

    /// Returns the saved objects of one entry. They may cover only some namespaces or labels. To find out
    /// which, load the file as an offline cache.
    ///
    /// # Errors
    /// If the file has no such entry, or the entry is damaged.
    pub fn objects(&self, key: &str) -> Result<Vec<Object>, StateFileError> {
        let entry = self.entries.iter().find(|entry| entry.record.key == key).ok_or_else(|| {
            let problem = format_args!("the state file has no entry `{key}`; use one of its keys");
            StateFileError::new(StateFileErrorKind::NoSuchEntry, problem)
        })?;
        let collection = Arc::new(entry.record.collection().map_err(|error| unusable_entry(key, error))?);
        let mut objects = Vec::new();
        for partition in &entry.partitions {
            entry.read(partition, collection.clone(), |object| objects.push(object))?;
        }
        Ok(objects)
    }
}

impl SavedEntry {
    /// Fills `partition` from the saved partition for the same namespace. Returns false if there is none, or
    /// it was not synced. This blocks.
    ///
    /// # Errors
    /// If the saved objects are damaged. The partition is then unchanged.
    pub fn restore_into(&self, partition: &Partition) -> Result<bool, StateFileError> {
        let fits = |saved: &&SavedPartition| {
            saved.namespace() == partition.namespace() && saved.state() == PartitionState::Synced
        };
        let Some(saved) = self.partitions.iter().find(fits) else { return Ok(false) };
        let mut list = partition.stage();
        self.read(saved, partition.collection(), |object| list.insert(object))?;
        restore(partition, list, &saved.record.resource_version, saved.record.as_of.into());
        Ok(true)
    }

    fn read(
        &self,
        saved: &SavedPartition,
        collection: Arc<Collection>,
        mut take: impl FnMut(Object),
    ) -> Result<(), StateFileError> {
        let (is_namespaced, mut last, mut count) = (collection.resource().is_namespaced(), None::<Object>, 0);
        let checks_fields = self.record.protobuf_table != *OWN_PROTOBUF_TABLE;
        let read = objects::read(&saved.frames, collection, checks_fields, |object| {
            let (namespace, name) = (object.namespace(), object.name());
            let is_inside = saved.namespace().is_none_or(|own| own == namespace)
                && (is_namespaced || namespace.is_empty());
            if !is_inside
                || last.as_ref().is_some_and(|last| (last.namespace(), last.name()) >= (namespace, name))
            {
                return Err("an object is out of place");
            }
            count += 1;
            take(last.insert(object).clone());
            Ok(())
        });
        let counted =
            read.and(if count == saved.record.objects { Ok(()) } else { Err("objects are missing") });
        counted.map_err(|problem| unusable_entry(&self.record.key, problem))
    }

    fn has_disjoint_partitions(&self) -> bool {
        let namespaces = || self.partitions.iter().map(SavedPartition::namespace);
        self.partitions.len() == 1 || (are_distinct(namespaces()) && namespaces().all(|name| name.is_some()))
    }
}

impl SavedPartition {
    /// Returns the partition's namespace, or `None` if it is cluster-wide.
    pub fn namespace(&self) -> Option<&str> {
        self.record.namespace.as_deref()
    }

    /// Returns the state that the partition had when it was saved.
    pub fn state(&self) -> PartitionState {
        self.record.state
    }
}

/// Omits the objects, because they may be Secrets.
impl fmt::Debug for SavedPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}

/// Splits a saved state into its header and its entries.
pub fn parts_of(state: SavedState) -> (HeaderRecord, Vec<SavedEntry>) {
    (state.header, state.entries)
}

/// Like [`SavedState::read`], for a file that is already in memory.
///
/// # Errors
/// As [`SavedState::read`].
pub fn read_bytes(file: &[u8]) -> Result<SavedState, StateFileError> {
    FrameReader::begin(file, file.len() as u64)
        .and_then(SavedState::of_frames)
        .map_err(|problem| problem.at("in memory".as_ref()))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(json).map_err(|_| Problem::Damaged("a record is not what it should be"))
}

fn are_distinct<T: Eq + std::hash::Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.all(|item| seen.insert(item))
}

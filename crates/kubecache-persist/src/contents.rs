//! The contents of a file that is about to be written: snapshots of stores, and entries of the previous file
//! that have not been loaded yet.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use kubecache_diagnostics::CauseKind;
use kubecache_store::{Filter, PartitionStatus, State, StoreReader, internal::NO_NAMESPACE};

use crate::{
    StateFileError,
    frames::{FrameType, FrameWriter},
    objects,
    records::{
        EntryRecord, HeaderRecord, OWN_PROTOBUF_TABLE, PartitionRecord, PartitionState, SelectionRecord,
    },
    replace::replace,
    saved::SavedEntry,
};

/// Everything that goes into one file.
#[derive(Debug)]
pub struct Contents {
    /// The information that applies to the whole file.
    pub header: HeaderRecord,
    /// The entries, whose keys must all differ.
    pub entries: Vec<EntryContents>,
}

/// The data of one entry that is about to be written.
#[derive(Debug)]
pub enum EntryContents {
    /// A frozen view of a store, and the partitions of it that are to be saved.
    Viewed(Box<EntryRecord>, Arc<dyn StoreReader>, Vec<PartitionStatus>),
    /// An entry of the previous file, which is copied unchanged.
    Saved(Arc<SavedEntry>),
}

impl EntryContents {
    /// Prepares a frozen view for saving. `None` if no partition has loaded yet, or the entry is still
    /// finding its namespaces. `complete` fills in the fields of the record that the view does not provide.
    pub fn of_view(
        view: Arc<dyn StoreReader>,
        selection: SelectionRecord,
        complete: impl FnOnce(&mut EntryRecord),
    ) -> Option<Self> {
        let mut partitions = view.partitions();
        partitions.retain(|partition| partition.namespace.as_deref() != Some(NO_NAMESPACE));
        // If there are partitions for single namespaces, the cluster-wide one holds no objects. It only
        // records why the remaining namespaces cannot be read.
        let refusal = partitions
            .iter()
            .position(|partition| partition.namespace.is_none())
            .filter(|_| partitions.len() > 1);
        let refusal = refusal.map(|position| partitions.remove(position).health.state());
        let is_known =
            |partition| matches!(state_of(partition), PartitionState::Synced | PartitionState::NotServed);
        if refusal.is_some_and(|state| state != State::Forbidden) || !partitions.iter().any(is_known) {
            return None;
        }
        let collection = view.collection();
        let mut record = EntryRecord {
            key: collection.key().into(),
            resource: collection.resource().into(),
            selection,
            namespace_selector: None,
            cluster_wide_forbidden: refusal.is_some(),
            skipped_namespaces: view.coverage().skipped.into_iter().collect(),
            printer_columns: None,
            protobuf_table: *OWN_PROTOBUF_TABLE,
        };
        complete(&mut record);
        Some(Self::Viewed(record.into(), view, partitions))
    }
}

fn state_of(partition: &PartitionStatus) -> PartitionState {
    match partition.health.state() {
        state if state.is_synced() => PartitionState::Synced,
        _ if partition.excluded => PartitionState::Excluded,
        State::NotServed => PartitionState::NotServed,
        _ => PartitionState::Unknown,
    }
}

impl Contents {
    /// Atomically replaces the file at `path` with these contents. This blocks.
    ///
    /// # Errors
    /// If writing fails, or the existing file is not one that may be overwritten.
    pub fn save(&self, path: &Path) -> Result<(), StateFileError> {
        replace(path, |file| self.write(io::BufWriter::new(file))).map_err(|problem| problem.at(path))
    }

    /// Writes the contents to `out`, in the format of a state file.
    ///
    /// # Errors
    /// If writing to `out` fails, or an object is too large for the format.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = FrameWriter::begin(out)?;
        out.json(FrameType::Header, &self.header)?;
        for entry in &self.entries {
            match entry {
                EntryContents::Viewed(record, view, partitions) => {
                    out.json(FrameType::Entry, record)?;
                    partitions
                        .iter()
                        .try_for_each(|partition| self.write_partition(&mut out, &**view, partition))?;
                }
                EntryContents::Saved(saved) => {
                    out.json(FrameType::Entry, &saved.record)?;
                    for partition in &saved.partitions {
                        out.json(FrameType::Partition, &partition.record)?;
                        partition.frames.iter().try_for_each(|frame| out.frame(FrameType::Objects, frame))?;
                    }
                }
            }
        }
        out.end()
    }

    fn write_partition(
        &self,
        out: &mut FrameWriter<impl Write>,
        view: &dyn StoreReader,
        partition: &PartitionStatus,
    ) -> io::Result<()> {
        let (state, health) = (state_of(partition), &partition.health);
        let filter = partition.namespace.iter().fold(Filter::default(), |all, name| all.namespaces([name]));
        let listing = (state == PartitionState::Synced)
            .then(|| view.select(&filter))
            .transpose()
            .map_err(io::Error::other)?;
        let stale_since = Timestamp::try_from(health.since()).ok().filter(|_| health.state() == State::Stale);
        let is_rewound = health.cause().is_some_and(|cause| cause.kind() == CauseKind::Rewound);
        let record = PartitionRecord {
            namespace: partition.namespace.clone(),
            state,
            resource_version: partition.resource_version.clone().filter(|_| !is_rewound).unwrap_or_default(),
            as_of: stale_since.unwrap_or(self.header.saved_at),
            objects: listing.as_ref().map_or(0, |listing| listing.len()),
        };
        out.json(FrameType::Partition, &record)?;
        objects::write(out, listing.iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Child, Command, Stdio},
        time::Duration,
    };

    use kubecache_diagnostics::{Identity, internal::IdentityParts};
    use kubecache_store::{Collection, Object, Partition, Resource, Rules, StoreWriter};
    use serde_json::json;

    use super::*;
    use crate::SavedState;

    const OBJECTS: usize = 500;
    /// The test below starts copies of itself as writers. This variable gives them the path to write to.
    const WRITES_TO: &str = "KUBECACHE_TEST_WRITES_TO";

    fn contents_with(value: &str) -> Contents {
        let collection =
            Arc::new(Collection::new("maps", Resource::namespaced("v1", "ConfigMap", "configmaps")));
        let partition = Partition::new(collection.clone(), None);
        let mut list = partition.stage();
        for number in 0..OBJECTS {
            let json = json!({"metadata": {"namespace": "a", "name": number.to_string()}, "data": {"value": value.repeat(300)}});
            list.insert(Object::from_json_in(collection.clone(), &json).unwrap());
        }
        partition.replace(list, "1", State::Ready.into());
        let identity = IdentityParts::of(&Identity::new("server", "", "")).clone();
        let header =
            HeaderRecord { saved_at: Timestamp::now(), identity, namespace: value.into(), kinds: Vec::new() };
        let selection = SelectionRecord::of(&collection, &Rules::default()).unwrap();
        Contents {
            header,
            entries: Vec::from_iter(EntryContents::of_view(partition.freeze(), selection, |_| {})),
        }
    }

    fn start_writer(path: &Path) -> Child {
        let name = "contents::tests::writers_that_are_killed_at_any_moment_leave_one_whole_file";
        let mut writer = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", name, "--nocapture"])
            .env(WRITES_TO, path)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let first_line = BufReader::new(writer.stderr.as_mut().unwrap()).lines().next();
        assert_eq!(first_line.unwrap().unwrap(), "saved");
        writer
    }

    #[test]
    fn writers_that_are_killed_at_any_moment_leave_one_whole_file() {
        if let Some(path) = std::env::var_os(WRITES_TO) {
            for contents in [contents_with("one"), contents_with("other")].iter().cycle() {
                contents.save(path.as_ref()).unwrap();
                eprintln!("saved");
            }
        }
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let path = folder.path().join("state");
        for _ in 0..15 {
            for mut writer in [start_writer(&path), start_writer(&path)] {
                std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
                assert_eq!(writer.try_wait().unwrap(), None, "a save has failed");
                writer.kill().and_then(|()| writer.wait()).unwrap();
                let saved = SavedState::read(&path).unwrap();
                let (objects, expected) =
                    (saved.objects("maps").unwrap(), json!(saved.default_namespace().repeat(300)));
                assert_eq!(
                    objects
                        .iter()
                        .filter(|object| object.field("data.value").unwrap().as_ref() == Some(&expected))
                        .count(),
                    OBJECTS
                );
            }
        }
        contents_with("last").save(&path).unwrap();
        let has_content =
            |entry: &io::Result<std::fs::DirEntry>| entry.as_ref().unwrap().metadata().unwrap().len() > 0;
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().filter(has_content).count(), 1);
    }
}

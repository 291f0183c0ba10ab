//! Recognises echoes: the watch events that a program's own writes cause.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use kubecache_store::{Change, Object, Operation, Revision};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{Topic, reader::Delivery};

/// How long a possible echo is held back while waiting for the write's response.
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// A subscriber has this long to read an echo. After that, the record of the write may be discarded.
const MEMORY: Duration = Duration::from_secs(60);
const WRITES_PER_OBJECT: usize = 8;

/// Records the writes that a program makes itself, so that subscriptions can [skip their
/// echoes](crate::Subscribe::skip_self_writes), the watch events that those writes cause. Clones share the
/// same records.
///
/// An update is skipped only if it leads from exactly the base version to exactly the version in the
/// response. When that is uncertain, as for changes that have coalesced or come from a relist, the update is
/// delivered.
///
/// **Send the base version as the write's precondition.** Without one, a write that changes nothing returns
/// whatever someone else has just written, and their edit is skipped as your own.
///
/// ```
/// # let writes = kubecache_fanout::SelfWrites::new();
/// # let (uid, base_version, send) = ("u", "1", || "2");
/// let write = writes.begin(uid, base_version);
/// let new_version = send();
/// write.finish(new_version);
/// ```
#[derive(Clone, Debug, Default)]
pub struct SelfWrites(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    outcomes: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct Ledger {
    by_uid: HashMap<String, Vec<Record>>,
    begun: u64,
    swept_at: Option<Instant>,
}

#[derive(Debug)]
struct Record {
    number: u64,
    began: Instant,
    base: String,
    response: Option<String>,
}

/// Whether a change is the echo of a self-write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Echo {
    No,
    Yes,
    /// A write based on the change's previous version has no response yet. Hold the change until this
    /// deadline.
    Perhaps(Instant),
}

/// A write that is under way. Updates from its base version are held back until you call
/// [`finish`](Self::finish), for 5 s at most. If the write fails or is cancelled, just drop this.
#[derive(Debug)]
#[must_use = "keep this until the response has come, then call `finish`"]
pub struct SelfWrite {
    writes: SelfWrites,
    uid: String,
    number: u64,
}

impl SelfWrites {
    /// Creates an empty record of writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Call this before sending a write to the object with this uid, which was last seen at `base_version`.
    pub fn begin(&self, uid: &str, base_version: &str) -> SelfWrite {
        let ledger = &mut *self.0.ledger.lock();
        let began = Instant::now();
        if ledger.swept_at.is_none_or(|at| began - at >= MEMORY) {
            ledger.swept_at = Some(began);
            ledger
                .by_uid
                .retain(|_, records| records.last().is_some_and(|record| began - record.began < MEMORY));
        }
        ledger.begun += 1;
        let records = ledger.by_uid.entry(uid.into()).or_default();
        records.drain(..records.len().saturating_sub(WRITES_PER_OBJECT - 1));
        records.push(Record { number: ledger.begun, began, base: base_version.into(), response: None });
        SelfWrite { writes: self.clone(), uid: uid.into(), number: ledger.begun }
    }

    pub(crate) fn judge(&self, change: &Change) -> Echo {
        let is_write = change.operation() == Operation::Update && !change.is_resync();
        let Some(previous) = change.previous().filter(|_| is_write) else { return Echo::No };
        let ledger = self.0.ledger.lock();
        let records = ledger.by_uid.get(previous.uid()).into_iter().flatten();
        let from_here = records.filter(|record| record.base == previous.resource_version());
        if from_here
            .clone()
            .any(|record| record.response.as_deref() == Some(change.object().resource_version()))
        {
            return Echo::Yes;
        }
        let deadlines =
            from_here.filter(|record| record.response.is_none()).map(|record| record.began + LONGEST_HOLD);
        deadlines.filter(|&deadline| deadline > Instant::now()).min().map_or(Echo::No, Echo::Perhaps)
    }
}

impl SelfWrite {
    /// Records that the write succeeded. Pass the resourceVersion from the response.
    pub fn finish(self, version: &str) {
        self.edit(|records, position| records[position].response = Some(version.into()));
    }

    fn edit(&self, edit: impl FnOnce(&mut Vec<Record>, usize)) {
        let mut ledger = self.writes.0.ledger.lock();
        if let Some(records) = ledger.by_uid.get_mut(&self.uid)
            && let Some(position) =
                records.iter().position(|record| record.number == self.number && record.response.is_none())
        {
            edit(records, position);
        }
    }
}

impl Drop for SelfWrite {
    fn drop(&mut self) {
        self.edit(|records, position| drop(records.remove(position)));
        self.writes.0.outcomes.send_replace(());
    }
}

/// The changes that one subscriber holds back until it knows whether they are echoes.
pub(crate) struct HeldEchoes {
    writes: SelfWrites,
    outcomes: watch::Receiver<()>,
    held: Vec<(Delivery, Instant)>,
}

impl HeldEchoes {
    pub(crate) fn new(writes: SelfWrites) -> Self {
        Self { outcomes: writes.0.outcomes.subscribe(), writes, held: Vec::new() }
    }

    pub(crate) fn judge(&self, delivery: &Delivery) -> Echo {
        if delivery.is_one_write { self.writes.judge(&delivery.change) } else { Echo::No }
    }

    pub(crate) fn hold(&mut self, delivery: Delivery, until: Instant) {
        self.held.push((delivery, until));
    }

    pub(crate) fn release(&mut self, topic: &Topic, object: &Object) -> Option<Delivery> {
        let position = self
            .held
            .iter()
            .position(|(held, _)| held.topic.is(topic) && held.change.object().uid() == object.uid())?;
        Some(self.held.remove(position).0)
    }

    pub(crate) fn take_decided(&mut self) -> Vec<(Delivery, Echo)> {
        self.outcomes.mark_unchanged();
        let mut decided = Vec::new();
        for (delivery, until) in std::mem::take(&mut self.held) {
            match self.judge(&delivery) {
                Echo::Perhaps(_) if until > Instant::now() => self.hold(delivery, until),
                echo => decided.push((delivery, echo)),
            }
        }
        decided
    }

    /// The revision of the earliest held change.
    pub(crate) fn first_revision(&self) -> Option<Revision> {
        self.held.iter().filter_map(|(held, _)| held.change.revision()).min()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|&(_, until)| until).min()
    }

    /// Returns when some write has ended since the last [`take_decided`](Self::take_decided).
    pub(crate) fn outcome_known(&self) -> impl Future<Output = ()> + use<> {
        let mut outcomes = self.outcomes.clone();
        // `changed` cannot fail, because `self.writes` keeps the sender alive.
        async move { _ = outcomes.changed().await }
    }
}

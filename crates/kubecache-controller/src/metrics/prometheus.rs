//! The controller metrics, when the feature `prometheus` is on.

use std::{fmt, sync::LazyLock, time::Duration};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
};

use crate::{ReconcileFailureKind, job::Outcome, queue::WorkQueue};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram>;

/// The metric families, shared by all controllers in the process. Labels tell the controllers apart.
struct Families {
    reconciles: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    panics: Family<Labels, Counter>,
    reconcile_time: Histograms,
    most_workers: Family<Labels, Gauge>,
    active_workers: Family<Labels, Gauge>,
    depth: Family<Labels, Gauge>,
    adds: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    queue_time: Histograms,
    work_time: Histograms,
    leading: Family<Labels, Gauge>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    // The buckets double from 1 ms to about a minute.
    let seconds = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 17)));
    Families {
        reconciles: Family::default(),
        errors: Family::default(),
        panics: Family::default(),
        reconcile_time: seconds(),
        most_workers: Family::default(),
        active_workers: Family::default(),
        depth: Family::default(),
        adds: Family::default(),
        retries: Family::default(),
        queue_time: seconds(),
        work_time: seconds(),
        leading: Family::default(),
    }
});

/// Writes the series of every controller that has run in this process.
///
/// # Errors
/// If the encoder fails.
pub fn encode_metrics(encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let all = &*FAMILIES;
    let families: [(_, _, &dyn EncodeMetric); 12] = [
        ("controller_runtime_reconcile", "Reconciles, by their result.", &all.reconciles),
        ("controller_runtime_reconcile_errors", "Reconciles that failed.", &all.errors),
        ("controller_runtime_reconcile_panics", "Reconciles that panicked.", &all.panics),
        ("controller_runtime_reconcile_time_seconds", "How long a reconcile takes.", &all.reconcile_time),
        (
            "controller_runtime_max_concurrent_reconciles",
            "The limit on reconciles at once.",
            &all.most_workers,
        ),
        ("controller_runtime_active_workers", "Reconciles under way.", &all.active_workers),
        ("workqueue_depth", "Keys that wait for a worker, or for their stores to sync.", &all.depth),
        ("workqueue_adds", "Times that a key has joined the queue.", &all.adds),
        ("workqueue_retries", "Keys that were put back, after a failure or on request.", &all.retries),
        ("workqueue_queue_duration_seconds", "How long a key waits for a worker.", &all.queue_time),
        ("workqueue_work_duration_seconds", "How long a worker spends on a key.", &all.work_time),
        ("leader_election_master_status", "1 while this process holds the lease.", &all.leading),
    ];
    for (name, help, family) in families.into_iter().filter(|(.., family)| !family.is_empty()) {
        family.encode(encoder.encode_descriptor(name, help, None, family.metric_type())?)?;
    }
    Ok(())
}

/// Records whether this process holds the leader election lease called `lease`.
pub(crate) fn show_leadership(lease: &str, is_held: bool) {
    FAMILIES.leading.get_or_create(&vec![("name", lease.into())]).set(is_held.into());
}

/// One controller's series, looked up once so that recording a value needs no search by labels.
pub(crate) struct Metrics {
    /// One counter for each value of the label `result`: `success`, `requeue_after` and `error`.
    reconciles: [Counter; 3],
    errors: Counter,
    panics: Counter,
    reconcile_time: Histogram,
    active_workers: Gauge,
    depth: Gauge,
    adds: Counter,
    /// The queue's total of arrivals when `adds` was last updated.
    arrivals_counted: u64,
    retries: Counter,
    queue_time: Histogram,
    work_time: Histogram,
}

impl Metrics {
    pub(crate) fn new(controller: &str, concurrency: usize) -> Self {
        let (all, own) = (&*FAMILIES, vec![("controller", controller.to_owned())]);
        let with = |label, value: &str| [own.clone(), vec![(label, value.to_owned())]].concat();
        let of_queue = with("name", controller);
        all.most_workers.get_or_create(&own).set(concurrency.try_into().unwrap_or(i64::MAX));
        Self {
            reconciles: ["success", "requeue_after", "error"]
                .map(|it| all.reconciles.get_or_create_owned(&with("result", it))),
            errors: all.errors.get_or_create_owned(&own),
            panics: all.panics.get_or_create_owned(&own),
            reconcile_time: all.reconcile_time.get_or_create_owned(&own),
            active_workers: all.active_workers.get_or_create_owned(&own),
            depth: all.depth.get_or_create_owned(&of_queue),
            adds: all.adds.get_or_create_owned(&of_queue),
            arrivals_counted: 0,
            retries: all.retries.get_or_create_owned(&of_queue),
            queue_time: all.queue_time.get_or_create_owned(&of_queue),
            work_time: all.work_time.get_or_create_owned(&of_queue),
        }
    }

    /// Records that a worker has taken a key, which had been queued for `waited`.
    pub(crate) fn began(&self, waited: Duration) {
        self.queue_time.observe(waited.as_secs_f64());
    }

    /// Records that a worker has finished with a key. If the object was absent or the work was interrupted, that
    /// counts as work time but not as a reconcile.
    pub(crate) fn ended(&self, outcome: &Outcome, took: Duration) {
        self.work_time.observe(took.as_secs_f64());
        let [success, requeue, error] = &self.reconciles;
        let (result, is_put_back) = match outcome {
            Outcome::Absent | Outcome::Interrupted => return,
            Outcome::Reconciled(next) if next.delay().is_some() => (requeue, true),
            Outcome::Reconciled(_) => (success, false),
            Outcome::Failed(kind, _) => {
                self.errors.inc();
                self.panics.inc_by((*kind == ReconcileFailureKind::Panic).into());
                (error, *kind != ReconcileFailureKind::IllTyped)
            }
        };
        result.inc();
        self.retries.inc_by(is_put_back.into());
        self.reconcile_time.observe(took.as_secs_f64());
    }

    /// Updates the series that mirror the queue and the number of busy workers.
    pub(crate) fn show(&mut self, queue: &WorkQueue, active: usize) {
        self.adds.inc_by(queue.arrivals() - std::mem::replace(&mut self.arrivals_counted, queue.arrivals()));
        self.depth.set(queue.depth() as i64);
        self.active_workers.set(active as i64);
    }
}

/// A controller's series stay after it has stopped, so its gauges must not go on showing work.
impl Drop for Metrics {
    fn drop(&mut self) {
        self.depth.set(0);
        self.active_workers.set(0);
    }
}

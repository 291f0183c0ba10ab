//! Prometheus metrics of every [named](crate::CacheBuilder::name) cache in the process.
//!
//! Each scrape reads the values from the caches themselves. So a series disappears as soon as its entry is removed,
//! or its cache is dropped, is shut down or releases its name.

use std::{
    fmt,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use dashmap::DashMap;
use kubecache_diagnostics::{CacheName, DropReason, EntryStatus};
use kubecache_informer::internal::EntryTimer;
use kubecache_lister::internal::RequestTimer;
use kubecache_sync::Informer;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, histogram::Histogram},
    registry::Registry,
};

use crate::{Cache, State, cache::Shared, store::LiveEntry};

/// The caches that have metrics, by name. The references are weak, so that metrics never keep a cache alive.
static NAMED: LazyLock<DashMap<String, (CacheName, Weak<Shared>)>> = LazyLock::new(DashMap::new);

const STATES: [State; 7] = [
    State::Ready,
    State::Stale,
    State::Loading,
    State::Overdue,
    State::NotServed,
    State::Forbidden,
    State::Stopped,
];

/// The buckets of client-go's `rest_client_request_duration_seconds`.
const REQUEST_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];

/// By default a healthy watch lasts two to four minutes, which is beyond the last request bucket.
const LONG_WATCH_BUCKETS: [f64; 2] = [120.0, 300.0];

/// The buckets of client-go's `informer_processing_latency_seconds`.
const PROCESSING_BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Storing one change takes microseconds, so client-go's first bucket alone would hold nearly everything.
const FAST_PROCESSING_BUCKETS: [f64; 2] = [0.000_01, 0.000_1];

/// One entry's histograms, in seconds. All partitions of the entry record into the same ones.
pub(crate) struct Histograms {
    processing: Histogram,
    lists: Histogram,
    watches: Histogram,
}

impl Default for Histograms {
    fn default() -> Self {
        Self {
            processing: Histogram::new(FAST_PROCESSING_BUCKETS.into_iter().chain(PROCESSING_BUCKETS)),
            lists: Histogram::new(REQUEST_BUCKETS),
            watches: Histogram::new(REQUEST_BUCKETS.into_iter().chain(LONG_WATCH_BUCKETS)),
        }
    }
}

impl EntryTimer for Histograms {
    fn write_processed(&self, took: Duration) {
        self.processing.observe(took.as_secs_f64());
    }
}

impl RequestTimer for Histograms {
    fn list_completed(&self, took: Duration) {
        self.lists.observe(took.as_secs_f64());
    }

    fn watch_ended(&self, lasted: Duration) {
        self.watches.observe(lasted.as_secs_f64());
    }
}

/// Includes `cache` in every scrape from now on, if it has a name.
pub(crate) fn enrol(cache: &Cache) {
    if let Some(name) = &cache.0.context.name {
        NAMED.insert(name.as_str().into(), (name.clone(), Arc::downgrade(&cache.0)));
    }
}

/// Forgets the caches that have released their names.
pub(crate) fn forget_released() {
    NAMED.retain(|_, (name, _)| name.is_held());
}

/// Adds the metrics of all named caches to a prometheus-client registry. Register it once, with
/// `Registry::register_collector`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Collector;

impl Collector {
    /// Creates the collector. It holds no state of its own.
    pub fn new() -> Self {
        Self
    }
}

/// The content type of [`render`]'s text.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics as OpenMetrics text, for a program with no registry of its own.
pub fn render() -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector));
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

type LabelSet = Vec<(&'static str, String)>;

/// One entry of one cache, with its status at the time of the scrape.
struct Sample {
    cache: String,
    entry: Arc<LiveEntry>,
    status: EntryStatus,
}

impl Sample {
    fn take_all() -> Vec<Self> {
        // Copy the references out of the map before upgrading them. If ours turns out to be a cache's last handle,
        // dropping it changes the map, which would deadlock while we iterate.
        let mut named: Vec<_> = NAMED.iter().map(|found| found.value().clone()).collect();
        named.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        let mut samples = Vec::new();
        for (name, cache) in named.iter().filter(|(name, _)| name.is_held()) {
            let entries = cache.upgrade().map(|cache| cache.entries()).unwrap_or_default();
            samples.extend(entries.into_iter().map(|entry| Self {
                cache: name.as_str().into(),
                status: entry.informer.status(),
                entry,
            }));
        }
        samples
    }

    fn histograms(&self) -> Option<&Histograms> {
        self.entry.histograms.as_deref()
    }

    /// The labels of client-go's informer metrics.
    fn by_resource(&self) -> LabelSet {
        let resource = &self.status.resource;
        let labels = [
            ("name", &*self.cache),
            ("group", resource.group()),
            ("version", resource.version()),
            ("resource", resource.plural()),
        ];
        labels.map(|(label, value)| (label, value.into())).into()
    }

    /// The cache's name and the entry's key, and optionally one more label.
    fn by_key(&self, more: Option<(&'static str, String)>) -> LabelSet {
        [("name", self.cache.clone()), ("key", self.status.key.clone())].into_iter().chain(more).collect()
    }

    /// The newest resourceVersion of any partition. Only its last 15 digits are kept, because Prometheus stores
    /// values as floats, which would round a longer number.
    fn resource_version(&self) -> Option<u64> {
        let versions =
            self.status.partitions.iter().filter_map(|partition| partition.resource_version.as_ref());
        Some((versions.filter_map(|version| version.parse::<u128>().ok()).max()? % 10_u128.pow(15)) as u64)
    }
}

fn encode_numbers(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help, kind): (&str, &str, MetricType),
    series: impl Iterator<Item = (LabelSet, u64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in series {
        let mut metric = family.encode_family(&labels)?;
        match kind {
            MetricType::Counter => metric.encode_counter::<LabelSet, _, u64>(&value, None)?,
            _ => metric.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))?,
        }
    }
    Ok(())
}

fn encode_histograms<'a>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (LabelSet, &'a Histogram)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    for (labels, histogram) in series {
        histogram.encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}

/// Writes the metrics that are labelled by resource, as in client-go. Two entries for the same resource would
/// have the same labels, so only the first of them publishes these.
fn encode_informer_metrics(encoder: &mut DescriptorEncoder<'_>, samples: &[Sample]) -> fmt::Result {
    let samples: Vec<_> = samples.iter().filter(|sample| sample.entry.informer.publishes_metrics()).collect();
    encode_numbers(
        encoder,
        ("informer_queued_items", "Changes that wait for subscribers.", MetricType::Gauge),
        samples.iter().map(|sample| (sample.by_resource(), sample.status.backlog as u64)),
    )?;
    encode_numbers(
        encoder,
        (
            "informer_store_resource_version",
            "The last 15 digits of the store's resourceVersion.",
            MetricType::Gauge,
        ),
        samples.iter().filter_map(|sample| Some((sample.by_resource(), sample.resource_version()?))),
    )?;
    encode_histograms(
        encoder,
        "informer_processing_latency_seconds",
        "Time to store a change or a list, and to pass it to subscribers and observers.",
        samples.iter().filter_map(|sample| Some((sample.by_resource(), &sample.histograms()?.processing))),
    )
}

/// Writes the list and watch durations, which every entry has.
fn encode_reflector_metrics(encoder: &mut DescriptorEncoder<'_>, samples: &[Sample]) -> fmt::Result {
    encode_histograms(
        encoder,
        "reflector_list_duration_seconds",
        "Time from the first request of a successful list until its last object was read.",
        samples.iter().filter_map(|sample| Some((sample.by_key(None), &sample.histograms()?.lists))),
    )?;
    encode_histograms(
        encoder,
        "reflector_watch_duration_seconds",
        "How long a watch lasted, recorded when it ends.",
        samples.iter().filter_map(|sample| Some((sample.by_key(None), &sample.histograms()?.watches))),
    )
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        use MetricType::{Counter, Gauge};
        type Read = fn(&EntryStatus) -> u64;

        #[cfg(feature = "controller")]
        kubecache_controller::internal::encode_metrics(&mut encoder)?;
        let samples = Sample::take_all();
        encode_informer_metrics(&mut encoder, &samples)?;
        encode_reflector_metrics(&mut encoder, &samples)?;
        let plain: [(_, Read); 6] = [
            (("kubecache_objects", "Objects held.", Gauge), |status| status.items() as u64),
            (("kubecache_bytes", "Compressed size of the objects held.", Gauge), |status| {
                status.bytes() as u64
            }),
            (("kubecache_backlog", "Changes that wait for subscribers.", Gauge), |status| {
                status.backlog as u64
            }),
            (("kubecache_relists", "Lists that were stored after the first.", Counter), |status| {
                status.relists
            }),
            (("kubecache_errors", "Failed requests.", Counter), |status| status.errors),
            (("kubecache_callback_panics", "Callbacks that panicked.", Counter), |status| status.panics),
        ];
        for (descriptor, read) in plain {
            encode_numbers(
                &mut encoder,
                descriptor,
                samples.iter().map(|sample| (sample.by_key(None), read(&sample.status))),
            )?;
        }
        let states = samples.iter().flat_map(|sample| {
            STATES.map(|state| {
                (sample.by_key(Some(("state", state.to_string()))), u64::from(sample.status.state() == state))
            })
        });
        encode_numbers(
            &mut encoder,
            ("kubecache_state", "1 for the entry's state, 0 for the others.", Gauge),
            states,
        )?;
        let drops = samples.iter().flat_map(|sample| {
            DropReason::ALL.iter().map(|reason| {
                let count = sample.status.dropped.get(reason).copied().unwrap_or_default();
                (sample.by_key(Some(("reason", reason.to_string()))), count)
            })
        });
        encode_numbers(
            &mut encoder,
            ("kubecache_dropped_changes", "Changes that did not reach a subscriber.", Counter),
            drops,
        )
    }
}

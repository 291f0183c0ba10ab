//! Prometheus metrics of every [named](crate::CacheBuilder::name) cache in the process.
//!
//! Values are read at each scrape, so a series goes when its entry, its cache or its cache's name does.

use std::{
    fmt,
    sync::{Arc, LazyLock, Weak},
};

use dashmap::DashMap;
use kubecache_diagnostics::{CacheName, DropReason, EntryStatus};
use kubecache_informer::internal::LatencyHook;
use kubecache_sync::Informer;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{Cache, State, cache::Shared, store::LiveEntry};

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

pub(crate) type Latency = Histogram;

/// A histogram from 10 µs to 10 s, and the hook that fills it.
pub(crate) fn latency() -> (Latency, LatencyHook) {
    let histogram = Histogram::new(exponential_buckets(1e-5, 10.0, 7));
    (histogram.clone(), Box::new(move |took| histogram.observe(took.as_secs_f64())))
}

pub(crate) fn enrol(cache: &Cache) {
    if let Some(name) = &cache.0.context.name {
        NAMED.insert(name.as_str().into(), (name.clone(), Arc::downgrade(&cache.0)));
    }
}

pub(crate) fn forget_released() {
    NAMED.retain(|_, (name, _)| name.is_held());
}

/// Register this once, with `Registry::register_collector`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Collector;

impl Collector {
    /// The collector.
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

struct Sample {
    cache: String,
    entry: Arc<LiveEntry>,
    status: EntryStatus,
}

impl Sample {
    fn take_all() -> Vec<Self> {
        // Upgraded outside the map's locks, since dropping the last handle changes the map.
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

    /// client-go's labels.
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

    fn by_key(&self, more: Option<(&'static str, String)>) -> LabelSet {
        [("name", self.cache.clone()), ("key", self.status.key.clone())].into_iter().chain(more).collect()
    }

    /// The newest version of any partition, cut to the 15 digits that a float holds.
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
    let help = "Time to store a change or a list, and to pass it to subscribers and observers.";
    let mut family = encoder.encode_descriptor(
        "informer_processing_latency_seconds",
        help,
        None,
        MetricType::Histogram,
    )?;
    for sample in samples {
        if let Some(latency) = &sample.entry.latency {
            latency.encode(family.encode_family(&sample.by_resource())?)?;
        }
    }
    Ok(())
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        use MetricType::{Counter, Gauge};
        type Read = fn(&EntryStatus) -> u64;

        #[cfg(feature = "controller")]
        kubecache_controller::internal::encode_metrics(&mut encoder)?;
        let samples = Sample::take_all();
        encode_informer_metrics(&mut encoder, &samples)?;
        let plain: [(_, Read); 6] = [
            (("kubecache_objects", "Objects held.", Gauge), |status| status.items() as u64),
            (("kubecache_bytes", "Their packed size.", Gauge), |status| status.bytes() as u64),
            (("kubecache_backlog", "Changes that wait for subscribers.", Gauge), |status| {
                status.backlog as u64
            }),
            (("kubecache_relists", "Lists that landed after the first.", Counter), |status| status.relists),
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

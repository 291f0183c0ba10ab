use std::{num::NonZeroU32, time::Duration};

/// How a collection is listed.
///
/// If a strategy does not work for an entry, that entry alone uses another one for ten minutes. Streaming
/// falls back to paged, paged to whole, and whole back to paged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ListStrategy {
    /// Requests one page first. If there are more, and the server is Kubernetes 1.33 or later, requests the
    /// whole list at once, which is cheapest for those servers. Continues page by page on older servers, for
    /// Events, and for kinds that are not built in.
    #[default]
    Auto,
    /// One watch that begins with the current objects. Needs Kubernetes 1.32 or 1.34 and later.
    Streaming,
    /// One request for each page.
    Paged,
    /// One request, parsed as it arrives.
    Whole,
}

/// Strategies and deadlines for listing and watching. Start from the default and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListOptions {
    /// Default: [`ListStrategy::Auto`].
    pub strategy: ListStrategy,
    /// The number of objects in a page. Default: 500.
    pub page_size: NonZeroU32,
    /// Whether built-in kinds are requested as protobuf. Default: yes.
    pub protobuf: bool,
    /// Whether lists may be compressed. That is worthwhile unless the server is on the same machine. Default:
    /// yes.
    pub gzip: bool,
    /// How long to wait for headers, or for the next byte of a list. Default: 60 s.
    pub stall_timeout: Duration,
    /// Each watch asks the server to end it after a random time between this and twice this, in whole
    /// seconds, and is then renewed. A watch that is still open 10 s after its timeout is abandoned. Default:
    /// 2 min.
    pub watch_timeout: Duration,
    /// How long lists must keep getting 403, or a 404 that discovery does not confirm, before the objects are
    /// dropped. Default: 30 s.
    pub forbidden_grace: Duration,
    /// The seed for all random jitter. Set it to reproduce the timing of a failure. Default: random.
    pub seed: u64,
}

impl Default for ListOptions {
    fn default() -> Self {
        Self {
            strategy: ListStrategy::Auto,
            page_size: const { NonZeroU32::new(500).unwrap() },
            protobuf: true,
            gzip: true,
            stall_timeout: Duration::from_secs(60),
            watch_timeout: Duration::from_secs(120),
            forbidden_grace: Duration::from_secs(30),
            seed: fastrand::u64(..),
        }
    }
}

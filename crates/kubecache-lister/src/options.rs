use std::{num::NonZeroU32, time::Duration};

/// How a collection is listed. A strategy that does not work for an entry gives way to the next, for that
/// entry alone and for ten minutes: streaming, then paged, then whole, and then paged again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ListStrategy {
    /// One page. If there is more, the whole list in one request from Kubernetes 1.33 on, where that costs the
    /// server least. On older servers, for Events and for kinds that are not built in, page by page.
    #[default]
    Auto,
    /// One watch that begins with the current objects. Needs Kubernetes 1.32 or 1.34 and later.
    Streaming,
    /// Page by page.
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
    /// Objects in a page. Default: 500.
    pub page_size: NonZeroU32,
    /// Whether built-in kinds travel as protobuf. Default: yes.
    pub protobuf: bool,
    /// Whether lists may be compressed, which pays unless the server is on this machine. Default: yes.
    pub gzip: bool,
    /// How long to wait for headers, or for the next byte of a list. Default: 60 s.
    pub stall_timeout: Duration,
    /// A watch is renewed after a random time between this and twice this, in whole seconds. One that the
    /// server has not ended 10 s later is abandoned. Default: 2 min.
    pub watch_timeout: Duration,
    /// How long lists must keep getting 403, or a 404 that discovery does not confirm, before the objects are
    /// dropped. Default: 30 s.
    pub forbidden_grace: Duration,
    /// Seeds all jitter, so that a failure can be replayed. Default: random.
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

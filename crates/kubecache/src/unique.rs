//! A standalone watcher that delivers each matching object exactly once.

use std::{
    collections::BTreeSet,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{Stream, StreamExt};
use kube_client::Client;
use kubecache_fanout::Subscription;

use crate::{Cache, Entry, IntoSelector, Kind, Notice, Object, Scope, SetupError, State, Store, WaitError};

type Predicate<K> = Box<dyn Fn(&Object<K>) -> bool + Send + Sync>;

/// Watches one kind, and delivers each matching object once, identified by its uid. That covers objects that
/// already exist, objects that live only for a moment, and objects that start to match later.
///
/// ```
/// use futures::StreamExt;
/// use k8s_openapi::api::core::v1::Pod;
/// use kubecache::UniqueWatcher;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let watcher = UniqueWatcher::<Pod>::new(api.client()).matching(|pod| pod.namespace() == "blog");
/// let mut found = watcher.start().await?;
/// assert_eq!(found.next().await.unwrap()?.name(), "web-0");
///
/// // An update to a pod that was delivered is skipped, and a new pod is delivered.
/// api.load([pod("blog", "web-0", "n2"), pod("blog", "web-1", "n2")])?;
/// assert_eq!(found.next().await.unwrap()?.name(), "web-1");
/// # Ok(())
/// # }
/// ```
///
/// It watches the whole cluster. After a 403 it watches all the allowed namespaces instead, as
/// [`Scope::widest_allowed`] does. It runs its own watch, so if you already have a cache, use
/// [`Subscribe::unique`](crate::changes::Subscribe::unique) instead.
#[must_use]
pub struct UniqueWatcher<K> {
    client: Client,
    entry: Entry,
    predicates: Vec<Predicate<K>>,
}

/// A `Stream` of the objects that a [`UniqueWatcher`] finds. It goes on after an error; drop it to stop.
pub struct Unique<K> {
    subscription: Subscription<K>,
    store: Store<K>,
    is_refused: bool,
    _cache: Cache,
}

/// The reason why a [`UniqueWatcher`] cannot start, or may have missed objects.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UniqueError {
    /// A selector or namespace is bad.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Watching is forbidden cluster-wide, and in each of these namespaces.
    #[error("watching is forbidden cluster-wide and in {}; grant `list` and `watch`, or name other namespaces", Vec::from_iter(.0.iter().map(String::as_str)).join(", "))]
    Forbidden(BTreeSet<String>),
    /// The first list has failed for another reason.
    #[error(transparent)]
    Wait(#[from] WaitError),
    /// The reader fell so far behind that changes were lost. Objects that still exist are delivered anyway.
    #[error("{0} changes were lost, so a short-lived object may have been missed; read the stream faster")]
    Missed(u64),
}

impl<K: Kind> UniqueWatcher<K> {
    /// Creates a watcher that matches every object of the kind.
    pub fn new(client: Client) -> Self {
        let entry = Entry::of::<K>().tier(crate::Tier::Critical).scope(Scope::widest());
        Self { client, entry, predicates: Vec::new() }
    }

    /// Delivers only the objects that match a label selector.
    pub fn labels(mut self, selector: impl IntoSelector) -> Self {
        self.entry = self.entry.labels(selector);
        self
    }

    /// Delivers only the objects for which `matches` returns true.
    pub fn matching(mut self, matches: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(matches));
        self
    }

    /// Sets the namespaces to try if watching the whole cluster is forbidden.
    pub fn fallback_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.entry = self.entry.scope(Scope::widest_allowed(namespaces));
        self
    }

    /// Starts watching, and returns the stream once the first list has succeeded. This is cancel safe.
    ///
    /// # Errors
    /// If every namespace is forbidden, the kind is not served, or no list has completed within three
    /// minutes.
    pub async fn start(self) -> Result<Unique<K>, UniqueError> {
        let cache = Cache::builder(self.client).patience(None).backstop(std::time::Duration::ZERO).build()?;
        let store = cache.add(self.entry)?.cast::<K>();
        let predicates = self.predicates;
        let matches = move |object: &Object<K>| predicates.iter().all(|matches| matches(object));
        let subscription = store.subscribe().matching(matches).unique().states().start();
        cache.start();
        match store.synced().await {
            Err(_) if store.state() == State::Forbidden => {
                Err(UniqueError::Forbidden(store.coverage().denied))
            }
            Err(error) => Err(error.into()),
            Ok(()) => Ok(Unique { subscription, store, is_refused: false, _cache: cache }),
        }
    }
}

impl<K> Unique<K> {
    /// Returns the candidate namespaces that are currently forbidden. The watcher keeps retrying them.
    pub fn forbidden(&self) -> BTreeSet<String> {
        self.store.coverage().denied
    }
}

impl<K: 'static> Stream for Unique<K> {
    type Item = Result<Object<K>, UniqueError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(notice) = ready!(self.subscription.poll_next_unpin(context)) {
            match notice {
                Notice::Change(change) => return Poll::Ready(Some(Ok(change.object().clone()))),
                Notice::Missed(count) => return Poll::Ready(Some(Err(UniqueError::Missed(count)))),
                Notice::State(_) => {
                    let is_refused = self.store.state() == State::Forbidden;
                    if !std::mem::replace(&mut self.is_refused, is_refused) && is_refused {
                        return Poll::Ready(Some(Err(UniqueError::Forbidden(self.forbidden()))));
                    }
                }
                _ => {}
            }
        }
        Poll::Ready(None)
    }
}

impl<K> fmt::Debug for UniqueWatcher<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UniqueWatcher").field("entry", &self.entry).finish_non_exhaustive()
    }
}

impl<K> fmt::Debug for Unique<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unique").field("store", &self.store).finish_non_exhaustive()
    }
}

//! Each matching object exactly once, from a client alone.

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

/// Follows one kind, and delivers each matching object once by uid: those that exist, those that live only
/// for a moment, and those that come to match later.
///
/// It watches cluster-wide, or on 403 in all the namespaces of [`Scope::widest_allowed`] at once. With a
/// cache at hand, use [`Subscribe::unique`](crate::changes::Subscribe::unique) instead.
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

/// What keeps a [`UniqueWatcher`] from seeing everything.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UniqueError {
    /// A selector or namespace is bad.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// It may watch neither the cluster nor any of these namespaces.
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
    /// Every object of the kind.
    pub fn new(client: Client) -> Self {
        let entry = Entry::of::<K>().tier(crate::Tier::Critical).scope(Scope::widest());
        Self { client, entry, predicates: Vec::new() }
    }

    /// Only objects whose labels match.
    pub fn labels(mut self, selector: impl IntoSelector) -> Self {
        self.entry = self.entry.labels(selector);
        self
    }

    /// Only objects for which `matches` holds.
    pub fn matching(mut self, matches: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(matches));
        self
    }

    /// Where to look if it may not watch the whole cluster.
    pub fn fallback_namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.entry = self.entry.scope(Scope::widest_allowed(namespaces));
        self
    }

    /// Lists, and returns once it knows where it may watch. It is safe to cancel.
    ///
    /// # Errors
    /// If every namespace is forbidden, the kind is not served, or no list has landed after three minutes.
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
    /// The candidate namespaces that it may not watch now. They are tried again.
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

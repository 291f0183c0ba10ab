//! Keeps the snapshots of paged lists until the client has fetched the last page.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use kubecache_store::Object;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{refusal::Refusal, target::Target};

/// Distinguishes our continue tokens from the cluster's.
const TOKEN_PREFIX: &str = "kubecache.";
const LIFETIME: Duration = Duration::from_secs(300);
/// Beyond this many lists, or `MOST_OBJECTS` objects in total, the oldest lists expire early. The newest is
/// always kept.
const MOST_LISTS: usize = 256;
const MOST_OBJECTS: usize = 4_000_000;

/// All objects of one list, in the order in which they are sent.
pub(crate) struct Snapshot {
    pub(crate) target: Target,
    pub(crate) objects: Vec<Object>,
    pub(crate) version: String,
    /// Whether to send `remainingItemCount`. The API server does so only if there is no selector.
    pub(crate) tells_remaining: bool,
}

struct OpenList {
    id: u64,
    snapshot: Arc<Snapshot>,
    _expiry: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(crate) struct OpenLists(Arc<Mutex<VecDeque<OpenList>>>);

/// The content of a continue token: the list, and the offset at which the next page begins.
#[derive(Clone, Copy)]
pub(crate) struct PagePosition {
    pub(crate) list: u64,
    pub(crate) offset: usize,
}

impl PagePosition {
    pub(crate) fn is_ours(token: &str) -> bool {
        token.starts_with(TOKEN_PREFIX)
    }

    pub(crate) fn parse(token: &str) -> Result<Self, Refusal> {
        let numbers = token.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split_once('.'));
        let place = numbers
            .and_then(|(list, offset)| Some(Self { list: list.parse().ok()?, offset: offset.parse().ok()? }));
        place.ok_or_else(|| Refusal::new(400, "continue key is not valid"))
    }

    pub(crate) fn token(self) -> String {
        format!("{TOKEN_PREFIX}{}.{}", self.list, self.offset)
    }
}

impl OpenLists {
    /// Stores the snapshot and returns its id. The id is random, so that a token from before a restart
    /// matches no list.
    pub(crate) fn open(&self, snapshot: Arc<Snapshot>) -> u64 {
        let (id, weak) = (fastrand::u64(..), Arc::downgrade(&self.0));
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            Weak::upgrade(&weak).into_iter().for_each(|lists| Self(lists).close(id));
        });
        let (mut evicted, mut lists) = (Vec::new(), self.0.lock());
        lists.push_back(OpenList { id, snapshot, _expiry: AbortOnDropHandle::new(expiry) });
        let objects =
            |lists: &VecDeque<OpenList>| lists.iter().map(|list| list.snapshot.objects.len()).sum::<usize>();
        while lists.len() > MOST_LISTS || (lists.len() > 1 && objects(&lists) > MOST_OBJECTS) {
            evicted.extend(lists.pop_front());
        }
        id
    }

    pub(crate) fn get(&self, place: PagePosition, target: &Target) -> Result<Arc<Snapshot>, Refusal> {
        let snapshot =
            self.0.lock().iter().find(|list| list.id == place.list).map(|list| list.snapshot.clone());
        match snapshot {
            Some(snapshot) if snapshot.target == *target && place.offset <= snapshot.objects.len() => {
                Ok(snapshot)
            }
            Some(_) => Err(Refusal::new(400, "continue key is not valid")),
            None => Err(expired()),
        }
    }

    pub(crate) fn close(&self, id: u64) {
        let mut lists = self.0.lock();
        let closed = lists.iter().position(|list| list.id == id).and_then(|position| lists.remove(position));
        drop(lists);
        drop(closed);
    }
}

pub(crate) fn expired() -> Refusal {
    Refusal::new(410, "the provided continue parameter is too old; start a new list without it")
}

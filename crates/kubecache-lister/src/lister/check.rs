//! Small requests that check whether a watch can safely resume from the store's resourceVersion.

use std::time::Duration;

use kubecache_codec::{EventType, ListFrame, ListFramer, WatchFrame};
use kubecache_diagnostics::{Cause, CauseKind, Encoding, Verb};
use kubecache_store::{
    FieldSelector, Object, ObjectKey, Staged, StoreWriter,
    internal::{MOST_FREED_IN_PLACE, stored_objects},
};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{Lister, SHORTEST_WATCH_WITH_BOOKMARK, Session, has_reached};
use crate::{
    compare_versions,
    reply::Reply,
    request::{RequestUrl, name_selector},
};

/// How many of the newest stored objects are checked after an outage. A restored etcd lacks the latest
/// writes, so those objects are the ones that reveal a restore.
const WITNESSES: usize = 3;
/// How long to wait for a past event. A watch delivers past events at once, and stays silent if there are
/// none.
const HISTORY_PATIENCE: Duration = Duration::from_secs(1);

/// The result of a list that asks for the metadata of at most one object.
#[derive(Default)]
pub(super) struct SmallPage {
    /// The server's current version.
    pub(super) version: String,
    first: Option<Identity>,
}

struct Identity {
    name: String,
    uid: String,
    version: String,
}

impl Lister {
    /// Lists at most one object. Selectors are left out, because the server might have to scan everything to
    /// find a match. Those on the name are kept, because a role with `resourceNames` requires them.
    pub(super) async fn probe_page(&self, namespace: Option<&str>) -> Result<SmallPage, Cause> {
        let names = self.collection.fields().clone().and(self.learned.offered_fields()).names_only();
        self.small_page(namespace, &names).await
    }

    async fn small_page(&self, namespace: Option<&str>, fields: &FieldSelector) -> Result<SmallPage, Cause> {
        let url = RequestUrl::new(self.collection.resource(), namespace).fields(fields).with("limit", 1);
        let request = url.request(Verb::List, Encoding::Json, true);
        let read = async {
            let mut reply = Reply::open(&*self.source, request, self.options.stall_timeout).await?;
            let (mut framer, mut page) = (ListFramer::new(reply.encoding), SmallPage::default());
            while let Some(chunk) = reply.chunk().await? {
                framer.push(&chunk);
                while let Some(frame) = framer.next_frame()? {
                    match frame {
                        ListFrame::Metadata(metadata) => page.version = metadata.resource_version,
                        ListFrame::Item(raw) if page.first.is_none() => {
                            let scanned = raw.scan()?;
                            let header = scanned.header();
                            let [name, uid, version] = [&header.name, &header.uid, &header.resource_version]
                                .map(ToString::to_string);
                            page.first = Some(Identity { name, uid, version });
                        }
                        ListFrame::Item(_) => {}
                    }
                }
            }
            framer.finish()?;
            Ok(page)
        };
        read.await.map_err(|cause: Cause| cause.with_verb(Verb::List))
    }

    /// See [`internal::whole_object`](crate::internal::whole_object).
    pub(crate) async fn whole_object(&self, object: &ObjectKey) -> Result<Option<Value>, Cause> {
        let url = RequestUrl::new(self.collection.resource(), Some(object.namespace()))
            .fields(&name_selector(object.name())?);
        let reply = Reply::open(
            &*self.source,
            url.request(Verb::List, Encoding::Json, false),
            self.options.stall_timeout,
        );
        let mut list: Value = serde_json::from_slice(&reply.await?.read_all().await?)
            .map_err(|_| Cause::new(CauseKind::Malformed, "the reply is no list in JSON"))?;
        Ok(list.pointer_mut("/items/0").map(Value::take))
    }

    /// Whether a watch from `version` reports the deletion of this object, with the same uid.
    async fn hears_deletion(&self, object: &Object, version: &str) -> Result<bool, Cause> {
        let url = RequestUrl::new(self.collection.resource(), Some(object.namespace()))
            .fields(&name_selector(object.name())?)
            .with("resourceVersion", version);
        let mut watch = self.session(None).open_watch(url, SHORTEST_WATCH_WITH_BOOKMARK).await?;
        while let Some(chunk) = watch.reply.chunk().await? {
            watch.framer.push(&chunk);
            while let Some(frame) = watch.framer.next_frame()? {
                match frame {
                    WatchFrame::Event(EventType::Deleted, raw) => {
                        return Ok(raw.scan()?.header().uid == object.uid());
                    }
                    WatchFrame::Event(..) => {}
                    WatchFrame::Error(cause) => return Err(cause),
                }
            }
        }
        Ok(false)
    }

    /// See [`internal::last_event_between`](crate::internal::last_event_between).
    pub(crate) async fn last_event_between(
        &self,
        object: &ObjectKey,
        from: &str,
        until: &str,
    ) -> Result<Option<String>, Cause> {
        let mut session = self.session(Some(object.namespace()));
        session.sent_fields = session.sent_fields.and(name_selector(object.name())?);
        let url = session.url().with("resourceVersion", from);
        let mut watch = session.open_watch(url, SHORTEST_WATCH_WITH_BOOKMARK).await?;
        let (opened, mut last) = (Instant::now(), None);
        while let Some(chunk) = watch.reply.chunk().await? {
            watch.framer.push(&chunk);
            while let Some(frame) = watch.framer.next_frame()? {
                let (event, scanned) = match frame {
                    WatchFrame::Event(event, raw) => (event, raw.scan()?),
                    WatchFrame::Error(cause) => return Err(cause),
                };
                let version = &scanned.header().resource_version;
                if event != EventType::Bookmark {
                    last = Some(version.to_string());
                }
                if compare_versions(version, until).is_some_and(|order| order.is_ge()) {
                    return Ok(last);
                }
            }
        }
        watch.framer.finish()?;
        // The watch ended without reaching `until`, which is normal for kinds without a watch cache, because
        // they send no bookmarks. If it stayed open for a while, it has delivered every event.
        if opened.elapsed() < SHORTEST_WATCH_WITH_BOOKMARK / 2 {
            return Err(
                Cause::new(CauseKind::Interrupted, "the server closed it at once").with_verb(Verb::Watch)
            );
        }
        Ok(last)
    }
}

impl Session {
    /// Checks that the server still has the store's newest objects, and returns the server's current
    /// resourceVersion. Comparing versions is not enough: by the time we reconnect, a restored etcd may have
    /// passed our version again, and then only its objects reveal the restore.
    ///
    /// `saved_version` is set if the objects come from a state file. In that case one of the newest has often
    /// been deleted in the ordinary way since, so a watch from that version is used to look for the deletion.
    ///
    /// # Errors
    /// [`CauseKind::Rewound`] if the server's objects differ from the store's, or the cause of a failed
    /// request.
    pub(crate) async fn check_objects(
        &self,
        store: &dyn StoreWriter,
        saved_version: Option<&str>,
    ) -> Result<String, Cause> {
        let differs = |what: String| {
            let problem = match saved_version {
                Some(_) => format!("the state file cannot be resumed from: {what}"),
                None => format!("after an outage, {what}; the cache lists again, in case etcd was restored"),
            };
            Err(Cause::new(CauseKind::Rewound, problem))
        };
        let probe = self.lister.probe_page(self.namespace.as_deref()).await?;
        let witnesses = self.newest_objects(store).await;
        if witnesses.is_empty() && probe.first.is_some() {
            return differs("the server has objects, and the store none to compare".into());
        }
        let history_from = saved_version.filter(|saved| has_reached(&probe.version, saved));
        for held in witnesses {
            let page = self.lister.small_page(Some(held.namespace()), &name_selector(held.name())?).await?;
            let is_as_held_or_later = page.first.is_some_and(|found| {
                let order = compare_versions(&found.version, held.resource_version());
                (found.name.as_str(), found.uid.as_str()) == (held.name(), held.uid())
                    && order.map_or(found.version == held.resource_version(), |order| order.is_ge())
            });
            let was_deleted = async || match history_from {
                Some(version) => {
                    timeout(HISTORY_PATIENCE, self.lister.hears_deletion(&held, version)).await
                        == Ok(Ok(true))
                }
                None => false,
            };
            if !is_as_held_or_later && !was_deleted().await {
                return differs(format!("{} is gone, replaced or older", held.key()));
            }
        }
        Ok(probe.version)
    }

    async fn newest_objects(&self, store: &dyn StoreWriter) -> Vec<Object> {
        let snapshot = store.stage();
        if stored_objects(&snapshot).nth(MOST_FREED_IN_PLACE).is_none() {
            return newest_in(&snapshot);
        }
        tokio::task::spawn_blocking(move || newest_in(&snapshot)).await.unwrap_or_default()
    }
}

fn newest_in(snapshot: &Staged) -> Vec<Object> {
    // Orders resourceVersions as numbers without parsing them: the longer one is greater.
    fn age_order(object: &Object) -> (usize, &str) {
        (object.resource_version().len(), object.resource_version())
    }
    let mut newest = Vec::<&Object>::with_capacity(WITNESSES + 1);
    for object in stored_objects(snapshot) {
        newest.insert(newest.partition_point(|other| age_order(other) > age_order(object)), object);
        newest.truncate(WITNESSES);
    }
    newest.into_iter().cloned().collect()
}

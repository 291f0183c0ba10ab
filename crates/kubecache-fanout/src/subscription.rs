use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Notice, Synced, mailbox::Item, reader::Reader, stream::boxed_stream};

/// A `Stream` of [`Notice`]s. It ends at shutdown, or when its entries are removed, once all that came
/// before has been read. Dropping it unsubscribes, and cancelling a `next()` loses nothing.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription<K = Value> {
    stream: Mutex<BoxStream<'static, Notice<K>>>,
}

boxed_stream!(Subscription<K>, Notice<K>);

impl<K: 'static> Subscription<K> {
    pub(crate) fn new(reader: Reader) -> Self {
        let notices = futures::stream::unfold(reader, |mut reader| async move {
            loop {
                let notice = match reader.next().await? {
                    Item::Change(delivery) => Notice::Change(delivery.change.cast()),
                    Item::State(_, state) => Notice::State(state),
                    Item::Missed(count) => Notice::Missed(count),
                    Item::Synced(gaps) => Notice::Synced(Synced { count: reader.count, gaps }),
                    Item::EntrySynced(..) => continue,
                };
                return Some((notice, reader));
            }
        });
        Self { stream: Mutex::new(notices.fuse().boxed()) }
    }
}

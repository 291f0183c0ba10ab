//! Gets and lists.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use kubecache_store::{Filter, Object};

use crate::{
    ApiServer, ReplyBody,
    answering::Answering,
    form::Form,
    open_lists::{PagePosition, Snapshot},
    read::{Paging, Read},
    refusal::Refusal,
    reply,
};

pub(crate) const CHUNK: usize = 64 << 10;
/// This is more than a connection buffers, so the oldest chunk has usually been sent and can be reused.
const MOST_REUSED_CHUNKS: usize = 16;
/// Selecting by a field reads every object, at a few microseconds each. With more objects than this, it runs
/// on a blocking thread.
const MOST_READ_IN_PLACE: usize = 256;

impl ApiServer {
    pub(crate) async fn get(&self, read: &Read) -> Result<Response<ReplyBody>, Refusal> {
        let answering = self.answering(read).await?;
        let Some(object) = answering.view.get(&read.target.namespace, &read.target.name)? else {
            return Ok(answering.not_found(&read.target));
        };
        let form = Form::choose(read, &answering, std::slice::from_ref(&object), true).await?;
        let mut reply = reply::whole(form.encoding().media_type(), form.single(&object)?);
        answering.warn_if_stale(&mut reply);
        form.warn_of_missing_columns(&mut reply);
        Ok(reply)
    }

    pub(crate) async fn list(&self, read: &Read, paging: &Paging) -> Result<Response<ReplyBody>, Refusal> {
        let place = paging.token.as_deref().map(PagePosition::parse).transpose()?;
        // Later pages check the store again, because the cache may have lost access in the meantime.
        let answering = self.answering(read).await?;
        let permit = self.shared.lists.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::for_now(429, "too many lists are being sent; try again"))?;
        let snapshot = match place {
            Some(place) => self.shared.open_lists.get(place, &read.target)?,
            None => {
                // Start the history now, because a watch from this list's version is likely to follow.
                self.shared.histories.history_for(&answering);
                let tells_remaining = read.labels.is_empty() && read.fields.is_empty();
                let (objects, version) = (selected(&answering, read).await?, answering.version().into());
                Arc::new(Snapshot { target: read.target.clone(), objects, version, tells_remaining })
            }
        };
        let (start, total) = (place.map_or(0, |place| place.offset), snapshot.objects.len());
        let end = paging.limit.map_or(total, |limit| start.saturating_add(limit).min(total));
        let form = Form::choose(read, &answering, &snapshot.objects[start..end], true).await?;
        let token = (end < total).then(|| {
            let list =
                place.map_or_else(|| self.shared.open_lists.open(snapshot.clone()), |place| place.list);
            PagePosition { list, offset: end }.token()
        });
        place
            .filter(|_| token.is_none())
            .into_iter()
            .for_each(|place| self.shared.open_lists.close(place.list));
        let next =
            token.as_deref().map(|token| (token, snapshot.tells_remaining.then_some((total - end) as u64)));
        let head = form.list_start(&snapshot.version, next, &snapshot.objects[start..end]);
        let form = Arc::new(form);
        let mut reply = reply::streamed(
            form.encoding().media_type(),
            chunks(form.clone(), snapshot, start..end, head),
            permit,
        );
        answering.warn_if_stale(&mut reply);
        form.warn_of_missing_columns(&mut reply);
        Ok(reply)
    }
}

fn chunks(
    form: Arc<Form>,
    snapshot: Arc<Snapshot>,
    mut page: std::ops::Range<usize>,
    head: Vec<u8>,
) -> impl futures::Stream<Item = Result<Bytes, String>> {
    let (first, mut next_chunk, mut sent) = (page.start, Some(head), SentChunks::default());
    let chunks = std::iter::from_fn(move || {
        let mut chunk = next_chunk.take()?;
        while chunk.len() < CHUNK
            && let Some(position) = page.next()
        {
            if let Err(refusal) = form.write_item(&mut chunk, &snapshot.objects[position], position == first)
            {
                return Some(Err(refusal.message));
            }
        }
        match page.is_empty() {
            true => chunk.extend(form.list_end()),
            false => next_chunk = Some(sent.empty_buffer()),
        }
        Some(Ok(sent.push(chunk)))
    });
    // Yield regularly. The chunks are always ready, so a reader in this process would otherwise starve other
    // tasks.
    stream::iter(chunks).then(async |chunk| {
        tokio::task::consume_budget().await;
        chunk
    })
}

/// The latest chunks of a list, whose buffers are reused once they have been sent. Page faults on fresh
/// memory would take a fifth of a list's time.
#[derive(Default)]
struct SentChunks(VecDeque<Bytes>);

impl SentChunks {
    fn push(&mut self, chunk: Vec<u8>) -> Bytes {
        let chunk = Bytes::from(chunk);
        if self.0.len() < MOST_REUSED_CHUNKS {
            self.0.push_back(chunk.clone());
        }
        chunk
    }

    fn empty_buffer(&mut self) -> Vec<u8> {
        let written = self.0.pop_front_if(|chunk| chunk.is_unique());
        let mut buffer = written.map(Vec::from).unwrap_or_default();
        buffer.clear();
        buffer.reserve(CHUNK + CHUNK / 4);
        buffer
    }
}

/// Returns all objects that `read` selects, in the order in which the API server lists them.
pub(crate) async fn selected(answering: &Answering, read: &Read) -> Result<Vec<Object>, Refusal> {
    let filter = Filter::default().labels(read.labels.clone()).fields(read.fields.clone());
    let (view, filter) = (
        answering.view.clone(),
        read.target.namespace().iter().fold(filter, |all, &name| all.namespaces([name])),
    );
    let select =
        move || Ok::<_, Refusal>(in_the_servers_order(view.select(&filter)?.exact()?.into_iter().collect()));
    let most_in_place = if read.fields.is_empty() { 100 * MOST_READ_IN_PLACE } else { MOST_READ_IN_PLACE };
    if answering.partition.items <= most_in_place {
        return select();
    }
    tokio::task::spawn_blocking(select).await.map_err(|_| Refusal::new(503, "the cache is shutting down"))?
}

/// The server sorts by the text `namespace/name`, in which `odd-b/x` comes before `odd/x`.
fn in_the_servers_order(objects: Vec<Object>) -> Vec<Object> {
    let key = |run: &&[Object]| format!("{}/", run[0].namespace());
    let mut namespaces: Vec<_> = objects.chunk_by(|one, next| one.namespace() == next.namespace()).collect();
    if namespaces.is_sorted_by_key(key) {
        return objects;
    }
    namespaces.sort_by_cached_key(key);
    namespaces.concat()
}

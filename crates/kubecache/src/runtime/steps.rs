//! What a second store must do to follow one of ours, in kube-runtime's terms but not yet decoded.

use futures::{FutureExt, Stream, StreamExt, stream};

use crate::{DeleteReason, Notice, Object, Store};

pub(super) enum Step<K> {
    Reset(Vec<Object<K>>),
    Apply { object: Object<K>, is_trigger: bool },
    Delete(Object<K>),
    Lost { code: u16, message: String },
}

struct Follower<K> {
    store: Store<K>,
    has_reset: bool,
    needs_reset: bool,
    has_complained: bool,
}

pub(super) fn steps<K: 'static>(store: &Store<K>) -> impl Stream<Item = Step<K>> + Send + use<K> {
    let follower =
        Follower { store: store.clone(), has_reset: false, needs_reset: true, has_complained: false };
    let rounds =
        stream::unfold((store.subscribe().states().start(), follower), |(mut notices, mut follower)| async {
            let mut round = vec![notices.next().await?];
            // All that waits is taken at once, so that a lost namespace is one error and one reset.
            round.extend(std::iter::from_fn(|| {
                tokio::task::unconstrained(notices.next()).now_or_never().flatten()
            }));
            let steps = follower.follow(round);
            Some((stream::iter(steps), (notices, follower)))
        });
    rounds.flatten()
}

impl<K> Follower<K> {
    fn follow(&mut self, notices: Vec<Notice<K>>) -> Vec<Step<K>> {
        let (mut steps, mut has_lost_objects) = (Vec::new(), false);
        for change in notices.into_iter().filter_map(Notice::into_change).filter(|_| self.has_reset) {
            let object = change.object();
            match change.reason() {
                Some(DeleteReason::Unwatched) => has_lost_objects = true,
                Some(_) => steps.push(Step::Delete(object.clone())),
                // The last reset may have been ahead of this change, and the follower must not go back.
                None => steps.extend(
                    (self.store.get(object.namespace(), object.name()).ok().flatten())
                        .map(|object| Step::Apply { object, is_trigger: change.is_initial() }),
                ),
            }
        }
        self.needs_reset |= has_lost_objects;
        if !self.needs_reset {
            return steps;
        }
        match self.store.list() {
            Ok(listing) => {
                if has_lost_objects {
                    let message = format!("some objects of {} are no longer watched", self.store.key());
                    steps.push(Step::Lost { code: 410, message });
                }
                steps.push(Step::Reset(listing.to_vec()));
                (self.has_reset, self.needs_reset, self.has_complained) = (true, false, false);
            }
            Err(error) => {
                let is_news = has_lost_objects
                    || (!self.has_complained && error.state() != Some(crate::State::Loading));
                self.has_complained |= is_news;
                steps.extend(
                    is_news.then(|| Step::Lost { code: error.http_hint(), message: error.to_string() }),
                );
            }
        }
        steps
    }
}

//! Finds the objects that refer to an object, using the indexes of the kinds that could.

use kubecache_store::{Filter, Object, internal::selecting};

use super::{Followed, Graph, outgoing::references};
use crate::{
    Direction, Edges, End,
    edge::Doubts,
    referrer::{Aim, Referrer, TargetKind, answers_to_uid, group_of, is_same_kind},
    relations::Indexed,
    selected::Question,
};

impl Graph {
    /// Adds the incoming edges of `object`, through the pointers for which `is_wanted` returns `true`. It is
    /// called with each pointer's referrer, and the pointer's index there.
    pub(crate) fn add_incoming<K>(
        &self,
        object: &Object<K>,
        is_wanted: impl Fn(&Referrer, usize) -> bool,
        edges: &mut Edges,
    ) {
        for followed in &*self.followed {
            let (indexed, position) = (&self.relations.0[followed.referrer], followed.position);
            let (referrer, pointer) = (&*indexed.referrer, &indexed.referrer.pointers[position]);
            if !is_wanted(referrer, position) {
                continue;
            }
            // A cached answer also proves that the object is of the right kind. Looking that up would cost a
            // CPU cache miss, which is as much as the whole answer.
            let is_recalled = self.recall_selecting(followed, object, edges);
            if is_recalled && !pointer.by_name {
                continue;
            }
            let (kind, index, doubts) =
                (object.collection().resource(), indexed.index.name(), &mut edges.doubts);
            let found = match &pointer.to {
                TargetKind::Fixed(to) if !is_same_kind(to, kind) => continue,
                TargetKind::Stated(is_expected) if is_expected(kind) => {
                    self.events_or_autoscalers(indexed, position, &object.untyped(), doubts)
                }
                // This kind is an unlikely target. Search anyway, but report no gap if the referrers cannot
                // be read.
                TargetKind::Stated(_) => {
                    self.events_or_autoscalers(indexed, position, &object.untyped(), &mut Doubts::default())
                }
                TargetKind::Fixed(_) if pointer.by_name => {
                    let filter = Filter::default()
                        .index(index, referrer.name_key(position, object.namespace(), object.name()));
                    let namespace = Some(object.namespace())
                        .filter(|name| !name.is_empty() && !referrer.names_namespace(position));
                    self.stores.search(&referrer.resource, namespace, filter, doubts)
                }
                TargetKind::Fixed(_) => Vec::new(),
            };
            let is_selectable = pointer.by_selector && matches!(pointer.to, TargetKind::Fixed(_));
            let selecting =
                (is_selectable && !is_recalled).then(|| self.find_selecting(followed, object, doubts));
            for other in found.into_iter().chain(selecting.into_iter().flatten()) {
                edges.push(&pointer.relation, Direction::In, End::found(other));
            }
        }
    }

    /// Adds the edges of the objects that select `object`, if that answer is cached.
    fn recall_selecting<K>(&self, followed: &Followed, object: &Object<K>, edges: &mut Edges) -> bool {
        let (indexed, position) = (&self.relations.0[followed.referrer], followed.position);
        let relation = &indexed.referrer.pointers[position].relation;
        let (Some(answers), Some(write_counts)) = (&indexed.selected_by, &followed.write_counts) else {
            return false;
        };
        let add = |other| edges.push(relation, Direction::In, End::found(other));
        answers.recall(&Question { write_counts, position, selected: object }, add)
    }

    fn find_selecting<K>(&self, followed: &Followed, object: &Object<K>, doubts: &mut Doubts) -> Vec<Object> {
        self.selecting_for_certain(followed, object).unwrap_or_else(|| {
            let Indexed { referrer, index, .. } = &self.relations.0[followed.referrer];
            let prefix = referrer.selector_prefix(followed.position, object.namespace());
            let filter = selecting(Filter::default(), index.name(), prefix, &object.untyped());
            let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
            self.stores.search(&referrer.resource, namespace, filter, doubts)
        })
    }

    /// The fast path for the usual case, in which a single ready store of a cache has the whole answer. It
    /// also caches the answer. In any other case it returns `None`, and the caller must search and collect
    /// the gaps.
    fn selecting_for_certain<K>(&self, followed: &Followed, object: &Object<K>) -> Option<Vec<Object>> {
        let (indexed, position) = (&self.relations.0[followed.referrer], followed.position);
        let referrer =
            Some(&*indexed.referrer).filter(|referrer| referrer.selects_in_own_namespace(position))?;
        let (_, store) = self.stores.holding(&referrer.resource)?.only_whole_store()?;
        // Take the mark before the read, so that a write between the two makes the cached answer invalid.
        let marked = followed.write_counts.as_ref().map(|counts| (counts, counts.mark(object.namespace())));
        let prefix = referrer.selector_prefix(position, object.namespace());
        let found = store.selecting_if_certain(indexed.index.name(), &prefix, &object.untyped())?;
        if let Some((answers, (write_counts, mark))) = indexed.selected_by.as_ref().zip(marked) {
            answers.remember(&Question { write_counts, position, selected: object }, mark, &found);
        }
        Some(found)
    }

    /// Finds the Events or autoscalers that refer to `object`. Their index keys hold only a kind and a name,
    /// so the group, namespace and uid are checked here.
    fn events_or_autoscalers(
        &self,
        indexed: &Indexed,
        position: usize,
        object: &Object,
        doubts: &mut Doubts,
    ) -> Vec<Object> {
        let filter = Filter::default()
            .index(indexed.index.name(), Referrer::stated_key(position, object.kind(), object.name()));
        let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
        let mut found = self.stores.search(&indexed.referrer.resource, namespace, filter, doubts);
        let is_meant = |aim: &Aim| {
            matches!(aim, Aim::Stated(target) if target.group == object.collection().resource().group()
                && namespace.is_none_or(|namespace| target.namespace == namespace)
                && answers_to_uid(object, &target.uid))
        };
        found.retain(|other| {
            references(&indexed.referrer, other).is_ok_and(|all| all.iter().any(|one| is_meant(&one.aim)))
        });
        found
    }

    pub(crate) fn add_children<K>(&self, object: &Object<K>, edges: &mut Edges) {
        let Some(relation) = self.owner.as_ref().filter(|_| !object.uid().is_empty()) else { return };
        let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
        let identity = (object.uid(), object.name(), object.kind(), object.collection().resource().group());
        let is_child = |child: &Object| {
            child.owners().any(|it| (it.uid(), it.name(), it.kind(), group_of(it.api_version())) == identity)
        };
        // A namespaced object can only own objects in its own namespace.
        for stores in
            self.stores.iter().filter(|stores| namespace.is_none() || stores.resource.is_namespaced())
        {
            let found = stores.search(namespace, Filter::default().owner(object.uid()), &mut edges.doubts);
            for child in found.into_iter().filter(is_child) {
                edges.push(relation, Direction::In, End::found(child));
            }
        }
    }
}

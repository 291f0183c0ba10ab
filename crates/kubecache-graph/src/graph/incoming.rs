//! Finds the objects that refer to an object, using the indexes of the kinds that could.

use kubecache_store::{Filter, Object, internal::selecting};

use super::{Graph, outgoing::references};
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
        let kind = object.collection().resource();
        for (indexed, position, pointer) in
            self.pointers().filter(|(it, position, _)| is_wanted(&it.referrer, *position))
        {
            let (referrer, index, doubts) = (&*indexed.referrer, indexed.index.name(), &mut edges.doubts);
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
            if pointer.by_selector && matches!(pointer.to, TargetKind::Fixed(_)) {
                self.add_selecting(indexed, position, object, edges);
            }
            for other in found {
                edges.push(&pointer.relation, Direction::In, End::found(other));
            }
        }
    }

    fn add_selecting<K>(&self, indexed: &Indexed, position: usize, object: &Object<K>, edges: &mut Edges) {
        let (referrer, relation) = (&*indexed.referrer, &indexed.referrer.pointers[position].relation);
        let add = |other| edges.push(relation, Direction::In, End::found(other));
        if self.selecting_for_certain(indexed, position, object, add).is_some() {
            return;
        }
        let prefix = referrer.selector_prefix(position, object.namespace());
        let filter = selecting(Filter::default(), indexed.index.name(), prefix, &object.untyped());
        let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
        for other in self.stores.search(&referrer.resource, namespace, filter, &mut edges.doubts) {
            edges.push(relation, Direction::In, End::found(other));
        }
    }

    /// The fast path for the usual case, in which a single ready store of a cache has the whole answer.
    /// Passes the selecting objects to `take`. In any other case it returns `None`, and the caller must
    /// search and collect the gaps.
    fn selecting_for_certain<K>(
        &self,
        indexed: &Indexed,
        position: usize,
        object: &Object<K>,
        mut take: impl FnMut(Object),
    ) -> Option<()> {
        let (referrer, answers) = (&*indexed.referrer, indexed.selected_by.as_ref()?);
        let (collection, store) = self.stores.holding(&referrer.resource)?.only_whole_store()?;
        // Answers are cached below, and a sensitive object must not be kept anywhere but in its store.
        if collection.is_sensitive() || !referrer.selects_in_own_namespace(position) {
            return None;
        }
        let question =
            Question { collection, revision: store.revision_if_ready()?, position, selected: object };
        if !answers.recall(&question, &mut take) {
            let prefix = referrer.selector_prefix(position, object.namespace());
            let found =
                store.selecting_at(question.revision, indexed.index.name(), &prefix, &object.untyped())?;
            answers.remember(&question, &found);
            found.into_iter().for_each(take);
        }
        Some(())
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

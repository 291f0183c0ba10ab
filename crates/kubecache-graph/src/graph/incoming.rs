//! What points at an object, which is looked up in the indexes of the kinds that could.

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
    /// Through the pointers for which `is_wanted` holds. It gets each one's referrer and position.
    pub(crate) fn add_incoming(
        &self,
        object: &Object,
        is_wanted: impl Fn(&Referrer, usize) -> bool,
        edges: &mut Edges,
    ) {
        let (kind, own_namespace) =
            (object.collection().resource(), Some(object.namespace()).filter(|name| !name.is_empty()));
        for (indexed, position, pointer) in
            self.pointers().filter(|(it, position, _)| is_wanted(&it.referrer, *position))
        {
            let (referrer, index, doubts) = (&*indexed.referrer, indexed.index.name(), &mut edges.doubts);
            let found = match &pointer.to {
                TargetKind::Fixed(to) if !is_same_kind(to, kind) => continue,
                TargetKind::Stated(is_expected) if is_expected(kind) => {
                    self.events_or_autoscalers(indexed, position, object, doubts)
                }
                // An odd target is still found, but nobody is warned that it might be one.
                TargetKind::Stated(_) => {
                    self.events_or_autoscalers(indexed, position, object, &mut Doubts::default())
                }
                TargetKind::Fixed(_) if pointer.by_name => {
                    let filter = Filter::default()
                        .index(index, referrer.name_key(position, object.namespace(), object.name()));
                    let namespace = own_namespace.filter(|_| !referrer.names_namespace(position));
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

    fn add_selecting(&self, indexed: &Indexed, position: usize, object: &Object, edges: &mut Edges) {
        let (referrer, relation) = (&*indexed.referrer, &indexed.referrer.pointers[position].relation);
        let ready_store = || self.stores.holding(&referrer.resource)?.only_store_if_ready();
        let question = |(collection, revision)| Question { collection, revision, position, selected: object };
        let memory =
            indexed.selected_by.as_ref().and_then(|answers| Some((answers, question(ready_store()?))));
        let add = |other| edges.push(relation, Direction::In, End::found(other));
        if memory.as_ref().is_some_and(|(answers, question)| answers.recall(question, add)) {
            return;
        }
        let prefix = referrer.selector_prefix(position, object.namespace());
        let filter = selecting(Filter::default(), indexed.index.name(), prefix, object);
        let (namespace, gaps_before) =
            (Some(object.namespace()).filter(|name| !name.is_empty()), edges.doubts.gaps.len());
        let found = self.stores.search(&referrer.resource, namespace, filter, &mut edges.doubts);
        // The store may have changed during the search.
        if let Some((answers, question)) =
            memory.filter(|(_, asked)| ready_store().is_some_and(|(_, now)| now == asked.revision))
            && edges.doubts.gaps.len() == gaps_before
            && edges.doubts.stale.is_none()
        {
            answers.remember(&question, &found);
        }
        found.into_iter().for_each(|other| edges.push(relation, Direction::In, End::found(other)));
    }

    /// The Events or autoscalers that mean `object`. Their keys hold only a kind and a name, so the rest is checked here.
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

    pub(crate) fn add_children(&self, object: &Object, edges: &mut Edges) {
        let Some(relation) = self.owner.as_ref().filter(|_| !object.uid().is_empty()) else { return };
        let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
        let identity = (object.uid(), object.name(), object.kind(), object.collection().resource().group());
        let is_child = |child: &Object| {
            child.owners().any(|it| (it.uid(), it.name(), it.kind(), group_of(it.api_version())) == identity)
        };
        // What is in a namespace cannot own what is outside it.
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

//! Finds the objects that an object refers to, by reading the object itself.

use kubecache_store::{Filter, Object, ReadError, Resource, internal::object_failed};

use super::{Graph, stores::by_name};
use crate::{
    Direction, Edges, End,
    edge::Doubts,
    referrer::{Aim, Reference, Referrer, TargetKind, group_of, is_same_kind},
};

/// Reads the references of `object`, and turns a failure into a gap. This may run the user's code.
pub(super) fn references(referrer: &Referrer, object: &Object) -> Result<Vec<Reference>, ReadError> {
    let read = match referrer.can_be_read_in(object.collection()) {
        true => object.collection().guard("relation", || referrer.references(object)),
        false => Some(Err("only its metadata is cached".into())),
    };
    let problem = |detail: &str| {
        format!(
            "what {} points at cannot be read ({detail}); mend the object, its entry or the relation",
            object.key()
        )
    };
    match read {
        Some(Ok(references)) => Ok(references),
        failed => Err(object_failed(object, problem, failed.and_then(Result::err))),
    }
}

impl Graph {
    pub(crate) fn add_outgoing(&self, object: &Object, edges: &mut Edges) {
        for (relation, owner) in
            self.owner.iter().flat_map(|relation| object.owners().map(move |owner| (relation, owner)))
        {
            let kind = (group_of(owner.api_version()), owner.kind());
            let end = self.find(kind, object.namespace(), owner.name(), owner.uid(), &mut edges.doubts);
            edges.push(relation, Direction::Out, end);
        }
        let is_its_kind = |position: &usize| {
            is_same_kind(&self.relations.0[*position].referrer.resource, object.collection().resource())
        };
        let mut referrers: Vec<_> =
            self.followed.iter().map(|followed| followed.referrer).filter(is_its_kind).collect();
        referrers.dedup();
        let is_followed = |referrer, pointer| {
            self.followed.iter().any(|it| (it.referrer, it.position) == (referrer, pointer))
        };
        for position in referrers {
            let referrer = &self.relations.0[position].referrer;
            match references(referrer, object) {
                Ok(references) => {
                    for reference in references.into_iter().filter(|it| is_followed(position, it.pointer)) {
                        self.follow(object, referrer, reference, edges);
                    }
                }
                Err(gap) => edges.doubts.gaps.push(gap),
            }
        }
    }

    fn follow(&self, object: &Object, referrer: &Referrer, reference: Reference, edges: &mut Edges) {
        let (pointer, doubts) = (&referrer.pointers[reference.pointer], &mut edges.doubts);
        let ends = match (reference.aim, &pointer.to) {
            (Aim::Stated(it), _) => {
                vec![self.find((&it.group, &it.kind), &it.namespace, &it.name, &it.uid, doubts)]
            }
            (Aim::Name { namespace, name }, TargetKind::Fixed(to)) => {
                vec![self.find(
                    (to.group(), to.kind()),
                    namespace.as_deref().unwrap_or(object.namespace()),
                    &name,
                    "",
                    doubts,
                )]
            }
            (Aim::Selector(selector), TargetKind::Fixed(to)) => {
                let namespace =
                    referrer.selects_in_own_namespace(reference.pointer).then(|| object.namespace());
                self.stores
                    .search(to, namespace, Filter::default().labels(selector), doubts)
                    .into_iter()
                    .map(End::found)
                    .collect()
            }
            (_, TargetKind::Stated(_)) => Vec::new(),
        };
        for end in ends {
            edges.push(&pointer.relation, Direction::Out, end);
        }
    }

    fn find(
        &self,
        (group, kind): (&str, &str),
        namespace: &str,
        name: &str,
        uid: &str,
        doubts: &mut Doubts,
    ) -> End {
        if let Some(stores) = self.stores.of(group, kind) {
            return stores.find(namespace, name, uid, doubts);
        }
        let known = self.relations.kind_called(group, kind);
        let namespace = if known.is_none_or(Resource::is_namespaced) { namespace } else { "" };
        let spelling =
            known.map_or_else(|| format!("{kind}.{group}").trim_end_matches('.').into(), Resource::to_string);
        by_name(group, kind, namespace, name, Some(ReadError::kind_not_watched(&spelling)))
    }
}

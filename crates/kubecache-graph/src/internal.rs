//! What the other kubecache crates need, and users do not. It may change in any release.

use std::sync::Arc;

use kubecache_store::{
    Collection, Index, Object, ObjectKey, ReadError, ReadErrorKind, Resource, StoreReader,
};

use crate::{
    Graph, Relations,
    referrer::{is_same_kind, is_stand_in},
    relations::Indexed,
    relations::OWNER,
};

/// Returns the indexes that an entry needs. If its kind is not known yet, returns every index that it might
/// need.
pub fn indexes_for_entry(relations: &Relations, collection: &Collection, is_kind_known: bool) -> Vec<Index> {
    relations.indexes_in(collection, is_kind_known)
}

/// The names of the relations, other than `owner`, by which objects of `from` are expected to refer to
/// objects of `to`.
pub fn relations_between<'r>(relations: &'r Relations, from: &Resource, to: &Resource) -> Vec<&'r str> {
    let referrers =
        relations.0.iter().map(|indexed| &indexed.referrer).filter(|it| is_same_kind(&it.resource, from));
    let pointers =
        referrers.flat_map(|referrer| &referrer.pointers).filter(|pointer| pointer.is_meant_for(to));
    pointers.map(|pointer| &*pointer.relation).collect()
}

/// Checks that `relation` connects the two kinds, in either direction. A kind that is not known yet passes.
///
/// # Errors
/// If it does not.
pub fn check_relation(relations: &Relations, relation: &str, kinds: [&Resource; 2]) -> Result<(), ReadError> {
    drop(Graph::new(relations, []).only([relation])?);
    let [one, other] = kinds;
    let mut between =
        [relations_between(relations, one, other), relations_between(relations, other, one), vec![OWNER]]
            .concat();
    if between.contains(&relation) || kinds.into_iter().any(is_stand_in) {
        return Ok(());
    }
    between.dedup();
    let problem = format!("`{relation}` does not join {one} and {other}; use one of {}", between.join(", "));
    Err(ReadError::new(ReadErrorKind::InvalidQuery, "relations", problem))
}

/// Returns the keys of the objects in `store` that `relation` connects with `other`, in either direction.
/// Objects that could not be indexed are included, because they might be connected. Objects that the store
/// does not hold, or cannot read now, are left out.
///
/// # Errors
/// If the related objects cannot be narrowed down, so that any object in the store might be one.
pub fn related_keys(
    relations: &Relations,
    relation: &str,
    store: Arc<dyn StoreReader>,
    other: &Object,
) -> Result<Vec<ObjectKey>, ReadError> {
    let entry = store.collection().key().to_owned();
    let edges = Graph::new(relations, [store]).only([relation])?.allow_gaps().of(other)?;
    let mut keys: Vec<_> = edges.iter().filter_map(|edge| edge.end().object()).map(Object::key).collect();
    for gap in edges.gaps() {
        match gap.kind() {
            ReadErrorKind::IndexFailed if gap.entry() == entry => keys.extend(gap.object().cloned()),
            ReadErrorKind::IndexBuilding | ReadErrorKind::UnknownIndex | ReadErrorKind::ObjectFailed => {
                return Err(gap.clone());
            }
            _ => {}
        }
    }
    Ok(keys)
}

/// Whether this is a stable version of a built-in kind. If a server does not serve such a resource, it has no
/// objects of that kind. For any other resource, it might serve them in another version.
pub fn is_stable_built_in(resource: &Resource) -> bool {
    !["alpha", "beta"].iter().any(|stage| resource.version().contains(stage))
        && Collection::new("", resource.clone()).reads_protobuf()
}

/// Returns a copy of the relations that caches the answers of selector lookups. Use one copy for each cache.
pub fn remembering(relations: &Relations) -> Relations {
    let own = |indexed: &Indexed| Indexed { selected_by: Some(Arc::default()), ..indexed.clone() };
    Relations(relations.0.iter().map(own).collect())
}

/// Clears those cached answers, which releases the objects in them.
pub fn forget_answers(relations: &Relations) {
    relations.0.iter().flat_map(|indexed| &indexed.selected_by).for_each(|answers| answers.forget());
}

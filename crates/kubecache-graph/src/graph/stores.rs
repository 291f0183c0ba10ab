//! Reads the objects of a kind. The kind may be in no store, or in several that each hold a part of it.

use std::sync::Arc;

use kubecache_store::{
    Collection, Filter, Listing, Object, ReadError, ReadErrorKind, Resource, StoreReader,
    internal::check_absence,
};

use crate::{
    End,
    edge::{Doubts, FullName, Known},
    internal::is_stable_built_in,
    referrer::{answers_to_uid, is_same_kind, is_stand_in},
};

pub(crate) struct StoresByKind {
    kinds: Vec<KindStores>,
    /// The stores whose kinds discovery had not resolved when this was built.
    stand_ins: Vec<Arc<dyn StoreReader>>,
}

pub(crate) struct KindStores {
    pub(crate) resource: Resource,
    /// Stores without selectors come first. Within each group, those with whole objects come before
    /// metadata-only ones.
    stores: Vec<(Arc<Collection>, Arc<dyn StoreReader>)>,
}

fn has_selectors(collection: &Collection) -> bool {
    !(collection.labels().is_empty()
        && collection.fields().is_empty()
        && collection.local_fields().is_empty())
}

fn selectors_gap(collection: &Collection) -> Option<ReadError> {
    let problem = "its entry's selectors leave objects out; watch the kind without them";
    has_selectors(collection)
        .then(|| ReadError::new(ReadErrorKind::KindNotWatched, collection.key(), problem))
}

/// Whether `gap` means that the server does not serve the kind in any version, so that no such objects exist.
fn is_absent(gap: &ReadError, collection: &Collection) -> bool {
    gap.kind() == ReadErrorKind::NotServed
        && (collection.resource().version().is_empty() || is_stable_built_in(collection.resource()))
}

impl StoresByKind {
    pub(super) fn new(stores: impl IntoIterator<Item = Arc<dyn StoreReader>>) -> Self {
        let mut kinds = Vec::<KindStores>::new();
        for store in stores {
            let collection = store.collection();
            match kinds.iter_mut().find(|kind| is_same_kind(&kind.resource, collection.resource())) {
                Some(kind) => {
                    kind.stores.push((collection, store));
                    kind.stores.sort_by_key(|(collection, _)| {
                        (has_selectors(collection), collection.is_metadata_only())
                    });
                }
                None => kinds.push(KindStores {
                    resource: collection.resource().clone(),
                    stores: vec![(collection, store)],
                }),
            }
        }
        let unknown = kinds.iter().filter(|kind| is_stand_in(&kind.resource));
        Self {
            stand_ins: unknown.flat_map(|kind| &kind.stores).map(|(_, store)| store.clone()).collect(),
            kinds,
        }
    }

    /// If discovery has since resolved the kind of a store, returns the stores grouped by their current
    /// kinds.
    pub(super) fn regrouped(&self) -> Option<Self> {
        let is_outdated = self.stand_ins.iter().any(|store| !is_stand_in(store.collection().resource()));
        is_outdated.then(|| {
            Self::new(self.kinds.iter().flat_map(|kind| &kind.stores).map(|(_, store)| store.clone()))
        })
    }

    pub(super) fn frozen(&self) -> Self {
        Self::new(self.kinds.iter().flat_map(|kind| &kind.stores).map(|(_, store)| store.freeze()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &KindStores> {
        self.kinds.iter()
    }

    pub(crate) fn of(&self, group: &str, kind: &str) -> Option<&KindStores> {
        self.kinds.iter().find(|known| known.resource.kind() == kind && known.resource.group() == group)
    }

    /// Finds the stores of `kind`. This includes an entry that was given as `plural.group` and is not
    /// resolved, because it is still loading or is not served.
    pub(crate) fn holding(&self, kind: &Resource) -> Option<&KindStores> {
        let stands_in = |known: &&KindStores| {
            known.resource.version().is_empty() && known.resource.plural() == kind.to_string()
        };
        self.kinds
            .iter()
            .find(|known| is_same_kind(&known.resource, kind))
            .or_else(|| self.kinds.iter().find(stands_in))
    }

    /// [`KindStores::search`], with a gap if `kind` is not watched.
    pub(crate) fn search(
        &self,
        kind: &Resource,
        namespace: Option<&str>,
        filter: Filter,
        doubts: &mut Doubts,
    ) -> Vec<Object> {
        match self.holding(kind) {
            Some(stores) => stores.search(namespace, filter, doubts),
            None => {
                doubts.gaps.push(ReadError::kind_not_watched(&kind.to_string()));
                Vec::new()
            }
        }
    }
}

impl KindStores {
    /// The store, if there is only one and it holds every object of the namespaces that it watches.
    pub(crate) fn only_whole_store(&self) -> Option<&(Arc<Collection>, Arc<dyn StoreReader>)> {
        let [only @ (collection, _)] = &self.stores[..] else { return None };
        (!has_selectors(collection) && collection.shard().is_none()).then_some(only)
    }

    /// Runs `filter` in one namespace, or in all, and returns the answer of the first store that has no gaps.
    /// If every store has gaps, returns the union of their answers, and reports the gaps of the first.
    pub(crate) fn search(&self, namespace: Option<&str>, filter: Filter, doubts: &mut Doubts) -> Vec<Object> {
        let namespace = namespace.filter(|_| self.resource.is_namespaced());
        let filter = namespace.iter().fold(filter, |filter, &namespace| filter.namespaces([namespace]));
        let (mut objects, mut first_gaps) = (Vec::new(), None);
        for (collection, store) in &self.stores {
            let listing = match store.select(&filter) {
                Ok(listing) => listing,
                Err(error) => {
                    first_gaps.get_or_insert_with(|| vec![explained(error, collection)]);
                    continue;
                }
            };
            doubts.note_stale(listing.stale());
            let gaps = gaps_of(&listing, collection, namespace);
            if gaps.is_empty() {
                return listing.into_iter().collect();
            }
            objects.extend(listing);
            first_gaps.get_or_insert(gaps);
        }
        doubts.gaps.extend(first_gaps.into_iter().flatten());
        objects
            .sort_by(|left, right| (left.namespace(), left.name()).cmp(&(right.namespace(), right.name())));
        objects.dedup_by(|left, right| left.key() == right.key());
        objects
    }

    /// Looks up one object by name. Unless `uid` is empty, an object with a different uid counts as missing.
    pub(crate) fn find(&self, namespace: &str, name: &str, uid: &str, doubts: &mut Doubts) -> End {
        let namespace = if self.resource.is_namespaced() { namespace } else { "" };
        let mut why_unknown = None;
        for (collection, store) in &self.stores {
            let found = match store.get(namespace, name) {
                Ok(None) if has_selectors(collection) => selectors_gap(collection).map_or(Ok(None), Err),
                Err(error) if is_absent(&error, collection) => Ok(None),
                other => other,
            };
            let found = match found {
                Ok(found) => found.filter(|found| answers_to_uid(found, uid)),
                Err(error) => {
                    why_unknown.get_or_insert(error);
                    continue;
                }
            };
            let states = store.select(&Filter::default().namespaces([namespace]).limit(0));
            doubts.note_stale(states.as_ref().ok().and_then(Listing::stale));
            match found {
                Some(object) => return End::found(object),
                None => why_unknown = None,
            }
            break;
        }
        by_name(self.resource.group(), self.resource.kind(), namespace, name, why_unknown)
    }
}

pub(super) fn by_name(
    group: &str,
    kind: &str,
    namespace: &str,
    name: &str,
    why_unknown: Option<ReadError>,
) -> End {
    let name =
        FullName { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() };
    End(Known::ByName(Box::new(name), why_unknown))
}

/// Returns the listing's own gaps, plus gaps for what its store leaves out by design: other namespaces, other
/// shards, and objects outside its selectors.
fn gaps_of(listing: &Listing, collection: &Collection, namespace: Option<&str>) -> Vec<ReadError> {
    let mut gaps: Vec<_> = listing.gaps().iter().filter(|gap| !is_absent(gap, collection)).cloned().collect();
    if gaps.len() < listing.gaps().len() {
        return gaps;
    }
    let is_whole_readable = gaps.iter().all(|gap| gap.object().is_some());
    if is_whole_readable && namespace.is_none() && !listing.coverage().cluster_wide {
        let problem =
            "it can be read only in some namespaces, and the others matter here too; read it cluster-wide";
        gaps.push(ReadError::new(ReadErrorKind::NamespaceNotWatched, collection.key(), problem));
    }
    gaps.extend(selectors_gap(collection));
    gaps.extend(if namespace.is_none() {
        ReadError::of_shard(collection)
    } else {
        check_absence(collection).err()
    });
    gaps
}

fn explained(error: ReadError, collection: &Collection) -> ReadError {
    let problem = match error.kind() {
        ReadErrorKind::UnknownIndex if collection.is_metadata_only() => {
            "only its metadata is cached, so what it points at is not known; store it in full"
        }
        ReadErrorKind::UnknownIndex => {
            "its relations are not indexed; give them to the cache's builder with `relations`"
        }
        _ => return error,
    };
    ReadError::new(error.kind(), collection.key(), problem)
}

//! Reads a partition, and reports as gaps whatever it cannot answer for.

use std::{collections::BTreeSet, sync::Arc};

use kubecache_codec::internal::why_never_found;

use super::PartitionView;
use crate::{
    Collection, Coverage, FieldSelector, Filter, Index, IndexKey, Listing, Object, PartitionStatus,
    ReadError, ReadErrorKind, State, StoreReader,
    field_selector::resolve_server_alias,
    filter::{Lookup, LookupBy},
    internal::{NO_NAMESPACE, check_absence},
    tables::{Conditions, IndexId, Wanted},
};

impl StoreReader for PartitionView {
    fn collection(&self) -> Arc<Collection> {
        self.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        vec![self.status()]
    }

    #[inline]
    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        let namespace = if self.collection.resource().is_namespaced() {
            self.check_namespace(namespace)?;
            namespace
        } else {
            self.check_whole()?;
            ""
        };
        match self.tables.find(namespace, name) {
            Some((_, object)) => Ok(Some(object.clone())),
            None => check_absence(&self.collection).map(|()| None),
        }
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        self.check_fields(&filter.fields)?;
        let lookups =
            filter.lookups.iter().map(|lookup| self.resolve(lookup)).collect::<Result<Vec<_>, _>>()?;
        let mut listing = Listing::empty(Coverage::new(&self.collection, &[]));
        let namespaces = self.readable_part(filter, &mut listing);
        if namespaces.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(listing);
        }
        for (lookup, &(index, _)) in filter.lookups.iter().zip(&lookups) {
            if let Err(building) = self.check_built(&lookup.index, index) {
                listing.gaps.push(building);
                return Ok(listing);
            }
            let IndexId::Named(position) = index else { continue };
            let is_asked_for = |object: &&Object| {
                namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(object.namespace()))
                    && filter.labels.matches(object.labels())
                    && filter.uids.iter().all(|uid| uid == object.uid())
            };
            let failed = self.tables.failed(position).filter(is_asked_for);
            listing.gaps.extend(failed.map(|object| ReadError::index_failed(&lookup.index, object)));
        }
        if filter.fields.is_empty() {
            self.search(filter, namespaces.as_ref(), lookups, &mut listing);
        } else {
            self.search_by_fields(filter, namespaces.as_ref(), &lookups, &mut listing);
        }
        listing.stale = Some(self.health_of_known()).filter(|health| health.state() == State::Stale);
        match namespaces.or_else(|| Some([self.namespace()?.to_owned()].into())) {
            Some(mut namespaces) => {
                namespaces.retain(|name| name != NO_NAMESPACE && !self.collection.is_in_another_shard(name));
                listing.coverage.namespaces = namespaces;
            }
            None => listing.coverage.cluster_wide = true,
        }
        Ok(listing)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        let id = self.find_index(index)?;
        self.check_whole()?;
        self.check_built(index, id)?;
        if let IndexId::Named(position) = id
            && let Some(object) = self.tables.failed(position).next()
        {
            return Err(ReadError::index_failed(index, object));
        }
        Ok(self.tables.values(id))
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        Arc::new(self.clone())
    }

    fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::new(&self.collection, std::slice::from_ref(&self.status));
        coverage.namespaces.extend(self.inherited.iter().cloned());
        coverage
    }
}

impl PartitionView {
    /// The keys that the objects of one namespace have in an index.
    pub(crate) fn index_values_of(
        &self,
        index: &str,
        namespace: &str,
    ) -> Result<BTreeSet<IndexKey>, ReadError> {
        let id = self.find_index(index)?;
        self.check_namespace(namespace)?;
        self.check_built(index, id)?;
        self.tables.values_in(id, namespace).map_err(|failed| ReadError::index_failed(index, failed))
    }

    /// See [`StoreReader::selecting_if_certain`].
    pub(crate) fn selecting_if_certain(
        &self,
        index: &str,
        leading: &IndexKey,
        selected: &Object,
    ) -> Option<Vec<Object>> {
        let IndexId::Named(position) = IndexId::find(self.tables.definitions(), index)? else { return None };
        let is_certain = self.state() == State::Ready
            && self.check_namespace(selected.namespace()).is_ok()
            && !self.tables.is_building(position)
            && self.tables.failed(position).next().is_none();
        is_certain.then(|| self.tables.objects_selecting(IndexId::Named(position), leading, selected))
    }

    /// Fills in the listing's page of objects. Also sets the total if that is cheap to find, and otherwise
    /// leaves a closure that counts it on demand.
    fn search(
        &self,
        filter: &Filter,
        namespaces: Option<&BTreeSet<String>>,
        lookups: Vec<(IndexId, Wanted)>,
        listing: &mut Listing,
    ) {
        let conditions = Conditions { labels: &filter.labels, lookups: &lookups, uids: &filter.uids };
        let mut search = self.tables.search(conditions, namespaces);
        let cheap_total = search.cheap_total();
        let limit = filter.limit.unwrap_or(usize::MAX);
        let is_searched = limit > 0 || filter.asks_for_more;
        listing.objects.reserve_exact(cheap_total.unwrap_or(0).min(limit));
        if filter.limit.is_none() {
            search.for_all_hits(filter.after.as_ref(), |object| listing.objects.push(object.clone()));
        } else if is_searched {
            search.for_each_hit(filter.after.as_ref(), |object| {
                listing.has_more = listing.objects.len() == limit;
                if !listing.has_more {
                    listing.objects.push(object.clone());
                }
                !listing.has_more
            });
        }
        drop(search);
        let holds_every_hit = is_searched && filter.after.is_none() && !listing.has_more;
        if let Some(total) = cheap_total.or(holds_every_hit.then_some(listing.objects.len())) {
            return listing.total.add(total);
        }
        let (tables, namespaces) = (self.tables.clone(), namespaces.cloned());
        let (labels, uids) = (filter.labels.clone(), filter.uids.clone());
        listing.total.add_when_asked(move || {
            let mut total = 0;
            let conditions = Conditions { labels: &labels, lookups: &lookups, uids: &uids };
            tables.search(conditions, namespaces.as_ref()).for_all_hits(None, |_| total += 1);
            total
        });
    }

    /// Searches with a field selector. It reads every object that meets the other conditions, even outside
    /// the page, because an object that cannot be read must be reported as a gap on every page.
    fn search_by_fields(
        &self,
        filter: &Filter,
        namespaces: Option<&BTreeSet<String>>,
        lookups: &[(IndexId, Wanted)],
        listing: &mut Listing,
    ) {
        let conditions = Conditions { labels: &filter.labels, lookups, uids: &filter.uids };
        let is_selected = filter.fields.as_test_for(self.collection.resource());
        let after = filter.after.as_ref().map(|key| (key.namespace(), key.name()));
        self.tables.search(conditions, namespaces).for_all_hits(None, |object| match is_selected(object) {
            Ok(false) => {}
            Ok(true) => {
                listing.total.add(1);
                if Some(object.sort_key()) > after {
                    listing.has_more = filter.limit == Some(listing.objects.len());
                    if !listing.has_more {
                        listing.objects.push(object.clone());
                    }
                }
            }
            Err(error) => listing.gaps.push(ReadError::object_failed(object, error)),
        });
    }

    fn check_whole(&self) -> Result<(), ReadError> {
        ReadError::of_partition(&self.collection, &self.status).map_or(Ok(()), Err)
    }

    #[inline]
    fn check_namespace(&self, namespace: &str) -> Result<(), ReadError> {
        if namespace.is_empty() || self.namespace().is_some_and(|own| own != namespace) {
            return Err(ReadError::namespace_not_watched(&self.collection, namespace));
        }
        if self.collection.is_in_another_shard(namespace)
            && let Some(error) = ReadError::of_shard(&self.collection)
        {
            return Err(error.in_namespace(Some(namespace)));
        }
        if self.knows(namespace) { Ok(()) } else { self.check_whole() }
    }

    /// Returns the namespaces to search, or `None` for everything that the partition holds. Those that cannot
    /// be read are added to the listing as gaps.
    fn readable_part(&self, filter: &Filter, listing: &mut Listing) -> Option<BTreeSet<String>> {
        let mut add_gap = |gap: ReadError| {
            listing
                .coverage
                .denied
                .extend(gap.namespace().filter(|_| gap.kind() == ReadErrorKind::Forbidden).map(Into::into));
            if !listing.gaps.contains(&gap) {
                listing.gaps.push(gap);
            }
        };
        match filter.namespaces.as_ref().filter(|_| self.collection.resource().is_namespaced()) {
            Some(asked) => Some(
                asked
                    .iter()
                    .filter(|namespace| self.check_namespace(namespace).map_err(&mut add_gap).is_ok())
                    .cloned()
                    .collect(),
            ),
            None => self.check_whole().map_err(add_gap).err().map(|()| self.inherited.clone()),
        }
    }

    /// Rejects a field that is misspelt or not stored. It would otherwise silently read as missing from every
    /// object.
    fn check_fields(&self, selector: &FieldSelector) -> Result<(), ReadError> {
        let resource = self.collection.resource();
        for path in selector.terms().flat_map(|(path, ..)| resolve_server_alias(resource, path)) {
            let problem = match self.collection.holds(&path) {
                true => why_never_found(resource.api_version(), resource.kind(), &path),
                false => Some(format!("only its metadata is cached; keep `{path}` with `metadata_and`")),
            };
            if let Some(problem) = problem {
                return Err(ReadError::new(ReadErrorKind::InvalidQuery, self.collection.key(), problem));
            }
        }
        Ok(())
    }

    fn check_built(&self, name: &str, index: IndexId) -> Result<(), ReadError> {
        if matches!(index, IndexId::Named(position) if self.tables.is_building(position)) {
            let problem = format!("the index `{name}` is still building; try again shortly");
            return Err(ReadError::new(ReadErrorKind::IndexBuilding, self.collection.key(), problem)
                .in_namespace(self.namespace()));
        }
        Ok(())
    }

    fn find_index(&self, name: &str) -> Result<IndexId, ReadError> {
        let definitions = self.tables.definitions();
        IndexId::find(definitions, name).ok_or_else(|| {
            let known: Vec<_> = definitions
                .iter()
                .map(Index::name)
                .chain([Index::NAMESPACE, Index::OWNER, Index::LABEL])
                .collect();
            let problem = format!("it has no index `{name}`; add it, or use one of {}", known.join(", "));
            ReadError::new(ReadErrorKind::UnknownIndex, self.collection.key(), problem)
        })
    }

    /// Finds a lookup's index, and the keys that it wants there. This may run the user's index closure.
    fn resolve(&self, lookup: &Lookup) -> Result<(IndexId, Wanted), ReadError> {
        let (name, definitions) = (&lookup.index, self.tables.definitions());
        let index = self.find_index(name)?;
        let wanted = match &lookup.by {
            LookupBy::Sharing(object) => {
                let mut keys = index
                    .keys_of(definitions, object)
                    .ok_or_else(|| ReadError::index_failed(name, object))?;
                keys.sort();
                Wanted::AnyOf(keys)
            }
            LookupBy::Selecting(leading, object) => {
                Wanted::AnyOf(self.tables.selectors_matching(index, leading, object))
            }
            LookupBy::Leading(leading) => {
                if let Some(most) =
                    index.components(definitions).filter(|&most| leading.components().count() > most)
                {
                    let problem = format!(
                        "keys of the index `{name}` have {most} component(s); give no more than that"
                    );
                    return Err(ReadError::new(ReadErrorKind::InvalidQuery, self.collection.key(), problem));
                }
                Wanted::Leading(leading.clone())
            }
        };
        Ok((index, wanted))
    }
}

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::RwLock;

use super::{Content, Partition};
use crate::{
    Collection, Coverage, Filter, Index, IndexKey, Listing, Object, PartitionStatus, ReadError,
    ReadErrorKind, State, StoreReader,
    filter::{Lookup, LookupBy},
    tables::{IndexId, Wanted},
};

impl StoreReader for Partition {
    fn collection(&self) -> Arc<Collection> {
        self.collection.clone()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        vec![self.status()]
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Object>, ReadError> {
        let content = self.content.read();
        let namespace = if self.collection.resource().is_namespaced() {
            self.check_namespace(&content, namespace)?;
            namespace
        } else {
            self.check_whole(&content)?;
            ""
        };
        Ok(content.tables.get(namespace, name).cloned())
    }

    fn select(&self, filter: &Filter) -> Result<Listing, ReadError> {
        let definitions = self.definitions();
        let lookups = filter
            .lookups
            .iter()
            .map(|lookup| self.resolve(&definitions, lookup))
            .collect::<Result<Vec<_>, _>>()?;
        let mut listing = Listing::empty(Coverage::new(&self.collection, &[]));
        let content = self.content.read();
        let namespaces = self.readable_part(&content, filter, &mut listing);
        if namespaces.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(listing);
        }
        for (lookup, &(index, _)) in filter.lookups.iter().zip(&lookups) {
            if let Err(building) = self.check_built(&content, &lookup.index, index) {
                listing.gaps.push(building);
                return Ok(listing);
            }
            let is_asked_for = |object: &&Object| {
                namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(object.namespace()))
                    && filter.labels.matches(object.labels())
            };
            let failed = content.tables.failed(index).filter(is_asked_for);
            listing.gaps.extend(failed.map(|object| ReadError::index_failed(&lookup.index, object)));
        }
        content.tables.search(filter, namespaces.as_ref(), &lookups, &mut listing);
        listing.stale = Some(content.health_of_inherited()).filter(|health| health.state() == State::Stale);
        match namespaces.or_else(|| Some([self.namespace.clone()?].into())) {
            Some(namespaces) => listing.coverage.namespaces = namespaces,
            None => listing.coverage.cluster_wide = true,
        }
        Ok(listing)
    }

    fn index_values(&self, index: &str) -> Result<Vec<IndexKey>, ReadError> {
        let content = self.content.read();
        let id = self.find_index(content.tables.definitions(), index)?;
        self.check_whole(&content)?;
        self.check_built(&content, index, id)?;
        Ok(content.tables.values(id))
    }

    fn freeze(&self) -> Arc<dyn StoreReader> {
        let content = RwLock::new(Content { sealed: true, ..self.content.read().clone() });
        Arc::new(Self {
            collection: self.collection.clone(),
            namespace: self.namespace.clone(),
            content,
            listener: None,
        })
    }

    fn coverage(&self) -> Coverage {
        let content = self.content.read();
        let mut coverage = Coverage::new(&self.collection, std::slice::from_ref(&content.status));
        coverage.namespaces.extend(content.inherited.iter().cloned());
        coverage
    }
}

impl Partition {
    fn check_whole(&self, content: &Content) -> Result<(), ReadError> {
        ReadError::of_partition(&self.collection, &content.status).map_or(Ok(()), Err)
    }

    fn check_namespace(&self, content: &Content, namespace: &str) -> Result<(), ReadError> {
        if namespace.is_empty() || self.namespace().is_some_and(|own| own != namespace) {
            return Err(ReadError::namespace_not_watched(&self.collection, namespace));
        }
        if content.knows(namespace) { Ok(()) } else { self.check_whole(content) }
    }

    /// Which namespaces to search, `None` being all that it holds. The rest go into the listing as gaps.
    fn readable_part(
        &self,
        content: &Content,
        filter: &Filter,
        listing: &mut Listing,
    ) -> Option<BTreeSet<String>> {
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
                    .filter(|namespace| {
                        self.check_namespace(content, namespace).map_err(&mut add_gap).is_ok()
                    })
                    .cloned()
                    .collect(),
            ),
            None => self.check_whole(content).map_err(add_gap).err().map(|()| content.inherited.clone()),
        }
    }

    fn check_built(&self, content: &Content, name: &str, index: IndexId) -> Result<(), ReadError> {
        if content.tables.is_building(index) {
            let problem = format!("the index `{name}` is still building; try again shortly");
            return Err(ReadError::new(ReadErrorKind::IndexBuilding, self.collection.key(), problem)
                .in_namespace(self.namespace()));
        }
        Ok(())
    }

    fn find_index(&self, definitions: &[Index], name: &str) -> Result<IndexId, ReadError> {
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

    /// May run the user's code, so no lock may be held.
    fn resolve(&self, definitions: &[Index], lookup: &Lookup) -> Result<(IndexId, Wanted), ReadError> {
        let name = &lookup.index;
        let index = self.find_index(definitions, name)?;
        let wanted = match &lookup.by {
            LookupBy::Sharing(object) => Wanted::AnyOf(
                index.keys_of(definitions, object).ok_or_else(|| ReadError::index_failed(name, object))?,
            ),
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

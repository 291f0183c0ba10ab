//! The rows of a restricted view.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::future::BoxFuture;
use kubecache_diagnostics::Verb;
use kubecache_store::{
    Coverage, Filter, ReadError, ReadErrorKind, StoreReader,
    internal::{Permission, RestrictedReader},
};
use parking_lot::Mutex;

use super::{
    Built, CoverageAndStaleness, Engine, Order, ReadSnapshot, RowMaker, Rows, Settled, UpdateMode,
    covers_nothing, make_row,
};

/// One entry of a restricted view.
pub struct RestrictedStore {
    /// The reader that shows only what the viewer may read.
    pub reader: Arc<RestrictedReader>,
    /// Waits until the viewer's rights are known, and the store can be read or has failed.
    pub settled: Settled,
}

pub(super) struct RestrictedRows<M: RowMaker> {
    store: RestrictedStore,
    source: RowSource<M>,
}

enum RowSource<M: RowMaker> {
    /// The rows of the full store, which all viewers share.
    Shared(Arc<Engine<M>>),
    /// Rows for this viewer alone, because the user's closures must not see objects that the viewer may not
    /// read. Each read computes the rows that it needs.
    Own { maker: Box<dyn Fn() -> Option<M> + Send + Sync>, built: Mutex<Option<Built<M>>> },
}

impl<M: RowMaker> Engine<M> {
    pub(crate) fn sharing(store: RestrictedStore, full: Arc<Self>) -> Arc<Self> {
        Self::restricted(store, RowSource::Shared(full))
    }

    /// `maker` returns `None` until the columns are known.
    pub(crate) fn of_own_rows(
        store: RestrictedStore,
        maker: impl Fn() -> Option<M> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::restricted(store, RowSource::Own { maker: Box::new(maker), built: Mutex::default() })
    }

    fn restricted(store: RestrictedStore, source: RowSource<M>) -> Arc<Self> {
        Arc::new(Self {
            reader: store.reader.clone(),
            update_mode: UpdateMode::Restricted(RestrictedRows { store, source }),
        })
    }
}

impl<M: RowMaker> RestrictedRows<M> {
    pub(super) fn shared(&self) -> Option<&Engine<M>> {
        if let RowSource::Shared(full) = &self.source { Some(full) } else { None }
    }

    pub(super) fn rights_changed(&self) -> BoxFuture<'static, ()> {
        self.store.reader.authorizer().changed()
    }

    pub(super) fn settled(&self, namespace: Option<&str>) -> BoxFuture<'static, ()> {
        (self.store.settled)(namespace)
    }

    pub(super) fn offer(&self, order: Order<M::Value>) {
        match &self.source {
            RowSource::Shared(full) => full.offer(order),
            RowSource::Own { built, .. } => {
                if let Some(built) = &mut *built.lock() {
                    built.rows.adopt(order);
                }
            }
        }
    }

    pub(super) fn read(&self, asked: Option<&BTreeSet<String>>) -> Result<ReadSnapshot<M>, ReadError> {
        let permission = self.store.reader.permission(Verb::List, asked);
        let mut snapshot = match &self.source {
            _ if permission.allows_nothing() => self.nothing(Vec::new()),
            RowSource::Shared(full) => full.read(permission.namespaces())?,
            RowSource::Own { maker, built } => return self.read_own(asked, &permission, maker(), built),
        };
        permission.censor(&mut snapshot.gaps, &mut snapshot.extent.coverage, &mut snapshot.extent.stale);
        if let Some(built) = &mut snapshot.built {
            built.revision = None;
            built.maker.censor();
        }
        Ok(snapshot)
    }

    fn read_own(
        &self,
        asked: Option<&BTreeSet<String>>,
        permission: &Permission,
        maker: Option<M>,
        built: &Mutex<Option<Built<M>>>,
    ) -> Result<ReadSnapshot<M>, ReadError> {
        let listing = permission.select(&Filter::default())?;
        let (mut gaps, coverage) = (listing.gaps().to_vec(), listing.coverage().clone());
        if covers_nothing(&coverage) {
            return Ok(self.nothing(gaps));
        }
        let Some(mut maker) = maker else {
            let problem = "its columns are not known yet; await it, or try again shortly";
            gaps.push(ReadError::new(ReadErrorKind::Loading, self.store.reader.collection().key(), problem));
            return Ok(self.nothing(gaps));
        };
        maker.censor();
        let mut built = built.lock();
        built.take_if(|built| !built.maker.makes_the_same_as(&maker));
        let empty =
            || Built { maker, rows: Rows::default(), revision: None, states: self.store.reader.clone() };
        let built = built.get_or_insert_with(empty);
        built.rows.match_objects(&listing, asked.and(permission.namespaces()), |object| {
            make_row(&built.maker, object.clone())
        });
        Ok(ReadSnapshot {
            built: Some(built.clone()),
            namespaces: permission.namespaces().map(|_| coverage.namespaces.clone()),
            gaps,
            extent: CoverageAndStaleness { coverage, stale: listing.stale().cloned() },
        })
    }

    fn nothing(&self, gaps: Vec<ReadError>) -> ReadSnapshot<M> {
        let coverage = Coverage::new(&self.store.reader.collection(), &[]);
        ReadSnapshot {
            built: None,
            namespaces: None,
            gaps,
            extent: CoverageAndStaleness { coverage, stale: None },
        }
    }
}

impl fmt::Debug for RestrictedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RestrictedStore").field(&self.reader).finish()
    }
}

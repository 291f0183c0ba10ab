//! One value of the user's type for each object.

use std::{collections::BTreeSet, fmt, ops::Deref, sync::Arc};

use futures::future::BoxFuture;
use kubecache_store::{
    CallbackError, Coverage, Health, Object, ReadError, Revision, StoreReader, internal::worst_partition_gap,
};

use crate::engine::{CoverageAndStaleness, Engine, ReadSnapshot, RowMaker};

/// A value together with the object that it was computed from. It dereferences to the value, and is cheap to
/// clone.
pub struct DerivedRow<R>(Arc<(Object, R)>);

impl<R> DerivedRow<R> {
    pub(crate) fn new(object: Object, value: R) -> Self {
        Self(Arc::new((object, value)))
    }

    /// The version of the object that the value was made from.
    pub fn object(&self) -> &Object {
        &self.0.0
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<R> Deref for DerivedRow<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.0.1
    }
}

impl<R> Clone for DerivedRow<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> fmt::Debug for DerivedRow<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DerivedRow").field(self.object()).finish()
    }
}

type Make<R> = dyn Fn(&Object) -> Result<R, CallbackError> + Send + Sync;

pub(crate) struct Closure<R>(Arc<Make<R>>);

impl<R> Closure<R> {
    pub(crate) fn new<K>(
        make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |object| make(&object.clone().cast())))
    }
}

impl<R> Clone for Closure<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Send + Sync + 'static> RowMaker for Closure<R> {
    type Value = R;

    fn make(&self, object: &Object) -> Result<R, CallbackError> {
        (self.0)(object)
    }

    fn makes_the_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// One value of type `R` for each object of a store, computed once for each version of the object. Clones
/// share the rows, which are freed when the last clone is dropped.
///
/// ```
/// use kubecache_store::{Object, ReadErrorKind};
/// use kubecache_table::Derived;
/// # use kubecache_store::{FakeStore, Resource};
/// # use serde_json::json;
/// # let pods = FakeStore::new(Resource::namespaced("v1", "Pod", "pods"));
///
/// let nodes = Derived::from_reader(pods.reader(), |pod: &Object| {
///     Ok(pod.field("spec.nodeName")?.ok_or("it is not scheduled")?)
/// });
/// assert_eq!(nodes.list().unwrap_err().kind(), ReadErrorKind::Loading);
///
/// pods.sync([
///     json!({"metadata": {"namespace": "shop", "name": "web-0"}, "spec": {"nodeName": "n1"}}),
///     json!({"metadata": {"namespace": "shop", "name": "web-1"}}),
/// ])?;
/// assert_eq!(*nodes.get("shop", "web-0")?.unwrap(), "n1");
///
/// // An object for which the closure fails has no row, and is reported as a gap.
/// let rows = nodes.list()?;
/// assert_eq!((rows.len(), rows.gaps().len()), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// For a live store, get one from `Store::derive`. A background task then computes the rows, so they lag
/// slightly behind the store. Await the `Derived`, or call [`synced`](Self::synced), to wait until they have
/// caught up.
pub struct Derived<R: Send + Sync + 'static>(pub(crate) Arc<Engine<Closure<R>>>);

impl<R: Send + Sync + 'static> Derived<R> {
    /// Derives rows from any reader, such as a frozen or fake store. There is no background task: each read
    /// first updates the rows on the caller's thread.
    pub fn from_reader<K>(
        reader: Arc<dyn StoreReader>,
        make: impl Fn(&Object<K>) -> Result<R, CallbackError> + Send + Sync + 'static,
    ) -> Self {
        Self(Engine::on_each_read(reader, Closure::new(make)))
    }

    /// Waits until the store can be read, and the rows show all that it holds now.
    ///
    /// # Errors
    /// If a namespace cannot be read. The rows of the other namespaces have still caught up.
    pub async fn synced(&self) -> Result<(), ReadError> {
        self.0.synced(None).await
    }

    /// Returns the revision up to which the rows show every change. `None` until the rows have been computed,
    /// or if the store has no revisions.
    pub fn revision(&self) -> Option<Revision> {
        self.0.revision()
    }

    /// Returns the row of one object, or `None` if the object is known not to exist. Cluster-scoped kinds
    /// ignore `namespace`.
    ///
    /// # Errors
    /// If that namespace cannot be read, or the object's row could not be made.
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<DerivedRow<R>>, ReadError> {
        let ReadSnapshot { built, namespaces, gaps, .. } =
            self.0.read(Some(&[namespace.to_owned()].into()))?;
        worst_partition_gap(&gaps).map_or(Ok(()), Err)?;
        let namespace = if namespaces.is_some() { namespace } else { "" };
        match built.and_then(|built| built.rows.get((namespace, name))) {
            Some(row) => row.map(Some),
            None => kubecache_store::internal::check_absence(&self.0.reader.collection()).map(|()| None),
        }
    }

    /// Returns every row. An object whose row could not be computed is left out, and named among the
    /// [gaps](DerivedRows::gaps).
    ///
    /// # Errors
    /// If a namespace cannot be read.
    pub fn list(&self) -> Result<DerivedRows<R>, ReadError> {
        self.rows_in(None)?.complete()
    }

    /// Like [`list`](Self::list), but only for these namespaces.
    ///
    /// # Errors
    /// If one of them cannot be read.
    pub fn list_in(
        &self,
        namespaces: impl IntoIterator<Item: Into<String>>,
    ) -> Result<DerivedRows<R>, ReadError> {
        self.rows_in(Some(&namespaces.into_iter().map(Into::into).collect()))?.complete()
    }

    /// Returns the rows that can be read now. Check the [gaps](DerivedRows::gaps) to see what is missing.
    ///
    /// # Errors
    /// Only if the store's reader rejects the query itself. An unreadable namespace is a gap, not an error.
    pub fn partial(&self) -> Result<DerivedRows<R>, ReadError> {
        self.rows_in(None)
    }

    fn rows_in(&self, asked: Option<&BTreeSet<String>>) -> Result<DerivedRows<R>, ReadError> {
        let ReadSnapshot { built, namespaces, mut gaps, extent } = self.0.read(asked)?;
        let Some(built) = built else {
            return Ok(DerivedRows { rows: Vec::new(), revision: None, gaps, extent });
        };
        let is_asked =
            |object: &Object| namespaces.as_ref().is_none_or(|asked| asked.contains(object.namespace()));
        gaps.extend(built.rows.failures().filter(|(object, _)| is_asked(object)).map(|(_, gap)| gap.clone()));
        let rows = built.rows.in_namespaces(namespaces.as_ref()).cloned().collect();
        Ok(DerivedRows { rows, revision: built.revision, gaps, extent })
    }
}

impl<R: Send + Sync + 'static> IntoFuture for Derived<R> {
    type Output = Result<Self, ReadError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.synced().await.map(|()| self) })
    }
}

impl<R: Send + Sync + 'static> Clone for Derived<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Send + Sync + 'static> fmt::Debug for Derived<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Derived").field(&self.0).finish()
    }
}

/// The result of reading a [`Derived`]: its rows, sorted by namespace and name, and what is missing from
/// them. It dereferences to a slice of the rows.
#[derive(Debug)]
pub struct DerivedRows<R> {
    rows: Vec<DerivedRow<R>>,
    revision: Option<Revision>,
    gaps: Vec<ReadError>,
    extent: CoverageAndStaleness,
}

impl<R> Clone for DerivedRows<R> {
    fn clone(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            revision: self.revision,
            gaps: self.gaps.clone(),
            extent: self.extent.clone(),
        }
    }
}

impl<R> DerivedRows<R> {
    fn complete(self) -> Result<Self, ReadError> {
        worst_partition_gap(&self.gaps).map_or(Ok(self), Err)
    }

    /// Returns the revision up to which these rows show every change.
    pub fn revision(&self) -> Option<Revision> {
        self.revision
    }

    /// Returns an error for each partition that cannot be read, and for each object whose row could not be
    /// computed.
    pub fn gaps(&self) -> &[ReadError] {
        &self.gaps
    }

    /// Returns since when and why some rows may be out of date. `None` if all are current.
    pub fn stale(&self) -> Option<&Health> {
        self.extent.stale.as_ref()
    }

    /// Returns the namespaces and selectors that these rows cover.
    pub fn coverage(&self) -> &Coverage {
        &self.extent.coverage
    }
}

impl<R> Deref for DerivedRows<R> {
    type Target = [DerivedRow<R>];

    fn deref(&self) -> &[DerivedRow<R>] {
        &self.rows
    }
}

impl<'a, R> IntoIterator for &'a DerivedRows<R> {
    type Item = &'a DerivedRow<R>;
    type IntoIter = std::slice::Iter<'a, DerivedRow<R>>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

//! The public description of what to watch.

mod spec;

use std::{fmt, time::Duration};

use kubecache_informer::internal::{ResourceRef, Selection};
use kubecache_lister::Discovery;
use kubecache_store::Rules;
#[cfg(feature = "config")]
pub(crate) use spec::check;
pub(crate) use spec::{EntryDefaults, check_held};

use kubecache_store::{FakeStore, Partition};

use crate::{
    Collection, FieldPath, FieldSelector, Index, IntoSelector, Kind, PathError, Resource, Scope, SetupError,
    SetupErrorKind, Shard, Tier, Transform, catalogue,
};

/// Describes one resource to watch, with its selectors, indexes and transforms.
///
/// Each entry has a key that is unique in its cache, such as `pods`. To watch one resource in two ways, give
/// one of the entries [another key](Self::with_key).
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kubecache::{Cache, Entry, Scope};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let api = kubecache_testkit::FakeApi::new();
/// # let pod = |namespace: &str, name: &str, node: &str| serde_json::json!({
/// #     "apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": node},
/// #     "metadata": {"namespace": namespace, "name": name, "labels": {"app": "web"}},
/// # });
/// # api.load([pod("blog", "web-0", "n1"), pod("shop", "web-0", "n1"), pod("shop", "web-1", "n2")])?;
/// let all = Entry::of::<Pod>().metadata_only();
/// let shop = Entry::of::<Pod>()
///     .with_key("shop-pods")
///     .scope(Scope::namespaces(["shop"]))
///     .labels("app=web")
///     .index("node", ["spec.nodeName"]);
///
/// let cache = Cache::builder(api.client()).entries([all, shop]).build()?;
/// cache.start();
/// cache.all_synced().await?;
/// assert_eq!(cache.store_named("pods")?.count()?, 3);
/// assert_eq!(cache.store_named("shop-pods")?.query().index("node", "n1").count()?, 1);
/// # Ok(())
/// # }
/// ```
///
/// These methods never fail. An invalid selector, path or index is reported by
/// [`CacheBuilder::build`](crate::CacheBuilder::build) or [`Cache::add`](crate::Cache::add).
///
/// To a reader, an object outside the entry's selectors looks as if it did not exist. If you need to tell the
/// two apart, watch the kind without selectors, and filter in the [query](crate::Query).
#[derive(Clone, Debug)]
#[must_use]
pub struct Entry {
    pub(crate) key: String,
    pub(crate) selection: Selection,
    pub(crate) scope: Option<Scope>,
    /// Whether it may fall back to single namespaces when the cache's scope is `widest_allowed`.
    pub(crate) may_narrow: bool,
    pub(crate) tier: Option<Tier>,
    pub(crate) optional: bool,
    pub(crate) indexes: Vec<Index>,
    pub(crate) debounce: Option<Duration>,
    pub(crate) batches_skip_unchanged: bool,
    pub(crate) body_budget: Option<usize>,
    pub(crate) start_delay: Option<Duration>,
    pub(crate) keep_deleted: Option<Duration>,
    pub(crate) deleted_budget: Option<usize>,
    /// The first invalid setting, which is reported when the entry is added to a cache.
    pub(crate) problem: Option<String>,
}

impl Entry {
    pub(crate) fn new(key: String, resource: ResourceRef) -> Self {
        Self {
            key,
            selection: Selection::all_of(resource),
            scope: None,
            may_narrow: true,
            tier: None,
            optional: false,
            indexes: Vec::new(),
            debounce: None,
            batches_skip_unchanged: false,
            body_budget: None,
            start_delay: None,
            keep_deleted: None,
            deleted_budget: None,
            problem: None,
        }
    }

    /// Watches the kind of a Rust type. The key is the plural for the 28 built-in kinds, and `plural.group`
    /// for any other.
    pub fn of<K: Kind>() -> Self {
        Self::resource(crate::kind::resource_of::<K>())
    }

    /// Watches a fully specified resource, which needs no discovery. The key is as for [`of`](Self::of).
    pub fn resource(resource: Resource) -> Self {
        Self::new(catalogue::default_key(&resource), ResourceRef::Known(resource))
    }

    /// Watches a kind in any spelling that kubectl accepts: `po`, `Pod`, `certificates.cert-manager.io`.
    ///
    /// A name that is not one of the 28 built-in kinds is looked up through discovery when the entry starts,
    /// and again for as long as it is not served. The key is then the name as given, in lower case. Unless
    /// the name includes a version, the entry follows the kind's preferred version when that changes.
    pub fn named(name: &str) -> Self {
        match Discovery::builtin().resolve(name) {
            Ok(resource) => Self::resource(resource.clone()),
            Err(_) => Self::new(name.trim().to_lowercase(), ResourceRef::Named(name.trim().into())),
        }
    }

    /// Watches the resource with this plural, in the first of `api_versions` that the server has it in.
    pub fn served_in(api_versions: impl IntoIterator<Item: Into<String>>, plural: &str) -> Self {
        let api_versions: Vec<String> = api_versions.into_iter().map(Into::into).collect();
        let is_meant = |known: &&Resource| api_versions == [known.api_version()] && known.plural() == plural;
        if let Some(known) = catalogue::builtin().find(is_meant) {
            return Self::resource(known.clone());
        }
        let resource = ResourceRef::Versions(api_versions, plural.into());
        Self::new(catalogue::default_key(&resource.stand_in()), resource)
    }

    /// Returns the key that names this entry in a cache, as in
    /// [`Cache::store_named`](crate::Cache::store_named).
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns an empty [`FakeStore`] with this entry's key, resource and indexes, for a test to fill. The
    /// entry's selectors and transforms are not applied to it.
    ///
    /// # Errors
    /// If one of the entry's selectors, paths or indexes is invalid.
    pub fn fake_store(&self) -> Result<FakeStore, SetupError> {
        let invalid =
            |problem: String| SetupError::of_entry(SetupErrorKind::InvalidEntry, &self.key, problem);
        spec::check(self).map_err(invalid)?;
        let partition = Partition::new(Collection::new(&self.key, self.selection.resource.stand_in()), None);
        FakeStore::from(partition)
            .with_indexes(self.indexes.clone())
            .map_err(|error| invalid(error.to_string()))
    }

    /// Changes the entry's key, so that it can exist alongside another entry for the same resource.
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.key = key.into();
        self
    }

    /// Sets the namespaces to watch, overriding the cache's scope.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = Some(scope);
        self
    }

    /// Sets when the entry starts to load. Each built-in kind has a default tier, and all other kinds are
    /// critical.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.tier = Some(tier);
        self
    }

    /// Accepts that the server may not have this kind, as when a CRD is not installed.
    /// [`Cache::all_synced`](crate::Cache::all_synced) then does not fail because of it. Reads of its store
    /// still fail as not served.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// Watches only the objects that match a label selector. The server applies it.
    pub fn labels(self, selector: impl IntoSelector) -> Self {
        self.try_with(selector.into_selector(), |entry, selector| {
            entry.selection.labels = std::mem::take(&mut entry.selection.labels).and(selector);
        })
    }

    /// Watches only the objects that match a field selector. The server applies it, and supports only a few
    /// fields of each kind. For other fields, use [`local_fields`](Self::local_fields).
    pub fn fields(self, selector: &str) -> Self {
        self.try_with(selector.parse::<FieldSelector>(), |entry, selector| {
            entry.selection.fields = std::mem::take(&mut entry.selection.fields).and(selector);
        })
    }

    /// Keeps only the objects that match a field selector on any paths. Terms that the server supports are
    /// sent to it. The cache applies the others as objects arrive, and for those a missing field does not
    /// match.
    pub fn local_fields(self, selector: &str) -> Self {
        self.try_with(selector.parse::<FieldSelector>(), |entry, selector| {
            entry.selection.local_fields = std::mem::take(&mut entry.selection.local_fields).and(selector);
        })
    }

    /// Keeps only the objects of this shard, overriding the cache's shard.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.selection.shard = Some(shard);
        self
    }

    /// Adds an index whose key has one component for each [`FieldPath`](crate::FieldPath). Look objects up in
    /// it with [`Query::index`](crate::Query::index).
    pub fn index(self, name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(Index::from_paths(name, paths), |entry, index| entry.indexes.push(index))
    }

    /// Adds an index that lists an object under every value found at any of these paths.
    pub fn index_any(self, name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(Index::from_any_path(name, paths), |entry, index| entry.indexes.push(index))
    }

    /// Adds any index, such as one [from a closure](Index::from_fn).
    pub fn index_with(mut self, index: Index) -> Self {
        self.indexes.push(index);
        self
    }

    /// Applies `transform` to each object before it is trimmed and stored. It runs after the cache's own
    /// transforms.
    pub fn transform(mut self, transform: Transform) -> Self {
        self.selection.rules.transforms.push(transform);
        self
    }

    /// Drops the fields at these paths before storing. The objects are then stored as JSON.
    pub fn ignore_fields(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(parse_paths(paths), |entry, paths| entry.selection.rules.ignored_fields.extend(paths))
    }

    /// Keeps `metadata.managedFields`, which is removed by default to save memory.
    pub fn keep_managed_fields(mut self) -> Self {
        self.selection.rules.trim.keep_managed_fields = true;
        self
    }

    /// Keeps kubectl's last-applied annotation, which is removed by default to save memory.
    pub fn keep_last_applied(mut self) -> Self {
        self.selection.rules.trim.keep_last_applied = true;
        self
    }

    /// Protects the entry's objects as Secrets are protected. They are never used as a compression dictionary
    /// for other objects, never kept in decoded form, and their values never appear in errors or diffs.
    pub fn sensitive(mut self) -> Self {
        self.selection.is_sensitive = true;
        self
    }

    /// Watches only the objects' metadata. Get a whole object on demand with
    /// [`Store::fetch`](crate::Store::fetch).
    pub fn metadata_only(mut self) -> Self {
        self.selection.is_metadata_only = true;
        self
    }

    /// Like [`metadata_only`](Self::metadata_only), but also keeps the fields at these paths, for indexes,
    /// filters and [`Object::field`](crate::Object::field). The server then has to send whole objects, so
    /// this saves memory but no bandwidth.
    pub fn metadata_and(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metadata_only().try_with(parse_paths(paths), |entry, paths| {
            entry.selection.kept_fields.extend(paths.into_iter().filter(|path| !spec::is_always_held(path)));
        })
    }

    /// Sets how many bytes of fetched objects a [`metadata_only`](Self::metadata_only) entry keeps for reuse.
    /// Default: 8 MiB.
    pub fn body_budget(mut self, bytes: usize) -> Self {
        self.body_budget = Some(bytes);
        self
    }

    /// Keeps each deleted object for this long, for [`Store::with_deleted`](crate::Store::with_deleted). No
    /// other read shows it.
    pub fn keep_deleted(mut self, time: Duration) -> Self {
        self.keep_deleted = Some(time);
        self
    }

    /// Sets how many bytes the [deleted objects](Self::keep_deleted) may take. Beyond that, the oldest are
    /// dropped early. Default: 16 MiB, which holds a few thousand pods.
    pub fn deleted_budget(mut self, bytes: usize) -> Self {
        self.deleted_budget = Some(bytes);
        self
    }

    /// Sets how long changes to this entry are collected into one
    /// [batch](crate::changes::Subscribe::batches). Zero gives one batch for each change. Default: 100 ms.
    pub fn debounce(mut self, window: Duration) -> Self {
        self.debounce = Some(window);
        self
    }

    /// Delays the entry's first request. Use it to test how a front end behaves with a slow kind.
    pub fn start_delay(mut self, delay: Duration) -> Self {
        self.start_delay = Some(delay);
        self
    }

    fn try_with<T>(mut self, value: Result<T, impl fmt::Display>, set: impl FnOnce(&mut Self, T)) -> Self {
        match value {
            Ok(value) => set(&mut self, value),
            Err(error) => self.problem = self.problem.or(Some(error.to_string())),
        }
        self
    }

    /// Merges a later entry with the same key into this one.
    pub(crate) fn refined_by(self, later: Self) -> Self {
        let kind = |entry: &Self| entry.selection.resource.stand_in().to_string();
        let clash = (kind(&self) != kind(&later))
            .then(|| "two resources have this key; give one another with `with_key`".to_owned());
        Self {
            key: self.key,
            selection: refine(self.selection, later.selection),
            scope: later.scope.or(self.scope),
            may_narrow: self.may_narrow && later.may_narrow,
            tier: later.tier.or(self.tier),
            optional: self.optional || later.optional,
            indexes: [self.indexes, later.indexes].concat(),
            debounce: later.debounce.or(self.debounce),
            batches_skip_unchanged: self.batches_skip_unchanged || later.batches_skip_unchanged,
            body_budget: later.body_budget.or(self.body_budget),
            start_delay: later.start_delay.or(self.start_delay),
            keep_deleted: later.keep_deleted.or(self.keep_deleted),
            deleted_budget: later.deleted_budget.or(self.deleted_budget),
            problem: self.problem.or(later.problem).or(clash),
        }
    }
}

fn parse_paths(paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<FieldPath>, PathError> {
    paths.into_iter().map(|path| path.as_ref().parse()).collect()
}

fn refine(earlier: Selection, later: Selection) -> Selection {
    Selection {
        resource: later.resource,
        labels: earlier.labels.and(later.labels),
        fields: earlier.fields.and(later.fields),
        local_fields: earlier.local_fields.and(later.local_fields),
        shard: later.shard.or(earlier.shard),
        rules: chain_rules(earlier.rules, later.rules),
        is_sensitive: earlier.is_sensitive || later.is_sensitive,
        is_metadata_only: earlier.is_metadata_only || later.is_metadata_only,
        kept_fields: [earlier.kept_fields, later.kept_fields].concat(),
    }
}

/// Combines two sets of rules, so that those of `first` run before those of `second`.
pub(crate) fn chain_rules(mut first: Rules, second: Rules) -> Rules {
    first.transforms.extend(second.transforms);
    first.ignored_fields.extend(second.ignored_fields);
    first.trim.keep_managed_fields |= second.trim.keep_managed_fields;
    first.trim.keep_last_applied |= second.trim.keep_last_applied;
    first
}

//! What to watch, as the user says it.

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

/// A resource with its rules, under a key that is unique in its cache. Two entries with different keys may
/// watch one resource.
///
/// A bad selector, path or index is reported when the entry is built or added.
#[derive(Clone, Debug)]
#[must_use]
pub struct Entry {
    pub(crate) key: String,
    pub(crate) selection: Selection,
    pub(crate) scope: Option<Scope>,
    /// Whether the cache's `widest_allowed` may apply to it.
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
    /// The first thing that was wrong.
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

    /// The kind of a Rust type. Its key is the plural, followed by `.group` outside the 28 built-in kinds.
    pub fn of<K: Kind>() -> Self {
        Self::resource(crate::kind::resource_of::<K>())
    }

    /// A resource that needs no discovery. Its key is as for [`of`](Self::of).
    pub fn resource(resource: Resource) -> Self {
        Self::new(catalogue::default_key(&resource), ResourceRef::Known(resource))
    }

    /// A kind in any spelling that kubectl takes: `po`, `Pod`, `certificates.cert-manager.io`.
    ///
    /// Outside the 28 built-in kinds it is looked up once the entry starts, and again while it is not served.
    /// Its key is then the name as given, in lower case. Unless the name has a version, the entry moves to the kind's
    /// preferred version whenever that changes.
    pub fn named(name: &str) -> Self {
        match Discovery::builtin().resolve(name) {
            Ok(resource) => Self::resource(resource.clone()),
            Err(_) => Self::new(name.trim().to_lowercase(), ResourceRef::Named(name.trim().into())),
        }
    }

    /// The resource with this plural, in the first of `api_versions` that serves it.
    pub fn served_in(api_versions: impl IntoIterator<Item: Into<String>>, plural: &str) -> Self {
        let api_versions: Vec<String> = api_versions.into_iter().map(Into::into).collect();
        let is_meant = |known: &&Resource| api_versions == [known.api_version()] && known.plural() == plural;
        if let Some(known) = catalogue::builtin().find(is_meant) {
            return Self::resource(known.clone());
        }
        let resource = ResourceRef::Versions(api_versions, plural.into());
        Self::new(catalogue::default_key(&resource.stand_in()), resource)
    }

    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// An empty [`FakeStore`] with its key, resource and indexes, for a test to fill. Its selectors and transforms
    /// are not applied.
    ///
    /// # Errors
    /// If the entry is bad.
    pub fn fake_store(&self) -> Result<FakeStore, SetupError> {
        let invalid =
            |problem: String| SetupError::of_entry(SetupErrorKind::InvalidEntry, &self.key, problem);
        spec::check(self).map_err(invalid)?;
        let partition = Partition::new(Collection::new(&self.key, self.selection.resource.stand_in()), None);
        FakeStore::from(partition)
            .with_indexes(self.indexes.clone())
            .map_err(|error| invalid(error.to_string()))
    }

    /// Gives it another key, so that it can stand beside the resource's default entry.
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.key = key.into();
        self
    }

    /// Where it looks, in place of the cache's scope.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = Some(scope);
        self
    }

    /// When it loads, in place of the catalogue's tier. Kinds outside the catalogue are critical.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.tier = Some(tier);
        self
    }

    /// Not being served is no failure.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// Only objects whose labels match. The server applies this.
    pub fn labels(self, selector: impl IntoSelector) -> Self {
        self.try_with(selector.into_selector(), |entry, selector| {
            entry.selection.labels = std::mem::take(&mut entry.selection.labels).and(selector);
        })
    }

    /// Only objects that match a field selector. The server applies this, and knows only a few fields of
    /// each kind.
    pub fn fields(self, selector: &str) -> Self {
        self.try_with(selector.parse::<FieldSelector>(), |entry, selector| {
            entry.selection.fields = std::mem::take(&mut entry.selection.fields).and(selector);
        })
    }

    /// Only objects that match a field selector on any paths. The server applies the fields that it can select
    /// by, as it does for kubectl. The cache applies the others as objects arrive, and for those a missing field
    /// does not match.
    pub fn local_fields(self, selector: &str) -> Self {
        self.try_with(selector.parse::<FieldSelector>(), |entry, selector| {
            entry.selection.local_fields = std::mem::take(&mut entry.selection.local_fields).and(selector);
        })
    }

    /// Only the objects of this shard, in place of the cache's.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.selection.shard = Some(shard);
        self
    }

    /// Adds an index whose key has one component for each [`FieldPath`](crate::FieldPath).
    pub fn index(self, name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(Index::from_paths(name, paths), |entry, index| entry.indexes.push(index))
    }

    /// Adds an index whose keys are the values that any of these paths finds.
    pub fn index_any(self, name: &str, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(Index::from_any_path(name, paths), |entry, index| entry.indexes.push(index))
    }

    /// Adds any index, such as one [from a closure](Index::from_fn).
    pub fn index_with(mut self, index: Index) -> Self {
        self.indexes.push(index);
        self
    }

    /// Changes objects before they are trimmed and stored, after the cache's own transforms.
    pub fn transform(mut self, transform: Transform) -> Self {
        self.selection.rules.transforms.push(transform);
        self
    }

    /// Drops the fields at these paths before storing. The objects are then stored as JSON.
    pub fn ignore_fields(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.try_with(parse_paths(paths), |entry, paths| entry.selection.rules.ignored_fields.extend(paths))
    }

    /// Keeps `metadata.managedFields`.
    pub fn keep_managed_fields(mut self) -> Self {
        self.selection.rules.trim.keep_managed_fields = true;
        self
    }

    /// Keeps kubectl's last-applied annotation.
    pub fn keep_last_applied(mut self) -> Self {
        self.selection.rules.trim.keep_last_applied = true;
        self
    }

    /// Treats its objects as Secrets: no dictionary, no decode memory, and no values in errors or diffs.
    pub fn sensitive(mut self) -> Self {
        self.selection.is_sensitive = true;
        self
    }

    /// Watches only metadata. Bodies come on demand, from [`Store::fetch`](crate::Store::fetch).
    pub fn metadata_only(mut self) -> Self {
        self.selection.is_metadata_only = true;
        self
    }

    /// Like [`metadata_only`](Self::metadata_only), but the fields at these paths are held too, for indexes, filters
    /// and [`Object::field`](crate::Object::field). The server then sends whole objects, which are cut down.
    pub fn metadata_and(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metadata_only().try_with(parse_paths(paths), |entry, paths| {
            entry.selection.kept_fields.extend(paths.into_iter().filter(|path| !spec::is_always_held(path)));
        })
    }

    /// How many bytes of fetched bodies a [`metadata_only`](Self::metadata_only) entry remembers. Default: 8 MiB.
    pub fn body_budget(mut self, bytes: usize) -> Self {
        self.body_budget = Some(bytes);
        self
    }

    /// Keeps each deleted object for this long, for [`Store::with_deleted`](crate::Store::with_deleted). No other read shows it.
    pub fn keep_deleted(mut self, time: Duration) -> Self {
        self.keep_deleted = Some(time);
        self
    }

    /// How many bytes the [deleted objects](Self::keep_deleted) may take, beyond which the oldest go early. Default: 16 MiB,
    /// which holds a few thousand pods.
    pub fn deleted_budget(mut self, bytes: usize) -> Self {
        self.deleted_budget = Some(bytes);
        self
    }

    /// The window of its debounced batches. Zero gives one for each change. Default: 100 ms.
    pub fn debounce(mut self, window: Duration) -> Self {
        self.debounce = Some(window);
        self
    }

    /// Holds back its first request, to show a front end what a slow kind looks like.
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

    /// Adds what a later entry with the same key says.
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

/// The rules of `first`, and then those of `second`.
pub(crate) fn chain_rules(mut first: Rules, second: Rules) -> Rules {
    first.transforms.extend(second.transforms);
    first.ignored_fields.extend(second.ignored_fields);
    first.trim.keep_managed_fields |= second.trim.keep_managed_fields;
    first.trim.keep_last_applied |= second.trim.keep_last_applied;
    first
}

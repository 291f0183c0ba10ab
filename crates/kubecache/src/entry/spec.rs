//! An entry once it has been checked, and the cache's defaults filled in.

use std::time::Duration;

use kubecache_fanout::TopicOptions;
use kubecache_store::Rules;

use super::chain_rules;
use crate::{
    Collection, Entry, FieldPath, FieldSelector, Index, Resource, Selector, SetupError, SetupErrorKind, Tier,
    catalogue, context::Settings, scope::Reach,
};

const DEFAULT_BODY_BUDGET: usize = 8 << 20;

/// How an entry's resource is found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Known(Resource),
    Named(String),
    /// API versions in order of preference, and the plural.
    Versions(Vec<String>, String),
}

impl Target {
    /// The resource, or the best guess until discovery has found it.
    pub(crate) fn stand_in(&self) -> Resource {
        match self {
            Self::Known(resource) => resource.clone(),
            Self::Named(name) => Resource::namespaced("", name, name.to_lowercase()),
            Self::Versions(api_versions, plural) => {
                Resource::namespaced(api_versions.first().map_or("", String::as_str), plural, plural)
            }
        }
    }

    pub(super) fn is_same_kind(&self, other: &Self) -> bool {
        self.stand_in().to_string() == other.stand_in().to_string()
    }
}

/// All that decides which objects a store holds, and in what shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    pub(crate) target: Target,
    pub(crate) labels: Selector,
    pub(crate) fields: FieldSelector,
    pub(crate) local_fields: FieldSelector,
    pub(crate) rules: Rules,
    pub(crate) is_sensitive: bool,
    pub(crate) is_metadata_only: bool,
}

impl Content {
    pub(super) fn all_of(target: Target) -> Self {
        let (labels, fields, local_fields, rules) = Default::default();
        Self { target, labels, fields, local_fields, rules, is_sensitive: false, is_metadata_only: false }
    }

    pub(super) fn refined_by(self, later: Self) -> Self {
        Self {
            target: later.target,
            labels: self.labels.and(later.labels),
            fields: self.fields.and(later.fields),
            local_fields: self.local_fields.and(later.local_fields),
            rules: chain_rules(self.rules, later.rules),
            is_sensitive: self.is_sensitive || later.is_sensitive,
            is_metadata_only: self.is_metadata_only || later.is_metadata_only,
        }
    }

    /// Its objects with their bodies.
    pub(crate) fn whole_collection(&self, key: &str, resource: Resource) -> Collection {
        let collection = Collection::new(key, resource)
            .with_labels(self.labels.clone())
            .with_fields(self.fields.clone())
            .with_local_fields(self.local_fields.clone());
        if self.is_sensitive { collection.with_sensitive_objects() } else { collection }
    }

    /// A path outside the metadata would quietly find nothing.
    pub(crate) fn check_held<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p FieldPath>,
    ) -> Result<(), String> {
        let is_held = |path: &&FieldPath| {
            !self.is_metadata_only
                || matches!(path.leading_keys().next(), Some("metadata" | "apiVersion" | "kind"))
        };
        paths.into_iter().find(|path| !is_held(path)).map_or(Ok(()), |path| {
            Err(format!("only its metadata is watched, so `{path}` is never there; use a path under `metadata`, or store it in full"))
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) key: String,
    pub(crate) content: Content,
    pub(crate) reach: Reach,
    pub(crate) indexes: Vec<Index>,
    pub(crate) tier: Tier,
    pub(crate) optional: bool,
    pub(crate) topic: TopicOptions,
    pub(crate) body_budget: usize,
    pub(crate) start_delay: Duration,
}

impl Spec {
    pub(crate) fn new(entry: Entry, settings: &Settings) -> Result<Self, SetupError> {
        let invalid = |problem| SetupError::of_entry(SetupErrorKind::InvalidEntry, &entry.key, problem);
        check(&entry).map_err(invalid)?;
        let reach = match (entry.scope, &settings.reach) {
            (Some(scope), _) => scope.0,
            (None, Reach::Widest(_)) if !entry.may_narrow => Reach::Cluster,
            (None, reach) => reach.clone(),
        };
        let mut topic = TopicOptions::default();
        (topic.debounce, topic.batches_skip_unchanged) = (entry.debounce, entry.batches_skip_unchanged);
        Ok(Self {
            reach: settings.check_reach(&entry.key, reach)?,
            tier: entry.tier.unwrap_or_else(|| catalogue::default_tier(&entry.content.target.stand_in())),
            content: Content {
                rules: chain_rules(settings.rules.clone(), entry.content.rules),
                ..entry.content
            },
            key: entry.key,
            indexes: entry.indexes,
            optional: entry.optional,
            topic,
            body_budget: entry.body_budget.unwrap_or(DEFAULT_BODY_BUDGET),
            start_delay: entry.start_delay.unwrap_or_default(),
        })
    }
}

pub(crate) fn check(entry: &Entry) -> Result<(), String> {
    let content = &entry.content;
    if let Some(problem) = &entry.problem {
        return Err(problem.clone());
    }
    if entry.key.is_empty() {
        return Err("its name is empty; name a kind, such as `pods`".into());
    }
    let resource = content.target.stand_in();
    if !matches!(content.target, Target::Named(_))
        && (resource.version().is_empty() || resource.plural().is_empty())
    {
        return Err("it needs an API version and a plural, such as `apps/v1` and `deployments`".into());
    }
    for (position, index) in entry.indexes.iter().enumerate() {
        index.check_name(&entry.indexes[..position]).map_err(|error| error.to_string())?;
    }
    let filtered = content.local_fields.terms().map(|(path, ..)| path);
    content.check_held(entry.indexes.iter().flat_map(Index::paths).chain(filtered))
}

//! Checks an entry, and fills in the cache's defaults.

use kubecache_fanout::TopicOptions;
use kubecache_informer::internal::{
    CandidateRules, EntrySpec, ResolvedScope, ResourceRef, Retention, Selection,
};
use kubecache_store::Rules;

use super::chain_rules;
use crate::{Entry, FieldPath, Index, Scope, SetupError, SetupErrorKind, Shard, catalogue};

const DEFAULT_BODY_BUDGET: usize = 8 << 20;
const DEFAULT_DELETED_BUDGET: usize = 16 << 20;

/// What a cache's entries get unless they say otherwise, and the limits that they are checked against.
#[derive(Clone, Debug)]
pub(crate) struct EntryDefaults {
    pub(crate) scope: Scope,
    pub(crate) rules: Rules,
    pub(crate) shard: Shard,
    pub(crate) candidates: CandidateRules,
    #[cfg(feature = "graph")]
    pub(crate) relations: Option<crate::graph::Relations>,
    #[cfg(feature = "persist")]
    pub(crate) persistence: Option<std::sync::Arc<crate::persist::Persistence>>,
}

impl EntryDefaults {
    pub(crate) fn resolve_scope(&self, key: &str, scope: Scope) -> Result<ResolvedScope, SetupError> {
        scope
            .resolve(&self.candidates)
            .map_err(|problem| SetupError::of_entry(SetupErrorKind::InvalidScope, key, problem))
    }

    pub(crate) fn spec_of(&self, entry: Entry) -> Result<EntrySpec, SetupError> {
        #[cfg(feature = "graph")]
        let entry = {
            let indexes = self
                .relations
                .iter()
                .flat_map(|relations| crate::graph::indexes(relations, &entry.selection));
            Entry { indexes: entry.indexes.iter().cloned().chain(indexes).collect(), ..entry }
        };
        let invalid = |problem| SetupError::of_entry(SetupErrorKind::InvalidEntry, &entry.key, problem);
        check(&entry).map_err(invalid)?;
        let scope = match (entry.scope, &self.scope.0) {
            (Some(scope), _) => scope,
            (None, Some(ResolvedScope::Widest(_))) if !entry.may_narrow => Scope::cluster(),
            (None, _) => self.scope.clone(),
        };
        let mut topic = TopicOptions::default();
        topic.debounce = entry.debounce;
        topic.batches_skip_unchanged = entry.batches_skip_unchanged;
        Ok(EntrySpec {
            scope: self.resolve_scope(&entry.key, scope)?,
            tier: entry.tier.unwrap_or_else(|| catalogue::default_tier(&entry.selection.resource.stand_in())),
            selection: Selection {
                rules: chain_rules(self.rules.clone(), entry.selection.rules),
                shard: entry.selection.shard.or(Some(self.shard)),
                ..entry.selection
            },
            key: entry.key,
            indexes: entry.indexes,
            optional: entry.optional,
            topic,
            body_budget: entry.body_budget.unwrap_or(DEFAULT_BODY_BUDGET),
            start_delay: entry.start_delay.unwrap_or_default(),
            keep_deleted: entry.keep_deleted.map(|time| Retention {
                time,
                budget: entry.deleted_budget.unwrap_or(DEFAULT_DELETED_BUDGET),
            }),
        })
    }
}

pub(crate) fn check(entry: &Entry) -> Result<(), String> {
    let selection = &entry.selection;
    if let Some(problem) = &entry.problem {
        return Err(problem.clone());
    }
    if entry.key.is_empty() {
        return Err("its name is empty; name a kind, such as `pods`".into());
    }
    let resource = selection.resource.stand_in();
    if !matches!(selection.resource, ResourceRef::Named(_) | ResourceRef::Undiscovered)
        && (resource.version().is_empty() || resource.plural().is_empty())
    {
        return Err("it needs an API version and a plural, such as `apps/v1` and `deployments`".into());
    }
    for (position, index) in entry.indexes.iter().enumerate() {
        index.check_name(&entry.indexes[..position]).map_err(|error| error.to_string())?;
    }
    let filtered = selection.local_fields.terms().map(|(path, ..)| path);
    check_held(selection, entry.indexes.iter().flat_map(Index::paths).chain(filtered))
}

/// Refuses paths that a metadata-only entry does not hold, because they would silently match nothing.
pub(crate) fn check_held<'p>(
    selection: &Selection,
    paths: impl IntoIterator<Item = &'p FieldPath>,
) -> Result<(), String> {
    let is_held = |path: &&FieldPath| {
        !selection.is_metadata_only
            || is_always_held(path)
            || selection.kept_fields.iter().any(|kept| path.is_within(kept))
    };
    paths.into_iter().find(|path| !is_held(path)).map_or(Ok(()), |path| {
        Err(format!("only its metadata is watched, so `{path}` is never there; use a path under `metadata`, keep this one with `metadata_and`, or store it in full"))
    })
}

pub(super) fn is_always_held(path: &FieldPath) -> bool {
    matches!(path.leading_keys().next(), Some("metadata" | "apiVersion" | "kind"))
}

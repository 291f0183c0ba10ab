//! Turns the keys of a configuration into entries.

use kubecache_diagnostics::parse_duration;

use super::{
    Config, ConfigError,
    node::{Node, short},
    selector,
};
use crate::{Entry, FieldPath, Index, Scope, Tier, entry, scope::check_namespace};

const TOP_KEYS: [&str; 3] = ["watchedResources", "watchedResourcesIgnoreFields", "podSelector"];
const ENTRY_KEYS: [&str; 17] = [
    "apiVersion",
    "apiVersions",
    "resources",
    "indexBy",
    "labelSelector",
    "fieldSelector",
    "namespaces",
    "ignoreFields",
    "debounceInterval",
    "store",
    "optional",
    "tier",
    // Alternatives to `namespaces`, accepted for compatibility with HAPTIC's configuration.
    "namespace",
    "namespaceSelector",
    // Keys of HAPTIC's configuration that do not affect what is watched. They are accepted and ignored.
    "enableValidationWebhook",
    "statusPatch",
    "cacheTTL",
];

const NARROWING_KEYS: [&str; 4] = ["namespaces", "namespaceSelector", "labelSelector", "fieldSelector"];

pub(super) const NOTHING_TO_WATCH: &str = "it names nothing to watch; add an entry under `watchedResources`";

pub(super) fn is_configuration(document: &Node) -> bool {
    let body = document.get("spec").unwrap_or(document);
    body.get("watchedResources").is_some() || TOP_KEYS.iter().any(|key| document.get(key).is_some())
}

pub(super) fn read(document: &Node) -> Result<Config, ConfigError> {
    let body = match document.get("spec") {
        Some(spec) if TOP_KEYS.iter().all(|key| document.get(key).is_none()) => {
            spec.refuse_misspellings("`spec`", &TOP_KEYS).map(|()| spec)?
        }
        _ => document.fields("the configuration", Some(&TOP_KEYS)).map(|_| document)?,
    };
    let given = |key| body.get(key).filter(|value| !value.is_null());
    let ignored = given("watchedResourcesIgnoreFields")
        .map_or(Ok(Vec::new()), |list| paths(list, "watchedResourcesIgnoreFields"))?;
    let finish = |mut entry: Entry| {
        (entry.may_narrow, entry.batches_skip_unchanged) = (false, true);
        entry.ignore_fields(&ignored)
    };
    let mut entries = Vec::new();
    for (name, key, value) in
        given("watchedResources").map_or(Ok(Vec::new()), |map| map.fields("`watchedResources`", None))?
    {
        let entry = read_entry(name, key, value)
            .map_err(|error| ConfigError { entry: Some(name.into()), ..error })?;
        entries.push(finish(entry));
    }
    let is_haproxy =
        document.get("kind").is_some_and(|kind| kind.text("kind") == Ok("HAProxyTemplateConfig"));
    // In any other custom resource, such a key may belong to the program that defines it, so it is refused
    // only here.
    if let Some((key, value)) =
        NARROWING_KEYS.iter().find_map(|key| Some((key, given(key)?))).filter(|_| is_haproxy)
    {
        return Err(value
            .error(format!("`{key}` has no effect here; move it into the entries of `watchedResources`")));
    }
    let selected_pods =
        given("podSelector").map(|node| selector::read(node, "podSelector")).transpose()?.map(|labels| {
            let entry =
                Entry::named("pods").with_key(if is_haproxy { "haproxy-pods" } else { "selected-pods" });
            finish(
                entry
                    .labels(labels)
                    .scope(Scope::own_namespace())
                    .index(Config::INDEX, ["metadata.namespace", "metadata.name"]),
            )
        });
    if entries.is_empty() && selected_pods.is_none() {
        return Err(body.error(NOTHING_TO_WATCH));
    }
    Ok(Config { entries, selected_pods })
}

fn read_entry(name: &str, at: &Node, node: &Node) -> Result<Entry, ConfigError> {
    let fields = node.fields("an entry", Some(&ENTRY_KEYS))?;
    let mut entry = Entry::served_in(api_versions(at, node)?, plural(at, node)?).with_key(name);
    let mut fields: Vec<_> = fields.into_iter().filter(|(_, _, value)| !value.is_null()).collect();
    // Apply `store` last, because an on-demand entry keeps the fields that its indexes and selectors need.
    fields.sort_by_key(|(key, ..)| *key == "store");
    for (key, _, value) in fields {
        entry = apply(entry, key, value)?;
        entry::check(&entry).map_err(|problem| value.error(problem))?;
    }
    Ok(entry)
}

/// Makes the entry keep only metadata, and the fields that its indexes and field selector read.
fn on_demand(entry: Entry) -> Entry {
    let filtered = entry.selection.local_fields.terms().map(|(path, ..)| path);
    let needed: Vec<_> =
        entry.indexes.iter().flat_map(Index::paths).chain(filtered).map(ToString::to_string).collect();
    entry.metadata_and(needed)
}

fn within(entry: Entry, scope: Scope, at: &Node, key: &str) -> Result<Entry, ConfigError> {
    if entry.scope.is_some() {
        return Err(at.error(format!("`{key}` names its namespaces a second time; keep only `namespaces`")));
    }
    Ok(entry.scope(scope))
}

/// Applies `namespaceSelector`, which has `matchNames` or any form that `labelSelector` accepts. An empty
/// selector changes nothing.
fn with_namespace_selector(entry: Entry, node: &Node, key: &str) -> Result<Entry, ConfigError> {
    if let Some(names) = node.get("matchNames") {
        if ["matchLabels", "matchExpressions"].iter().any(|key| node.get(key).is_some()) {
            return Err(node.error("`namespaceSelector` has both names and labels; keep one of them"));
        }
        node.fields("`namespaceSelector`", Some(&["matchNames"]))?;
        return within(entry, namespaces(names, "matchNames")?, names, "matchNames");
    }
    // The Prometheus operator writes `any: true` for all namespaces. Here that would be read as a label, and
    // silently match none.
    if let Some(any) = node.get("any") {
        return Err(any.error(
            "`any` is not known in `namespaceSelector`; leave the selector out to watch all namespaces",
        ));
    }
    if node.is_map() {
        node.refuse_misspellings("`namespaceSelector`", &["matchNames", "matchLabels", "matchExpressions"])?;
    }
    match selector::read(node, key)? {
        labels if labels.is_empty() => Ok(entry),
        labels => {
            within(entry, Scope::namespaces_labelled(labels).map_err(|error| node.error(error))?, node, key)
        }
    }
}

fn apply(entry: Entry, key: &str, value: &Node) -> Result<Entry, ConfigError> {
    let one_of =
        |choices| Err(value.error(format!("`{key}` is `{}`; write {choices}", short(value.text(key)?))));
    Ok(match key {
        "indexBy" if !value.items().is_empty() => entry.index(Config::INDEX, paths(value, key)?),
        "labelSelector" => entry.labels(selector::read(value, key)?),
        "fieldSelector" => entry.local_fields(value.text(key)?),
        "namespace" if value.text(key)?.is_empty() => entry,
        "namespace" | "namespaces" => within(entry, namespaces(value, key)?, value, key)?,
        "namespaceSelector" => with_namespace_selector(entry, value, key)?,
        "ignoreFields" => entry.ignore_fields(paths(value, key)?),
        "debounceInterval" => match value.text(key)?.trim() {
            "" => entry,
            text => entry.debounce(parse_duration(text).map_err(|error| value.error(error))?),
        },
        "store" => match value.text(key)? {
            "full" | "" => entry,
            "on-demand" => on_demand(entry),
            _ => return one_of("full or on-demand"),
        },
        "optional" if value.flag(key)? => entry.optional(),
        "tier" => match value.text(key)? {
            "" => entry,
            "critical" => entry.tier(Tier::Critical),
            "deferred" => entry.tier(Tier::Deferred),
            "background" => entry.tier(Tier::Background),
            _ => return one_of("critical, deferred or background"),
        },
        _ => entry,
    })
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.')
}

fn api_versions<'n>(at: &Node, entry: &'n Node) -> Result<Vec<&'n str>, ConfigError> {
    let given = |key| entry.get(key).map(Node::items).unwrap_or_default();
    let nodes = match (given("apiVersion"), given("apiVersions")) {
        ([], []) => {
            return Err(at.error("it has no API version; add `apiVersion`, such as `v1` or `apps/v1`"));
        }
        (nodes, []) | ([], nodes) => nodes,
        (_, [second, ..]) => return Err(second.error("it has both `apiVersion` and `apiVersions`; keep one")),
    };
    let check = |node: &'n Node| match node.text("apiVersion")?.trim() {
        text if text.splitn(2, '/').all(is_name) => Ok(text),
        text => Err(node
            .error(format!("`{}` is not an API version; write one such as `v1` or `apps/v1`", short(text)))),
    };
    nodes.iter().map(check).collect()
}

fn plural<'n>(at: &Node, entry: &'n Node) -> Result<&'n str, ConfigError> {
    let node = entry.get("resources").filter(|node| !node.is_null());
    let node = node.ok_or_else(|| at.error("it has no `resources`; add the plural, such as `services`"))?;
    match node.text("resources")?.trim() {
        text if is_name(text) && !text.contains('.') => Ok(text),
        text => Err(node.error(format!(
            "`{}` is not a resource; write one plural in lower case, such as `services`",
            short(text)
        ))),
    }
}

fn namespaces(list: &Node, key: &str) -> Result<Scope, ConfigError> {
    if list.items().is_empty() {
        return Err(
            list.error(format!("`{key}` is empty, which never means all; name one, or leave the key out"))
        );
    }
    let check = |node: &Node| {
        let name = node.text(key)?;
        check_namespace(name).map(|()| name.to_owned()).map_err(|problem| node.error(problem))
    };
    Ok(Scope::namespaces(list.items().iter().map(check).collect::<Result<Vec<_>, _>>()?))
}

fn paths<'n>(list: &'n Node, what: &str) -> Result<Vec<&'n str>, ConfigError> {
    let check = |node: &'n Node| {
        let path = node.text(what)?;
        path.parse::<FieldPath>().map(|_| path).map_err(|error| node.error(error))
    };
    list.items().iter().map(check).collect()
}

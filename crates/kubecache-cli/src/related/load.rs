//! Loads the object, and then only as much of the other kinds as is needed to find its edges.

use std::path::Path;

use kubecache::{
    Cache, Discovery, Entry, FieldSelector, Object, ReadError, ReadErrorKind, Resource, Scope, Selector,
    Store, Tier,
    graph::{Edges, Relations},
};
use kubecache_graph::internal::relations_between;

use crate::{
    Failure,
    args::Common,
    offline::{SavedCluster, check_namespaces, check_selection},
    session::{Session, Unreachable, narrowed_to},
    settle::{of_connection, settle},
};

pub(super) async fn object(
    kind: &str,
    name: &str,
    common: &Common,
    session: &mut Session<'_>,
) -> Result<Object, Failure> {
    let Ok([entry]) = <[Entry; 1]>::try_from(session.entries(&[kind], Unreachable::Fail).await?) else {
        return Err(no_single_kind(kind));
    };
    let (key, namespace) = (entry.key().to_owned(), session.namespace());
    let entry =
        narrowed_to(entry, [&name.to_owned()]).tier(Tier::Critical).scope(Scope::namespaces([namespace]));
    let cache = session.builder(vec![entry], Scope::own_namespace()).build()?;
    let store = cache.store_named(&key).map_err(unreadable)?;
    let collection = store.collection();
    check_one_namespace(collection.resource(), common)?;
    // Try a GET first and fall back to the cache, since a user may have only one of `get` and `list`. Only
    // the cache retries, and only it can resolve a kind that is not known yet.
    let got = match collection.resource().version().is_empty() || session.is_configured(&key) {
        true => None,
        false => Some(session.in_time(session.lister(collection).get(namespace, name)).await),
    };
    let found = match got {
        Some(Ok(found)) => found,
        Some(Err(cause)) if let Some(failure) = of_connection(&cause) => return Err(failure),
        _ => {
            settle(&cache, common.timeout()).await?;
            store.get(namespace, name).map_err(unreadable)?
        }
    };
    found.ok_or_else(|| not_found(&store, namespace, name))
}

pub(super) async fn from_state_file(
    path: &Path,
    kind: &str,
    name: &str,
    common: &Common,
) -> Result<(Object, (Cache, Edges)), Failure> {
    let saved = SavedCluster::load(path, common, Some(Relations::builtin())).await?;
    let [store] = <[Store; 1]>::try_from(saved.stores_named(kind)?).map_err(|_| no_single_kind(kind))?;
    check_one_namespace(store.collection().resource(), common)?;
    check_namespaces(&store, std::slice::from_ref(&saved.namespace))?;
    let Some(object) = store.get(&saved.namespace, name).map_err(unreadable)? else {
        check_selection(&store, &Selector::default(), &FieldSelector::default())?;
        return Err(not_found(&store, &saved.namespace, name));
    };
    let edges = saved.cache.relations().allow_gaps().of(&object).map_err(unreadable)?;
    Ok((object, (saved.cache, edges)))
}

fn no_single_kind(name: &str) -> Failure {
    Failure::usage(format_args!("`{name}` is a category; name one kind"))
}

fn check_one_namespace(kind: &Resource, common: &Common) -> Result<(), Failure> {
    if kind.is_namespaced() && (common.all_namespaces || common.namespaces.len() > 1) {
        return Err(Failure::usage("an object is in one namespace; name that with -n"));
    }
    Ok(())
}

fn not_found(store: &Store, namespace: &str, name: &str) -> Failure {
    let is_namespaced = store.collection().resource().is_namespaced();
    let place = if is_namespaced { format!(" in namespace {namespace}") } else { String::new() };
    Failure::general(format_args!("{} `{name}` not found{place}; check the name, or try -n", store.key()))
}

pub(super) async fn edges(
    object: &Object,
    common: &Common,
    session: &Session<'_>,
) -> Result<(Cache, Edges), Failure> {
    let (relations, own_kind) = (Relations::builtin(), object.collection().resource());
    let anywhere = Scope::widest_allowed(
        common.fallback_namespaces.iter().map(String::as_str).chain([session.namespace()]),
    );
    let nearby =
        if own_kind.is_namespaced() { Scope::namespaces([object.namespace()]) } else { anywhere.clone() };
    let entry = |kind: Resource| {
        // A RoleBinding can bind a ServiceAccount of any namespace.
        let pair = [kind.kind(), own_kind.kind()];
        let is_far = pair.contains(&"RoleBinding") && pair.contains(&"ServiceAccount");
        let points_here = !relations_between(&relations, &kind, own_kind).is_empty();
        let entry = Entry::resource(kind)
            .tier(Tier::Critical)
            .optional()
            .scope(if is_far { &anywhere } else { &nearby }.clone());
        // If a kind cannot refer to this object, only its names, labels and owners matter.
        if points_here { entry } else { entry.metadata_only() }
    };
    let mut kinds: Vec<_> =
        Discovery::builtin().resources().iter().map(|served| served.resource.clone()).collect();
    // No default role may read PodTemplates, so load them only if they could refer to this object.
    let matters = |kind: &Resource| {
        kind.kind() != "PodTemplate" || !relations_between(&relations, kind, own_kind).is_empty()
    };
    for kind in relations.kinds().into_iter().filter(matters).chain([own_kind.clone()]) {
        if kinds.iter().all(|known| known.to_string() != kind.to_string()) {
            kinds.push(kind);
        }
    }
    let entries = kinds.into_iter().map(entry).collect();
    let cache = session.builder(entries, Scope::cluster()).relations(relations).build()?;

    // An owner, or the target of an Event or an autoscaler, can be of any kind, so add the kinds that are
    // missing.
    for edge in &cache.relations().allow_gaps().outgoing(object).map_err(unreadable)? {
        if let Some(unknown) =
            edge.end().why_unknown().filter(|why| why.kind() == ReadErrorKind::KindNotWatched)
        {
            // If the entry cannot be added, that end of the edge is just reported as unknown.
            drop(
                cache.add(
                    Entry::named(unknown.entry())
                        .metadata_only()
                        .tier(Tier::Critical)
                        .optional()
                        .scope(nearby.clone()),
                ),
            );
        }
    }
    settle(&cache, common.timeout()).await?;
    let edges = cache.stores().freeze().relations().allow_gaps().of(object).map_err(unreadable)?;
    Ok((cache, edges))
}

fn unreadable(error: ReadError) -> Failure {
    Failure::not_ready([error])
}

//! Gets the objects that `get` prints from a state file.

use std::path::Path;

use kubecache::{FieldSelector, Selector, Store};

use super::{
    load::{Found, Loaded, missing, of_read, place, query},
    targets::RequestedKind,
};
use crate::{
    Failure,
    args::{Common, GetArgs},
    offline::{SavedCluster, check_namespaces, check_selection},
    output,
};

pub(super) async fn load(
    path: &Path,
    targets: &[RequestedKind],
    args: &GetArgs,
    common: &Common,
) -> Result<Loaded, Failure> {
    let labels: Selector = common.selector.as_deref().unwrap_or_default().parse()?;
    let fields: FieldSelector = common.field_selector.as_deref().unwrap_or_default().parse()?;
    let saved = SavedCluster::load(path, common, None).await?;
    let mut kinds = Vec::<Found>::new();
    for RequestedKind { kind, names } in targets {
        for store in saved.stores_named(kind.trim())? {
            let is_known = kinds.iter().any(|earlier| earlier.store.key() == store.key());
            match kinds.last_mut() {
                _ if is_known && names.is_empty() => {}
                Some(last) if last.store.key() == store.key() => last.names.extend_from_slice(names),
                _ => kinds.push(Found::nothing_of(store, names.clone())),
            }
        }
    }
    for found in &mut kinds {
        found.namespaces = namespaces(&found.store, common, &saved);
        check_namespaces(&found.store, &found.namespaces)?;
        let anywhere = query(&found.store, args).labels(&labels).fields(&fields.to_string());
        let listing = found
            .namespaces
            .iter()
            .fold(anywhere, |query, name| query.namespace(name))
            .list()
            .map_err(of_read)?;
        listing.gaps().iter().for_each(|gap| output::note(format_args!("warning: {gap}")));
        found.keep_named(listing);
        // An entry from --config that is named by its key is expected to have selectors, so they cause only a
        // warning.
        let is_by_key = found.store.key() != found.store.collection().resource().plural()
            && found.store.key() != found.store.collection().resource().to_string()
            && targets.iter().any(|target| target.kind == found.store.key());
        let is_all_there = !found.names.is_empty() && missing(found).next().is_none();
        let checked = if is_all_there { Ok(()) } else { check_selection(&found.store, &labels, &fields) };
        match checked {
            Err(narrowed) if is_by_key && found.store.coverage().shard.is_none() => narrowed.warn(),
            checked => checked?,
        }
    }
    Ok(Loaded { missing: kinds.iter().flat_map(missing).collect(), cache: saved.cache, kinds })
}

/// The namespaces to read, or empty for all.
fn namespaces(store: &Store, common: &Common, saved: &SavedCluster) -> Vec<String> {
    if !store.collection().resource().is_namespaced()
        || (common.all_namespaces && common.fallback_namespaces.is_empty())
    {
        return Vec::new();
    }
    if common.fallback_namespaces.is_empty() {
        return if common.namespaces.is_empty() {
            vec![saved.namespace.clone()]
        } else {
            common.namespaces.clone()
        };
    }
    let covered = Vec::from_iter(store.coverage().namespaces);
    if !covered.is_empty() {
        output::note(format_args!("warning: the state file covers only {}{}", store.key(), place(&covered)));
    }
    covered
}

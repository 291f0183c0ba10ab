//! Loads the objects that `get` prints: with a GET for each name where possible, and otherwise through a
//! cache.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use kubecache::{
    Cache, Cause, CauseKind, Config, Entry, Listing, Object, Query, ReadError, ReadErrorKind, Scope, Store,
    Tier,
};

use super::targets::RequestedKind;
use crate::{
    Failure,
    args::{Common, GetArgs},
    output,
    session::{Session, Unreachable, narrowed_to},
    settle::{of_connection, settle},
};

const GETS_AT_ONCE: usize = 8;

pub(super) struct Loaded {
    pub(super) cache: Cache,
    pub(super) kinds: Vec<Found>,
    /// A line for each object that was named and does not exist.
    pub(super) missing: Vec<String>,
}

/// The objects of one kind.
#[derive(Clone)]
pub(super) struct Found {
    pub(super) store: Store,
    /// The frozen view that the objects were read from. `None` if they were fetched with `GET`.
    pub(super) view: Option<Store>,
    /// The names that were asked for, or empty for all objects.
    pub(super) names: Vec<String>,
    /// The namespaces that were searched, or empty for the whole cluster.
    pub(super) namespaces: Vec<String>,
    pub(super) objects: Vec<Object>,
    /// If set, later requests must use `GET` too, because the user may lack `list`.
    pub(super) was_fetched_by_get: bool,
}

impl Found {
    pub(super) fn nothing_of(store: Store, names: Vec<String>) -> Self {
        Self {
            store,
            view: None,
            names,
            namespaces: Vec::new(),
            objects: Vec::new(),
            was_fetched_by_get: false,
        }
    }

    /// Keeps the objects that were asked for, in the order in which they were named.
    pub(super) fn keep_named(&mut self, listing: Listing) {
        let with_name = |name| listing.iter().filter(move |object| object.name() == name).cloned();
        self.objects = match self.names.is_empty() {
            true => listing.into_iter().collect(),
            false => self.names.iter().flat_map(with_name).collect(),
        };
    }
}

pub(super) async fn load(
    targets: &[RequestedKind],
    args: &GetArgs,
    common: &Common,
    session: &mut Session<'_>,
) -> Result<Loaded, Failure> {
    let wanted = entries_and_names(targets, session).await?;
    if args.watch && wanted.len() > 1 {
        return Err(Failure::usage("--watch takes one kind; use `kubecache watch` for several"));
    }
    let mut entries = BTreeMap::<_, (Entry, BTreeSet<&String>)>::new();
    for (entry, names) in &wanted {
        entries.entry(entry.key()).or_insert_with(|| (entry.clone(), BTreeSet::new())).1.extend(names);
    }
    let entries = entries.into_values().map(|(entry, names)| narrowed_to(entry, names).tier(Tier::Critical));
    let cache = session.builder(entries.collect(), Scope::own_namespace()).build()?;

    let (mut kinds, mut refusal) = (Vec::new(), None);
    for (entry, names) in wanted {
        let store = cache.store_named(entry.key()).map_err(of_read)?;
        query(&store, args).partial().map_err(of_read)?;
        let mut found = Found::nothing_of(store, names);
        if can_get_by_name(&found, args, common, session) {
            // Fall back to a list: some users may `list` but not `get`, and only the cache retries.
            if let Err(cause) = get_by_name(&mut found, session).await {
                refusal = Some(of_get(found.store.key(), &cause));
                of_connection(&cause).map_or(Ok(()), Err)?;
            }
        }
        kinds.push(found);
    }
    let listed: BTreeSet<_> = kinds
        .iter()
        .filter(|found| !found.was_fetched_by_get)
        .map(|found| found.store.key().to_owned())
        .collect();
    if !listed.is_empty() {
        for store in cache.stores().iter().filter(|store| !listed.contains(store.key())) {
            cache.remove(store.key())?;
        }
        settle(&cache, common.timeout()).await?;
    }
    for found in kinds.iter_mut().filter(|found| !found.was_fetched_by_get) {
        read(found, args, common).map_err(|error| match refusal.take() {
            Some(refusal) if error.kind() == ReadErrorKind::Forbidden => refusal,
            _ => of_read(error),
        })?;
    }
    Ok(Loaded { cache, missing: kinds.iter().flat_map(missing).collect(), kinds })
}

/// Resolves the targets to entries. Consecutive targets of one kind share a table, and a kind without names
/// appears only once.
async fn entries_and_names(
    targets: &[RequestedKind],
    session: &mut Session<'_>,
) -> Result<Vec<(Entry, Vec<String>)>, Failure> {
    let mut wanted = Vec::<(Entry, Vec<String>)>::new();
    for RequestedKind { kind, names } in targets {
        for entry in session.entries(&[kind], Unreachable::Fail).await? {
            let is_known = wanted.iter().any(|(earlier, _)| earlier.key() == entry.key());
            match wanted.last_mut() {
                _ if is_known && names.is_empty() => {}
                Some((last, last_names)) if last.key() == entry.key() => last_names.extend_from_slice(names),
                _ => wanted.push((entry, names.clone())),
            }
        }
    }
    Ok(wanted)
}

pub(super) fn query(store: &Store, args: &GetArgs) -> Query {
    let query = args.owner.iter().fold(store.query(), |query, uid| query.owner(uid));
    if args.index.is_empty() { query } else { query.index(Config::INDEX, args.index.clone()) }
}

/// Whether a plain `GET` gives the same result as a list: there is only one namespace to look in, and no
/// selector or configuration filters or changes the object.
fn can_get_by_name(found: &Found, args: &GetArgs, common: &Common, session: &Session<'_>) -> bool {
    let collection = found.store.collection();
    let has_one_place = !collection.resource().is_namespaced()
        || (!common.all_namespaces && common.namespaces.len() <= 1 && common.fallback_namespaces.is_empty());
    let is_narrowed = common.selector.is_some() || common.field_selector.is_some() || args.owner.is_some();
    let is_served = !collection.resource().version().is_empty();
    !found.names.is_empty()
        && has_one_place
        && is_served
        && !is_narrowed
        && !args.watch
        && !session.is_configured(found.store.key())
}

async fn get_by_name(found: &mut Found, session: &Session<'_>) -> Result<(), Cause> {
    let (collection, namespace) = (found.store.collection(), session.namespace());
    let lister = session.lister(collection.clone());
    let gets =
        futures::stream::iter(&found.names).map(|name| lister.get(namespace, name)).buffered(GETS_AT_ONCE);
    let objects: Vec<_> = session.in_time(gets.try_collect()).await?;
    found.objects = objects.into_iter().flatten().collect();
    found.namespaces.extend(collection.resource().is_namespaced().then(|| namespace.to_owned()));
    found.was_fetched_by_get = true;
    Ok(())
}

fn read(found: &mut Found, args: &GetArgs, common: &Common) -> Result<(), ReadError> {
    let view = found.view.insert(found.store.freeze());
    let listing = query(view, args).list()?;
    listing.gaps().iter().for_each(|gap| output::note(format_args!("warning: {gap}")));
    let coverage = view.coverage();
    // A listing silently omits forbidden namespaces that match a namespace selector. The user asked for them,
    // so query them by name to get the error.
    if common.fallback_namespaces.is_empty() && !coverage.denied.is_empty() {
        view.query().namespaces(&coverage.denied).limit(0).list()?;
    }
    if !coverage.skipped.is_empty() {
        let skipped = coverage.skipped.len();
        output::note(format_args!(
            "warning: {skipped} namespaces are over the limit, and are left out; use -A"
        ));
    }
    found.namespaces = coverage.namespaces.into_iter().collect();
    if !common.fallback_namespaces.is_empty() && !found.namespaces.is_empty() {
        output::note(format_args!(
            "warning: the whole cluster is forbidden, so this covers only {}{}",
            found.store.key(),
            place(&found.namespaces)
        ));
    }
    found.keep_named(listing);
    Ok(())
}

pub(super) fn missing(found: &Found) -> impl Iterator<Item = String> {
    let absent = found.names.iter().filter(|name| found.objects.iter().all(|object| object.name() != *name));
    absent.map(|name| {
        format!(
            "{} `{name}` not found{}; check the name, or try -n or -A",
            found.store.key(),
            place(&found.namespaces)
        )
    })
}

pub(super) fn place(namespaces: &[String]) -> String {
    match namespaces {
        [] => String::new(),
        [only] => format!(" in namespace {only}"),
        several => format!(" in namespaces {}", several.join(", ")),
    }
}

fn of_get(key: &str, cause: &Cause) -> Failure {
    let remedy = if cause.kind() == CauseKind::Forbidden { "grant `get` on it" } else { "try again" };
    Failure::not_ready([format_args!("cannot read {key}: {cause}; {remedy}")])
}

pub(super) fn of_read(error: ReadError) -> Failure {
    match error.kind() {
        ReadErrorKind::UnknownIndex => Failure::usage(format_args!(
            "`{}` has no `indexBy` for --index; give it one in --config",
            error.entry()
        )),
        ReadErrorKind::InvalidQuery => Failure::usage(error),
        _ => Failure::not_ready([error]),
    }
}

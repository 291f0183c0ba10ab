//! `kubecache serve`

mod connections;
mod credentials;
mod kubeconfig;

use std::{num::NonZeroUsize, path::Path, time::Duration};

use kubecache::{Cache, Scope, persist::SavedState};

use crate::{
    Failure,
    args::{Common, ServeArgs},
    offline::SavedCluster,
    output, problems,
    session::{Session, Unreachable},
    status_routes,
};

const MOST_OPEN_KINDS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Long, because people return to a kind after minutes and should find it still loaded.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1800);

struct Served {
    cache: Cache,
    opens_kinds: bool,
    /// The namespace for the context in the written kubeconfig.
    namespace: String,
    real_server: Option<String>,
}

pub(crate) async fn run(args: ServeArgs, common: &Common) -> Result<(), Failure> {
    if !args.listen.ip().is_loopback() {
        return Err(Failure::usage(format_args!(
            "serve lends your rights to its clients, so it cannot listen on {}; use 127.0.0.1 or [::1]",
            args.listen.ip()
        )));
    }
    let absolute = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let inputs = [&args.saving.state_file, &common.kubeconfig];
    if inputs.into_iter().flatten().any(|input| absolute(input) == absolute(&args.write_kubeconfig)) {
        return Err(Failure::usage(
            "--write-kubeconfig names a file that serve reads; give it a path of its own",
        ));
    }
    kubeconfig::check_replaceable(&args.write_kubeconfig)?;
    let listener = status_routes::bind(args.listen).await?;
    let Served { cache, opens_kinds, namespace, real_server } = match &args.saving.state_file {
        Some(path) if args.offline => offline(path, &args, common).await?,
        _ => live(&args, common).await?,
    };
    let api = if opens_kinds { cache.api_server_on_demand() } else { cache.api_server() };
    let api = if args.saving.include_secrets { api.include_secrets() } else { api };
    let api = real_server.iter().fold(api, |api, url| api.real_server_url(url));
    let routes = status_routes::routes(cache, opens_kinds).fallback_service(api);

    let address = listener.local_addr()?;
    let credentials = credentials::Credentials::new(address.ip())?;
    kubeconfig::write(&args.write_kubeconfig, address, &credentials, &namespace)?;
    output::note(format_args!(
        "serving on https://{address}; use --kubeconfig {}",
        args.write_kubeconfig.display()
    ));
    connections::serve(listener, credentials, routes).await
}

async fn live(args: &ServeArgs, common: &Common) -> Result<Served, Failure> {
    let mut session = Session::open_with(common, &args.breadth, &args.saving, true).await?;
    let names_none = args.kinds.is_empty() && common.config.is_none();
    let entries = match names_none && !args.breadth.all_kinds {
        // Load the previous run's kinds at once. Otherwise the next save would drop those that nobody has
        // asked for yet.
        true => {
            let saved = args.saving.state_file.as_ref().and_then(|path| SavedState::read(path).ok());
            let keys = saved.iter().flat_map(SavedState::keys);
            keys.map(|key| kubecache::Entry::named(key).optional()).map(session.narrowing()).collect()
        }
        false => session.entries(&args.kinds, Unreachable::KeepTrying).await?,
    };
    let builder = session.builder(entries, Scope::widest()).name("kubecache");
    let builder = if args.saving.include_secrets { builder } else { builder.exclude_kinds(["secrets"]) };
    let cache = builder.max_open_kinds(MOST_OPEN_KINDS).close_idle_kinds_after(IDLE_TIMEOUT).build()?;
    session.state_file.iter().for_each(|file| crate::interrupt::save_at_the_end(&cache, file));
    cache.start();
    if !args.saving.include_secrets && !names_none && cache.store_named("secrets").is_ok() {
        output::note("warning: Secrets are not served without --include-secrets");
    }
    let (settling, timeout) = (cache.clone(), common.timeout().unwrap_or(Duration::MAX));
    let suggests_fallback = args.breadth.can_fall_back(common);
    // Warn of kinds that are misspelt or forbidden. Nothing else reports them, and clients would only find
    // them missing.
    tokio::spawn(async move {
        if !matches!(tokio::time::timeout(timeout, settling.settled()).await, Ok(Err(_))) {
            problems::warn(&settling, suggests_fallback);
        }
    });
    Ok(Served {
        cache,
        opens_kinds: names_none || args.breadth.all_kinds,
        namespace: session.namespace().into(),
        real_server: session.server_url,
    })
}

async fn offline(path: &Path, args: &ServeArgs, common: &Common) -> Result<Served, Failure> {
    if common.selector.is_some() || common.field_selector.is_some() || !common.names_no_namespace() {
        return Err(Failure::usage(
            "a state file is served as it was saved; leave out namespaces and selectors",
        ));
    }
    let saved = SavedCluster::load(path, common, None).await?;
    let mut named = Vec::new();
    for name in &args.kinds {
        named.extend(saved.stores_named(name.trim())?);
    }
    for store in saved.cache.stores().iter() {
        if !named.is_empty() && !args.breadth.all_kinds && named.iter().all(|it| it.key() != store.key()) {
            saved.cache.remove(store.key())?;
        }
    }
    Ok(Served {
        cache: saved.cache,
        opens_kinds: false,
        namespace: saved.namespace,
        real_server: Some(saved.server_url),
    })
}

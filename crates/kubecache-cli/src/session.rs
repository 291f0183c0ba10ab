//! From the options that all commands share to a cache.

use std::{sync::Arc, time::Duration};

use kube_client::Client;
use kubecache::{
    Cache, CacheBuilder, Cause, CauseKind, Collection, Config, Connect, Discovery, Entry, FieldSelector,
    Scope, Selector, seams::ClientSource,
};
use kubecache_lister::Lister;

use crate::{Failure, args::Common};

/// What to do when the server cannot be asked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Offline {
    Fail,
    KeepTrying,
}

pub(crate) struct Session<'a> {
    common: &'a Common,
    client: Client,
    configured: Option<Vec<Entry>>,
    labels: Selector,
    discovery: Option<Result<Discovery, Cause>>,
}

impl<'a> Session<'a> {
    /// Checks all that can be checked before anything is sent.
    pub(crate) async fn open(common: &'a Common) -> Result<Self, Failure> {
        if !common.namespaces.is_empty() && (common.all_namespaces || !common.fallback_namespaces.is_empty())
        {
            return Err(Failure::usage("-n contradicts -A and --fallback-namespaces; give only one"));
        }
        let labels = common.selector.as_deref().unwrap_or_default().parse()?;
        common.field_selector.as_deref().unwrap_or_default().parse::<FieldSelector>()?;
        let configured =
            common.config.as_ref().map(Config::from_file).transpose()?.map(|config| config.entries());
        Ok(Self { common, client: client(common).await?, configured, labels, discovery: None })
    }

    /// The entries for these names, each once, narrowed by the options.
    pub(crate) async fn entries(
        &mut self,
        names: &[impl AsRef<str>],
        offline: Offline,
    ) -> Result<Vec<Entry>, Failure> {
        let mut entries = match (names, &self.configured) {
            ([], Some(configured)) => configured.clone(),
            ([], None) => Discovery::builtin()
                .resources()
                .iter()
                .map(|served| Entry::resource(served.resource.clone()))
                .collect(),
            _ => Vec::new(),
        };
        for name in names {
            for entry in self.entries_named(name.as_ref().trim(), offline).await? {
                if entries.iter().all(|earlier| earlier.key() != entry.key()) {
                    entries.push(entry);
                }
            }
        }
        let Common { namespaces, field_selector, .. } = self.common;
        let narrow = |entry: Entry| {
            let entry = entry.labels(&self.labels).fields(field_selector.as_deref().unwrap_or_default());
            if namespaces.is_empty() { entry } else { entry.scope(Scope::namespaces(namespaces)) }
        };
        Ok(entries.into_iter().map(narrow).collect())
    }

    /// One entry, or those of a category.
    async fn entries_named(&mut self, name: &str, offline: Offline) -> Result<Vec<Entry>, Failure> {
        if name.is_empty() {
            return Err(Failure::usage("a kind is empty; name one, such as pods"));
        }
        if let Some(entry) = self.configured(name) {
            return Ok(vec![entry]);
        }
        let found = match Discovery::builtin().resolve(name) {
            Ok(resource) => Ok(vec![resource]),
            Err(_) => self.discovery().await.and_then(|discovery| match discovery.in_category(name) {
                members if members.is_empty() => {
                    discovery.resolve_like_kubectl(name).map(|resource| vec![resource])
                }
                members => Ok(members),
            }),
        };
        match found {
            Ok(resources) => Ok(resources.into_iter().cloned().map(Entry::resource).collect()),
            Err(cause) => match crate::settle::of_connection(&cause).filter(|_| offline == Offline::Fail) {
                Some(failure) => Err(failure),
                // The cache looks it up again, and says why it is not there.
                None => Ok(vec![Entry::named(name)]),
            },
        }
    }

    /// Whether the server has answered, and has neither a kind nor a category of this name.
    pub(crate) fn is_unknown(&self, name: &str) -> bool {
        let lacks = |discovery: &Discovery| {
            discovery.resolve_like_kubectl(name).is_err() && discovery.in_category(name).is_empty()
        };
        !self.is_configured(name)
            && self.discovery.as_ref().is_some_and(|known| known.as_ref().is_ok_and(lacks))
    }

    pub(crate) fn is_configured(&self, key: &str) -> bool {
        self.configured(key).is_some()
    }

    /// For single requests, outside any cache.
    pub(crate) fn lister(&self, collection: Arc<Collection>) -> Lister {
        Lister::new(Arc::new(ClientSource::new(self.client.clone())), collection, self.common.list_options())
    }

    /// That of `-n` if it names one, or else the context's.
    pub(crate) fn namespace(&self) -> &str {
        self.common.namespaces.first().map_or(self.client.default_namespace(), String::as_str)
    }

    /// Gives up on `request` after `--timeout`.
    pub(crate) async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Cause> {
        let late = |_| Cause::new(CauseKind::Stalled, "the server has not answered within --timeout");
        match self.common.timeout() {
            Some(timeout) => tokio::time::timeout(timeout, request).await.map_err(late)?,
            None => request.await,
        }
    }

    fn configured(&self, name: &str) -> Option<Entry> {
        self.configured.iter().flatten().find(|entry| entry.key() == name).cloned()
    }

    async fn discovery(&mut self) -> Result<&Discovery, Cause> {
        let known = match self.discovery.take() {
            Some(known) => known,
            None => {
                let patience = self.common.list_options().stall_timeout;
                let patience = self.common.timeout().map_or(patience, |timeout| timeout.min(patience));
                Discovery::run(&ClientSource::new(self.client.clone()), patience).await
            }
        };
        self.discovery.insert(known).as_ref().map_err(Cause::clone)
    }

    /// `usual` is the command's scope when no option says otherwise.
    pub(crate) fn builder(&self, entries: Vec<Entry>, usual: Scope) -> CacheBuilder {
        let scope = match (&self.common.fallback_namespaces[..], self.common.all_namespaces) {
            ([], true) => Scope::cluster(),
            ([], false) => usual,
            (candidates, _) => Scope::widest_allowed(candidates),
        };
        Cache::builder(self.client.clone())
            .entries(entries)
            .scope(scope)
            .list_options(self.common.list_options())
    }
}

async fn client(common: &Common) -> Result<Client, Failure> {
    #[cfg(feature = "demo")]
    if let Some(pods) = common.demo {
        return crate::demo::client(pods);
    }
    let connect = common.kubeconfig.iter().fold(Connect::new(), Connect::kubeconfig);
    let connect = common.context.iter().fold(connect, Connect::context);
    let connect = common.as_user.iter().fold(connect, Connect::impersonate);
    let connect = common.as_groups.iter().fold(connect, Connect::impersonate_group);
    // A server that never answers should be named as such, before the time for loading is up.
    let connect = match common.timeout().filter(|&timeout| timeout < Duration::from_secs(40)) {
        Some(timeout) => connect.connect_timeout(timeout * 3 / 4),
        None => connect,
    };
    Ok(connect.credential_timeout(common.timeout().unwrap_or(Duration::MAX)).client().await?)
}

/// Narrows `entry` to the object of one name. For several it stays whole, since a field selector has no "or".
pub(crate) fn narrowed_to<'n>(entry: Entry, names: impl IntoIterator<Item = &'n String>) -> Entry {
    match Vec::from_iter(names)[..] {
        [name] => entry.fields(&name_selector(name)),
        _ => entry,
    }
}

pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

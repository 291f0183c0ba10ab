//! From the options that all commands share to a cache.

use std::time::Duration;

use kube_client::Client;
use kubecache::{
    Cache, CacheBuilder, Cause, CauseKind, Config, Connect, Discovery, Entry, FieldSelector, Scope, Selector,
    seams::ClientSource,
};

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
        names: &[String],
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
            let entry = self.entry(name.trim(), offline).await?;
            if entries.iter().all(|earlier| earlier.key() != entry.key()) {
                entries.push(entry);
            }
        }
        let Common { namespaces, field_selector, .. } = self.common;
        let narrow = |entry: Entry| {
            let entry = entry.labels(&self.labels).fields(field_selector.as_deref().unwrap_or_default());
            if namespaces.is_empty() { entry } else { entry.scope(Scope::namespaces(namespaces)) }
        };
        Ok(entries.into_iter().map(narrow).collect())
    }

    async fn entry(&mut self, name: &str, offline: Offline) -> Result<Entry, Failure> {
        if name.is_empty() {
            return Err(Failure::usage("a kind is empty; name one, such as pods"));
        }
        if let Some(entry) = self.configured(name) {
            return Ok(entry);
        }
        let found = match Discovery::builtin().resolve(name) {
            Ok(resource) => Ok(resource.clone()),
            Err(_) => self.discovery().await.and_then(|discovery| discovery.resolve(name).cloned()),
        };
        match found {
            Ok(resource) => Ok(Entry::resource(resource)),
            Err(cause) if cause.kind() == CauseKind::Ambiguous => Err(Failure::usage(cause)),
            Err(cause) => match crate::settle::of_connection(&cause).filter(|_| offline == Offline::Fail) {
                Some(failure) => Err(failure),
                // The cache looks it up again, and says why it is not there.
                None => Ok(Entry::named(name)),
            },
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

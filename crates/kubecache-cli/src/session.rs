//! Builds a client and a cache from the options that all commands share.

use std::{path::PathBuf, sync::Arc, time::Duration};

use kube_client::Client;
use kubecache::{
    Cache, CacheBuilder, Cause, CauseKind, Collection, Config, Connect, Discovery, Entry, FieldSelector,
    Resource, Scope, Selector, Shard,
    persist::{Identity, SavedState, StateFile},
    seams::ClientSource,
};
use kubecache_lister::{
    Lister,
    internal::{name_selector_text, names_a_version},
};

use crate::{
    Failure,
    args::{Breadth, Common, Saving},
};

/// How long a warm start waits for discovery to resolve a kind's name, before using the kinds in the state
/// file.
const WARM_PATIENCE: Duration = Duration::from_millis(500);

/// What to do when the server cannot be reached.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unreachable {
    Fail,
    KeepTrying,
}

pub(crate) struct Session<'a> {
    common: &'a Common,
    client: Client,
    /// Set only if there is a state file or the caller passed `needs_url`, because finding it may take a
    /// request.
    pub(crate) server_url: Option<String>,
    pub(crate) state_file: Option<StateFile>,
    configured: Option<Vec<Entry>>,
    labels: Selector,
    breadth: Option<&'a Breadth>,
    /// From `--namespace-selector`.
    labelled: Option<Scope>,
    discovery: Option<Result<Discovery, Cause>>,
    /// The state file that the command starts from.
    state_file_path: Option<PathBuf>,
}

impl<'a> Session<'a> {
    /// Validates the options before sending any request, and then creates the client.
    pub(crate) async fn open(common: &'a Common) -> Result<Self, Failure> {
        Self::open_saving(common, None, false).await
    }

    async fn open_saving(
        common: &'a Common,
        saving: Option<&Saving>,
        needs_url: bool,
    ) -> Result<Self, Failure> {
        common.check_namespaces()?;
        let labels = common.selector.as_deref().unwrap_or_default().parse()?;
        common.field_selector.as_deref().unwrap_or_default().parse::<FieldSelector>()?;
        let configured =
            common.config.as_ref().map(Config::from_file).transpose()?.map(|config| config.entries());
        let path = saving.and_then(|saving| saving.state_file.as_ref());
        let (client, identity) = client(common, needs_url || path.is_some()).await?;
        let server_url = identity.as_ref().map(|identity| identity.server().to_owned());
        let state_file = path.zip(identity).map(|(path, identity)| StateFile::new(path, identity));
        let includes_secrets = saving.is_some_and(|saving| saving.include_secrets);
        Ok(Self {
            common,
            client,
            server_url,
            state_file: state_file.map(|file| if includes_secrets { file.include_secrets() } else { file }),
            configured,
            labels,
            breadth: None,
            labelled: None,
            discovery: None,
            state_file_path: path.cloned(),
        })
    }

    /// Like `open`, with the further options of a command that loads whole kinds.
    pub(crate) async fn open_with(
        common: &'a Common,
        breadth: &'a Breadth,
        saving: &Saving,
        needs_url: bool,
    ) -> Result<Self, Failure> {
        let labelled = breadth.namespace_selector.as_deref().map(Scope::namespaces_labelled).transpose()?;
        if labelled.is_some() && (common.all_namespaces || !common.names_no_namespace()) {
            return Err(Failure::usage(
                "--namespace-selector contradicts -n, -A and --fallback-namespaces; give only one",
            ));
        }
        Ok(Self {
            breadth: Some(breadth),
            labelled,
            ..Self::open_saving(common, Some(saving), needs_url).await?
        })
    }

    /// Returns the entries for these names, without duplicates, and with the options' selectors and
    /// namespaces applied.
    pub(crate) async fn entries(
        &mut self,
        names: &[impl AsRef<str>],
        unreachable: Unreachable,
    ) -> Result<Vec<Entry>, Failure> {
        let mut entries = match (names, &self.configured) {
            ([], Some(configured)) => configured.clone(),
            ([], None) if !self.wants_all_kinds() => Discovery::builtin()
                .resources()
                .iter()
                .map(|served| Entry::resource(served.resource.clone()))
                .collect(),
            _ => Vec::new(),
        };
        for name in names {
            for entry in self.entries_named(name.as_ref().trim(), unreachable).await? {
                if entries.iter().all(|earlier| earlier.key() != entry.key()) {
                    entries.push(entry);
                }
            }
        }
        Ok(entries.into_iter().map(self.narrowing()).collect())
    }

    fn wants_all_kinds(&self) -> bool {
        self.breadth.is_some_and(|breadth| breadth.all_kinds)
    }

    /// Returns a function that applies the options' selectors and namespaces to an entry.
    pub(crate) fn narrowing(&self) -> impl Fn(Entry) -> Entry + use<> {
        let Common { namespaces, field_selector, .. } = self.common;
        let (labels, fields) = (self.labels.clone(), field_selector.clone().unwrap_or_default());
        let scope =
            self.labelled.clone().or_else(|| (!namespaces.is_empty()).then(|| Scope::namespaces(namespaces)));
        move |entry| scope.iter().cloned().fold(entry.labels(&labels).fields(&fields), Entry::scope)
    }

    /// The entry for `name`, or several if it is a category.
    async fn entries_named(&mut self, name: &str, unreachable: Unreachable) -> Result<Vec<Entry>, Failure> {
        if name.is_empty() {
            return Err(Failure::usage("a kind is empty; name one, such as pods"));
        }
        if let Some(entry) = self.configured(name) {
            return Ok(vec![entry]);
        }
        let without_server = match Discovery::builtin().resolve(name) {
            Ok(resource) => Some(vec![resource.clone()]),
            Err(_) if unreachable == Unreachable::KeepTrying => {
                self.saved_kinds_if_server_is_away(name).await
            }
            Err(_) => None,
        };
        let found = match without_server {
            Some(resources) => Ok(resources),
            None => self.discovery().await.and_then(|discovery| kinds_called(name, discovery)),
        };
        match found {
            Ok(resources) => {
                // A long-running command names the kind without a version, so that it follows a change of
                // version.
                let entry = |resource: &Resource| match unreachable == Unreachable::KeepTrying
                    && !names_a_version(name, resource)
                {
                    true => Entry::named(&resource.to_string()),
                    false => Entry::resource(resource.clone()),
                };
                Ok(resources.iter().map(entry).collect())
            }
            Err(cause) => {
                match crate::settle::of_connection(&cause).filter(|_| unreachable == Unreachable::Fail) {
                    Some(failure) => Err(failure),
                    // Let the cache look the name up again, and report why it is not there.
                    None => Ok(vec![Entry::named(name)]),
                }
            }
        }
    }

    async fn saved_kinds_if_server_is_away(&mut self, name: &str) -> Option<Vec<Resource>> {
        let path = self.state_file_path.clone()?;
        if matches!(tokio::time::timeout(WARM_PATIENCE, self.discovery()).await, Ok(Ok(_))) {
            return None;
        }
        kinds_called(name, &Cache::offline(SavedState::read(path).ok()?).kinds()).ok()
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

    /// Creates a lister for single requests outside any cache.
    pub(crate) fn lister(&self, collection: Arc<Collection>) -> Lister {
        Lister::new(Arc::new(ClientSource::new(self.client.clone())), collection, self.common.list_options())
    }

    /// The first namespace given with `-n`, or else the context's namespace.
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

    /// Starts building a cache. `usual` is the command's scope when no option says otherwise.
    pub(crate) fn builder(&self, entries: Vec<Entry>, usual: Scope) -> CacheBuilder {
        let scope = match (&self.common.fallback_namespaces[..], self.common.all_namespaces) {
            ([], true) => Scope::cluster(),
            ([], false) => usual,
            (candidates, _) => Scope::widest_allowed(candidates),
        };
        let builder = Cache::builder(self.client.clone())
            .entries(entries)
            .scope(scope)
            .shard(self.breadth.map_or(Shard::WHOLE, Breadth::shard))
            .list_options(self.common.list_options());
        let builder = self.state_file.iter().cloned().fold(builder, CacheBuilder::state_file);
        let narrow = self.narrowing();
        let builder = builder.refine_kinds(move |_, entry| narrow(entry));
        if self.wants_all_kinds() { builder.all_kinds() } else { builder }
    }
}

/// The resource that `name` refers to, or several if it is a category.
fn kinds_called(name: &str, discovery: &Discovery) -> Result<Vec<Resource>, Cause> {
    match discovery.in_category(name) {
        members if members.is_empty() => discovery.resolve_like_kubectl(name).map(|kind| vec![kind.clone()]),
        members => Ok(members.into_iter().cloned().collect()),
    }
}

/// Creates the client. The identity is determined only if needed, because that may take a request.
async fn client(common: &Common, needs_identity: bool) -> Result<(Client, Option<Identity>), Failure> {
    #[cfg(feature = "demo")]
    if let Some(pods) = common.demo {
        return Ok((crate::demo::client(pods)?, Some(Identity::new("the demo", pods.to_string(), ""))));
    }
    let connect = common.kubeconfig.iter().fold(Connect::new(), Connect::kubeconfig);
    let connect = common.context.iter().fold(connect, Connect::context);
    let connect = common.as_user.iter().fold(connect, Connect::impersonate);
    let connect = common.as_groups.iter().fold(connect, Connect::impersonate_group);
    // Time out connecting before `--timeout` does, so that the error blames the unresponsive server.
    let connect = match common.timeout().filter(|&timeout| timeout < Duration::from_secs(40)) {
        Some(timeout) => connect.connect_timeout(timeout * 3 / 4),
        None => connect,
    };
    let connect = connect.credential_timeout(common.timeout().unwrap_or(Duration::MAX));
    Ok(match needs_identity {
        true => connect.client_and_identity().await.map(|(client, identity)| (client, Some(identity)))?,
        false => (connect.client().await?, None),
    })
}

/// Narrows `entry` to one object if there is exactly one name. With several it is unchanged, because a field
/// selector has no "or".
pub(crate) fn narrowed_to<'n>(entry: Entry, names: impl IntoIterator<Item = &'n String>) -> Entry {
    match Vec::from_iter(names)[..] {
        [name] => entry.fields(&name_selector_text(name)),
        _ => entry,
    }
}

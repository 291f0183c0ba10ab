//! Parses the path, the query and the selectors of a request.

use std::time::Duration;

use kubecache_codec::FieldPath;
use kubecache_diagnostics::{Cause, Verb};
use kubecache_store::{FieldSelector, Selector};
use serde_json::Value;

use super::storage::{Storage, Stored, TableId};

/// A request that a [`FakeApi`](super::FakeApi) received.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served {
    /// The API verb, such as list, watch or patch.
    pub verb: Verb,
    /// The resource's plural; empty for discovery.
    pub kind: String,
    /// The namespace in its path.
    pub namespace: Option<String>,
    /// The path and query.
    pub uri: String,
    /// The `Accept` header.
    pub accept: String,
    /// Whether it allowed gzip.
    pub accepts_gzip: bool,
    /// When the request arrived, measured on tokio's clock from the creation of the server.
    pub at: Duration,
}

impl Served {
    /// A query parameter, unless it is absent or empty.
    pub fn parameter(&self, name: &str) -> Option<String> {
        parameter(&self.uri, name)
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.verb, Verb::Create | Verb::Update | Verb::Patch | Verb::Delete)
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<u64>, Cause> {
        let parsed = self.parameter(name).map(|text| text.parse()).transpose();
        Ok(parsed
            .map_err(|_| Cause::from_status(400, format!("{name} is not a number")))?
            .filter(|&number| number > 0))
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        is_set(&self.uri, name)
    }
}

fn parameter(uri: &str, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.split_once('?')?.1.as_bytes());
    pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into())
}

fn is_set(uri: &str, name: &str) -> bool {
    parameter(uri, name).is_some_and(|value| value == "true" || value == "1")
}

/// The parts of a request path. For discovery the plural is empty, and for `/api` and `/apis` so is the API
/// version.
#[derive(Default)]
pub(super) struct Target {
    pub(super) api_version: String,
    pub(super) plural: String,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) subresource: Option<String>,
}

impl Target {
    pub(super) fn parse(uri: &str) -> Self {
        let parts = kubecache_server::internal::Target::of(uri.split('?').next().unwrap_or_default())
            .unwrap_or_default();
        let api_version = parts.api_version();
        let [namespace, name, subresource] = [parts.namespace, parts.name, parts.subresource]
            .map(|part| Some(part).filter(|part| !part.is_empty()));
        Self { api_version, plural: parts.plural, namespace, name, subresource }
    }

    pub(super) fn verb(&self, uri: &str) -> Verb {
        match self.name {
            _ if self.plural.is_empty() => Verb::Discover,
            Some(_) => Verb::Get,
            None if is_set(uri, "watch") => Verb::Watch,
            None => Verb::List,
        }
    }

    pub(super) fn table(&self, storage: &Storage) -> Result<TableId, Cause> {
        let id = storage.find(|resource| {
            resource.api_version() == self.api_version
                && resource.plural() == self.plural
                && (resource.is_namespaced() || self.namespace.is_none())
        })?;
        match self.subresource.as_deref() {
            Some("status") if storage.table(id).has_status == Some(false) => {
                Err(Cause::from_status(404, "the server could not find the requested resource"))
            }
            None | Some("status") => Ok(id),
            Some(other) => Err(unsupported(&format!("the subresource `{other}`"))),
        }
    }
}

/// The fake refuses what it cannot imitate. An approximation could let a test pass that fails on a real
/// server.
pub(super) fn unsupported(what: &str) -> Cause {
    Cause::from_status(501, format!("FakeApi does not support {what}; test this on a real server"))
}

/// The namespace and selectors of a list or a watch.
pub(super) struct Selection {
    pub(super) namespace: Option<String>,
    labels: Selector,
    fields: FieldSelector,
}

impl Selection {
    pub(super) fn of(request: &Served) -> Result<Self, Cause> {
        let rejected = |error| Cause::from_status(400, format!("{error}"));
        let labels = request.parameter("labelSelector").unwrap_or_default().parse().map_err(rejected)?;
        let fields: FieldSelector =
            request.parameter("fieldSelector").unwrap_or_default().parse().map_err(rejected)?;
        if let Some((path, ..)) = fields.terms().find(|(path, ..)| !is_selectable(request, path)) {
            return Err(Cause::from_status(400, format!("field label not supported: {path}")));
        }
        Ok(Self { namespace: request.namespace.clone(), labels, fields })
    }

    pub(super) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub(super) fn matches(&self, stored: &Stored) -> bool {
        let value_at = |path: &FieldPath| {
            let (meant, zero) = match path.to_string().as_str() {
                "source" => (Some("source.component"), Value::from("")),
                "spec.host" => (Some("spec.nodeName"), Value::from("")),
                "status.successful" => (Some("status.succeeded"), Value::from(0)),
                "status.replicas" => (None, Value::from(0)),
                "spec.hostNetwork" | "spec.unschedulable" => (None, Value::from(false)),
                _ => (None, Value::from("")),
            };
            let path = meant.and_then(|meant| meant.parse().ok()).unwrap_or_else(|| path.clone());
            // To the server, a missing field has its zero value.
            stored.object_type.select(stored.raw(), &path).unwrap_or_default().pop().unwrap_or(zero)
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == stored.key.0)
            && self.labels.matches_with(|key| stored.labels.get(key).map(String::as_str))
            && self.fields.matches_with(|path| vec![value_at(path)])
    }
}

/// The fake's custom resources declare no selectable fields, so they can be selected only by name and
/// namespace.
fn is_selectable(request: &Served, path: &FieldPath) -> bool {
    let parts = kubecache_server::internal::Target::of(request.uri.split('?').next().unwrap_or_default())
        .unwrap_or_default();
    kubecache_server::internal::is_selectable(&parts.group, &parts.plural, path) == Some(true)
}

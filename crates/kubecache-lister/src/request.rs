//! The URLs and `Accept` headers of the Kubernetes API.

use kubecache_diagnostics::{Cause, CauseKind, Encoding, Resource, Verb};
use kubecache_store::{Collection, FieldSelector, Selector, internal::shard_selector};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Request;

const NOT_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

fn push_segment(path: &mut String, segment: &str) {
    path.push('/');
    // Unescaped, `.` and `..` would be treated as relative path segments.
    let escaped = if matches!(segment, "." | "..") { NON_ALPHANUMERIC } else { NOT_IN_A_SEGMENT };
    path.extend(utf8_percent_encode(segment, escaped));
}

/// `/api/v1` or `/apis/apps/v1`
pub(crate) fn group_version_path(api_version: &str) -> String {
    let mut path = if api_version.contains('/') { "/apis" } else { "/api" }.to_owned();
    api_version.splitn(2, '/').for_each(|segment| push_segment(&mut path, segment));
    path
}

/// Selects the object of this name. Unlike a `GET` of it, a list with this selector needs no right to `get`.
pub(crate) fn name_selector(name: &str) -> Result<FieldSelector, Cause> {
    name_selector_text(name).parse().map_err(|_| Cause::new(CauseKind::Rejected, "the name is too long"))
}

/// The field selector for the object of this name, whatever characters that has.
pub fn name_selector_text(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

/// A builder for the URL of a request for a resource.
pub(crate) struct RequestUrl {
    path: String,
    query: Vec<(&'static str, String)>,
}

impl RequestUrl {
    pub(crate) fn new(resource: &Resource, namespace: Option<&str>) -> Self {
        let mut path = group_version_path(resource.api_version());
        if let Some(namespace) = namespace.filter(|_| resource.is_namespaced()) {
            path += "/namespaces";
            push_segment(&mut path, namespace);
        }
        push_segment(&mut path, resource.plural());
        Self { path, query: Vec::new() }
    }

    /// The URL for listing or watching `collection`. `more_fields` is added to the collection's own field
    /// selector.
    pub(crate) fn of(collection: &Collection, namespace: Option<&str>, more_fields: FieldSelector) -> Self {
        let fields = collection.fields().clone().and(more_fields);
        // Sending `shardSelector` is always safe. A server without sharded lists and watches ignores it, and
        // the packer filters by shard anyway.
        Self::new(collection.resource(), namespace)
            .labels(collection.labels())
            .fields(&fields)
            .with_any("shardSelector", shard_selector(collection))
    }

    pub(crate) fn named(mut self, name: &str) -> Self {
        push_segment(&mut self.path, name);
        self
    }

    fn labels(self, selector: &Selector) -> Self {
        self.with_any("labelSelector", Some(selector).filter(|selector| !selector.is_empty()))
    }

    pub(crate) fn fields(self, selector: &FieldSelector) -> Self {
        self.with_any("fieldSelector", Some(selector).filter(|selector| !selector.is_empty()))
    }

    pub(crate) fn with(self, name: &'static str, value: impl ToString) -> Self {
        self.with_any(name, Some(value))
    }

    pub(crate) fn with_any(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(crate) fn request(self, verb: Verb, encoding: Encoding, metadata_only: bool) -> Request {
        let form = match verb {
            _ if !metadata_only => "",
            Verb::List => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            _ => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        let mut accept = format!("{}{form}", encoding.media_type());
        if encoding != Encoding::Json {
            accept += &format!(",{}{form}", Encoding::Json.media_type());
        }
        if metadata_only {
            // Accept plain JSON too, because an aggregated API may only be able to send whole objects.
            accept += &format!(",{}", Encoding::Json.media_type());
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.query).finish();
        Request::new(
            verb,
            if query.is_empty() { self.path } else { format!("{}?{query}", self.path) },
            accept,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_path_or_the_query() {
        let pods = Resource::namespaced("v1", "Pod", "pods");
        let url = RequestUrl::new(&pods, Some("a/../b?x")).named("..").with("continue", "a&b=c#");
        assert_eq!(
            url.request(Verb::Get, Encoding::Json, false).uri(),
            "/api/v1/namespaces/a%2F..%2Fb%3Fx/pods/%2E%2E?continue=a%26b%3Dc%23"
        );
    }
}

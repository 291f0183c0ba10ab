//! What a write is aimed at.

use http::{Method, Uri, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::Resource;

/// The parts of a resource's path. Those that it lacks are empty.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Target {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) plural: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) subresource: String,
}

impl Target {
    /// `None` unless the path is that of a resource.
    pub(super) fn of(uri: &Uri) -> Option<Self> {
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let segments: Vec<_> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            // These two are subresources of the Namespace itself.
            ["namespaces", name, inside @ ..] if !matches!(inside, [] | ["status" | "finalize"]) => {
                (*name, inside)
            }
            _ => ("", rest),
        };
        let part = |position: usize| decode(rest.get(position).copied().unwrap_or_default());
        Some(Self {
            group: decode(group),
            version: decode(version),
            namespace: decode(namespace),
            plural: decode(rest.first()?),
            name: part(1),
            subresource: part(2),
        })
    }

    /// In whatever version.
    pub(super) fn is_in(&self, resource: &Resource) -> bool {
        // Two groups serve the same Events.
        let has_events = |group| self.plural == "events" && matches!(group, "" | "events.k8s.io");
        resource.plural() == self.plural
            && (resource.group() == self.group || (has_events(resource.group()) && has_events(&self.group)))
    }

    /// Whether it leads into a pod or a node, and changes no object.
    pub(super) fn is_stream(&self) -> bool {
        self.group.is_empty()
            && matches!(self.subresource.as_str(), "proxy" | "exec" | "attach" | "portforward")
    }
}

pub(super) fn parameter(uri: &Uri, name: &str) -> Option<String> {
    form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}

pub(super) fn is_dry_run(head: &Parts, body: &[u8]) -> bool {
    // The server takes a delete's options from its body, if it has one.
    if head.method == Method::DELETE && !body.is_empty() {
        return serde_json::from_slice::<Value>(body).is_ok_and(|options| options["dryRun"][0] == "All");
    }
    parameter(&head.uri, "dryRun").is_some_and(|stage| stage == "All")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_told_from_what_is_in_it() {
        for (path, expected) in [
            ("/api/v1/namespaces/a", "||namespaces|a|"),
            ("/api/v1/namespaces/a/finalize", "||namespaces|a|finalize"),
            ("/api/v1/namespaces/a/pods?x=y", "|a|pods||"),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", "apps|a|deployments|b|scale"),
            (
                "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "rbac.authorization.k8s.io||clusterroles|a:b|",
            ),
        ] {
            let Target { group, namespace, plural, name, subresource, .. } =
                Target::of(&path.parse().unwrap()).unwrap();
            assert_eq!([group, namespace, plural, name, subresource].join("|"), expected);
        }
        assert_eq!(Target::of(&"/apis/apps/v1".parse().unwrap()), None);
    }
}

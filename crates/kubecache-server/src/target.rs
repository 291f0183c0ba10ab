//! Parses the URL path of a resource.

use http::Uri;
use percent_encoding::percent_decode_str;

/// The parts of a path under `/api` or `/apis`. Parts that the path does not have are empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "they are the API's own terms")]
pub struct Target {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    /// Whether anything follows the subresource.
    pub goes_on: bool,
}

impl Target {
    /// Parses a path. `None` unless it starts with `/api/VERSION` or `/apis/GROUP/VERSION`.
    pub fn of(path: &str) -> Option<Self> {
        let segments = segments(path);
        let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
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
        let part = |position: usize| rest.get(position).copied().unwrap_or_default().to_owned();
        let (group, version, namespace) = (group.into(), version.into(), namespace.into());
        Some(Self {
            group,
            version,
            namespace,
            plural: part(0),
            name: part(1),
            subresource: part(2),
            goes_on: rest.len() > 3,
        })
    }

    /// `apps/v1`, or `v1` for the core group.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Returns the namespace, or `None` if the path has none.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.group.is_empty() && self.plural == "secrets"
    }
}

pub(crate) fn segments(path: &str) -> Vec<String> {
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect()
}

/// The first query parameter of this name.
pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_told_from_what_is_in_it() {
        for (path, expected) in [
            ("/api/v1/namespaces/a", "||namespaces|a|"),
            ("/api/v1/namespaces/a/finalize", "||namespaces|a|finalize"),
            ("/api/v1/namespaces/a/pods", "|a|pods||"),
            ("/apis/apps/v1", "apps||||"),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", "apps|a|deployments|b|scale"),
            (
                "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "rbac.authorization.k8s.io||clusterroles|a:b|",
            ),
        ] {
            let Target { group, namespace, plural, name, subresource, .. } = Target::of(path).unwrap();
            assert_eq!([group, namespace, plural, name, subresource].join("|"), expected);
        }
        assert_eq!(Target::of("/apis/apps"), None);
    }
}

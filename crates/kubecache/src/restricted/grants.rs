//! Rights that are given as a list.

use std::collections::BTreeSet;

use crate::{Discovery, Resource};

#[derive(Clone, Debug, Default)]
pub(super) struct Grants(Vec<Grant>);

#[derive(Clone, Debug)]
struct Grant {
    kinds: Vec<KindName>,
    /// `None` is cluster-wide.
    namespaces: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug)]
enum KindName {
    All,
    /// The name is a plural or a Kind.
    InGroup {
        name: String,
        group: String,
    },
}

impl KindName {
    fn new(text: &str) -> Self {
        let (name, group) = match Discovery::builtin().resolve(text) {
            Ok(built_in) => (built_in.plural(), built_in.group()),
            Err(_) if text == "*" => return Self::All,
            Err(_) => text.split_once('.').unwrap_or((text, "")),
        };
        Self::InGroup { name: name.into(), group: group.into() }
    }

    fn means(&self, resource: &Resource) -> bool {
        let Self::InGroup { name, group } = self else { return true };
        group.eq_ignore_ascii_case(resource.group())
            && [resource.plural(), resource.kind()].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Grants {
    pub(super) fn add(
        &mut self,
        kinds: impl IntoIterator<Item: AsRef<str>>,
        namespaces: Option<BTreeSet<String>>,
    ) {
        self.0.push(Grant {
            kinds: kinds.into_iter().map(|kind| KindName::new(kind.as_ref())).collect(),
            namespaces,
        });
    }

    fn on(&self, resource: &Resource) -> impl Iterator<Item = &Grant> {
        self.0.iter().filter(move |grant| grant.kinds.iter().any(|kind| kind.means(resource)))
    }

    pub(super) fn allow(&self, resource: &Resource, namespace: Option<&str>) -> bool {
        self.on(resource).any(|grant| match (&grant.namespaces, namespace) {
            (None, _) => true,
            (Some(allowed), Some(namespace)) => allowed.contains(namespace),
            (Some(_), None) => false,
        })
    }

    /// The namespaces in which `resource` is granted explicitly.
    pub(super) fn namespaces(&self, resource: &Resource) -> BTreeSet<String> {
        self.on(resource).flat_map(|grant| &grant.namespaces).flatten().cloned().collect()
    }
}

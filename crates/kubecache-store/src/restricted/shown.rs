//! Records which namespaces a frozen restricted view has shown to its viewer.

use std::{collections::BTreeSet, pin::Pin};

use kubecache_diagnostics::{Resource, Verb};

use super::{Authorizer, Decision, KnownNamespaces, Permission, Place};

/// The namespaces that a frozen view has shown. A subscription that continues from the view must know which
/// objects its subscriber already has, even if the rights have changed since. As an [`Authorizer`], this
/// allows exactly those namespaces.
#[derive(Clone, Debug, Default)]
pub(super) struct Shown {
    is_cluster_wide: bool,
    namespaces: BTreeSet<String>,
}

impl Shown {
    pub(super) fn add(&mut self, permission: &Permission) {
        match permission.namespaces() {
            Some(namespaces) => self.namespaces.extend(namespaces.iter().cloned()),
            None => self.is_cluster_wide = true,
        }
    }

    pub(super) fn is_nothing(&self) -> bool {
        !self.is_cluster_wide && self.namespaces.is_empty()
    }
}

impl Authorizer for Shown {
    fn authorize(&self, verb: Verb, _: &Resource, place: Place<'_>) -> Decision {
        let is_shown = self.is_cluster_wide
            || place.namespace().is_some_and(|namespace| self.namespaces.contains(namespace));
        if is_shown { Decision::Allowed } else { Decision::Denied(verb) }
    }

    fn namespaces(&self, _: &Resource) -> KnownNamespaces {
        KnownNamespaces { names: self.namespaces.clone(), are_all: true, are_loading: false }
    }

    fn changed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(std::future::pending())
    }
}

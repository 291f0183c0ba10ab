//! Connects kube's typed resources with the cache's `Resource` and `Object`.

use std::any::TypeId;

use kube_client::core::ClusterResourceScope;
use serde::de::DeserializeOwned;

use crate::{Object, OwnerRef, Resource};

mod sealed {
    pub trait Sealed {}

    impl<K> Sealed for crate::Object<K> {}
}

/// A Rust type for one Kubernetes kind. Every k8s-openapi resource is one, and so is every
/// `#[derive(CustomResource)]` type.
pub trait Kind: kube_client::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static {}

impl<K: kube_client::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static> Kind for K {}

/// Returns the API version, kind, plural and scope of a Rust type.
pub fn resource_of<K: Kind>() -> Resource {
    let (api_version, kind, plural) = (K::api_version(&()), K::kind(&()), K::plural(&()));
    if TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>() {
        Resource::cluster_scoped(api_version, kind, plural)
    } else {
        Resource::namespaced(api_version, kind, plural)
    }
}

pub(crate) fn is_type_of<K: Kind>(resource: &Resource) -> bool {
    resource.kind() == K::kind(&()) && resource.api_version() == K::api_version(&())
}

/// Whether `owner` is of this resource's kind, in whatever version.
pub(crate) fn is_owner_of_kind(owner: &OwnerRef<'_>, resource: &Resource) -> bool {
    let group = owner.api_version().split_once('/').map_or("", |(group, _)| group);
    (group, owner.kind()) == (resource.group(), resource.kind())
}

/// Gives an object of any kind its Rust type.
pub trait ObjectExt: sealed::Sealed {
    /// Returns the same object with `K` as its type. `None` if it is of another kind or API version.
    fn typed<K: Kind>(&self) -> Option<Object<K>>;
}

impl<T> ObjectExt for Object<T> {
    fn typed<K: Kind>(&self) -> Option<Object<K>> {
        is_type_of::<K>(self.collection().resource()).then(|| self.clone().cast())
    }
}

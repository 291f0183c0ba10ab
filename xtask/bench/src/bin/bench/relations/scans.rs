//! The same questions, to kube-rs stores.

use anyhow::Result;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet},
        core::v1::{Pod, PodSpec, Service},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube_client::{Api, Client};
use kube_runtime::reflector::Store;
use kubecache::{Object, ObjectKey};
use kubecache_bench::kube_rs::reflect;
use tokio::sync::mpsc::unbounded_channel;

pub(super) struct Scans {
    pods: Store<Pod>,
    deployments: Store<Deployment>,
    replica_sets: Store<ReplicaSet>,
    services: Store<Service>,
}

fn key(metadata: &ObjectMeta) -> ObjectKey {
    ObjectKey::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

/// Only by the ways that the generated pods have.
fn names_secret(spec: &PodSpec, name: &str) -> bool {
    let variables = spec.containers.iter().flat_map(|container| container.env.iter().flatten());
    let in_variables =
        variables.filter_map(|it| Some(it.value_from.as_ref()?.secret_key_ref.as_ref()?.name.as_str()));
    let in_volumes =
        spec.volumes.iter().flatten().filter_map(|volume| volume.secret.as_ref()?.secret_name.as_deref());
    in_variables.chain(in_volumes).any(|found| found == name)
}

impl Scans {
    pub(super) async fn of(client: Client) -> Result<Self> {
        let scans = Self {
            pods: reflect(Api::all(client.clone()), (), unbounded_channel().0),
            deployments: reflect(Api::all(client.clone()), (), unbounded_channel().0),
            replica_sets: reflect(Api::all(client.clone()), (), unbounded_channel().0),
            services: reflect(Api::all(client), (), unbounded_channel().0),
        };
        scans.pods.wait_until_ready().await?;
        scans.deployments.wait_until_ready().await?;
        scans.replica_sets.wait_until_ready().await?;
        scans.services.wait_until_ready().await?;
        Ok(scans)
    }

    /// The namespace is compared first, so few specs are read.
    pub(super) fn users_of_secret(&self, secret: &Object) -> Vec<ObjectKey> {
        let mut users = Vec::new();
        let mut look_at = |metadata: &ObjectMeta, spec: Option<&PodSpec>| {
            if metadata.namespace.as_deref() == Some(secret.namespace())
                && spec.is_some_and(|spec| names_secret(spec, secret.name()))
            {
                users.push(key(metadata));
            }
        };
        for pod in self.pods.state() {
            look_at(&pod.metadata, pod.spec.as_ref());
        }
        for deployment in self.deployments.state() {
            look_at(&deployment.metadata, deployment.spec.template.spec.as_ref());
        }
        for set in self.replica_sets.state() {
            look_at(&set.metadata, set.spec.template.as_ref().and_then(|template| template.spec.as_ref()));
        }
        users
    }

    pub(super) fn services_of_pod(&self, pod: &Object) -> Vec<ObjectKey> {
        let selects = |service: &Service| {
            let selector =
                service.spec.as_ref().and_then(|spec| spec.selector.as_ref()).filter(|map| !map.is_empty());
            selector.is_some_and(|map| map.iter().all(|(key, value)| pod.labels().get(key) == Some(value)))
        };
        let services = self.services.state().into_iter();
        let found = services.filter(|service| {
            service.metadata.namespace.as_deref() == Some(pod.namespace()) && selects(service)
        });
        found.map(|service| key(&service.metadata)).collect()
    }
}

//! The objects that a pod spec refers to. This runs for every write of a pod, so it decodes only the fields
//! that it needs, into small structs, instead of the whole pod as JSON.

use compact_str::{CompactString, format_compact};
use kubecache_store::{Object, Resource};
use serde::Deserialize;

use super::{kinds, referrer};
use crate::referrer::{Pointer, Reference, Referrer};

const CONFIG_MAP: usize = 0;
const SECRET: usize = 1;
const CLAIM: usize = 2;
const SERVICE_ACCOUNT: usize = 3;
const NODE: usize = 4;

pub(super) fn referrers() -> Vec<Referrer> {
    let pointers = [
        Pointer::by_name("config-map", kinds::core("ConfigMap", "configmaps")),
        Pointer::by_name("secret", kinds::secret()),
        Pointer::by_name("claim", kinds::claim()),
        Pointer::by_name("service-account", kinds::service_account()),
        Pointer::by_name("node", Resource::cluster_scoped("v1", "Node", "nodes")),
    ];
    let mut referrers = vec![referrer(kinds::pod(), pointers.clone(), |pod| {
        Ok(references(pod.view::<HasSpec<PodSpec>>()?.spec, Some(pod)))
    })];
    for (api_version, kind, plural) in [
        ("apps/v1", "Deployment", "deployments"),
        ("apps/v1", "ReplicaSet", "replicasets"),
        ("apps/v1", "StatefulSet", "statefulsets"),
        ("apps/v1", "DaemonSet", "daemonsets"),
        ("batch/v1", "Job", "jobs"),
        ("v1", "ReplicationController", "replicationcontrollers"),
    ] {
        referrers.push(referrer(
            Resource::namespaced(api_version, kind, plural),
            pointers.clone(),
            |workload| Ok(references(workload.view::<Workload>()?.pod_spec(), None)),
        ));
    }
    referrers.push(referrer(kinds::core("PodTemplate", "podtemplates"), pointers.clone(), |template| {
        Ok(references(template.view::<WorkloadSpec>()?.template.and_then(|template| template.spec), None))
    }));
    referrers.push(referrer(Resource::namespaced("batch/v1", "CronJob", "cronjobs"), pointers, |cron_job| {
        let job = cron_job.view::<HasSpec<CronJobSpec>>()?.spec.and_then(|spec| spec.job_template);
        Ok(references(job.and_then(Workload::pod_spec), None))
    }));
    referrers
}

/// Collects the references in a pod spec. `pod` is `None` if the spec is that of a template.
fn references(spec: Option<PodSpec>, pod: Option<&Object>) -> Vec<Reference> {
    let Some(spec) = spec else { return Vec::new() };
    let mut found = Vec::with_capacity(8);
    let mut add = |pointer, name: Option<CompactString>| {
        found.extend(name.and_then(|name| Reference::named(pointer, None, name)))
    };
    let name = |reference: Option<Named>| reference?.name;

    add(NODE, spec.node_name);
    add(SERVICE_ACCOUNT, spec.service_account_name.filter(|name| !name.is_empty()).or(spec.service_account));
    for secret in spec.image_pull_secrets.into_iter().flatten() {
        add(SECRET, secret.name);
    }
    for container in
        [spec.init_containers, spec.containers, spec.ephemeral_containers].into_iter().flatten().flatten()
    {
        for source in container.env.into_iter().flatten().filter_map(|variable| variable.value_from) {
            add(CONFIG_MAP, name(source.config_map_key_ref));
            add(SECRET, name(source.secret_key_ref));
        }
        for source in container.env_from.into_iter().flatten() {
            add(CONFIG_MAP, name(source.config_map_ref));
            add(SECRET, name(source.secret_ref));
        }
    }
    for volume in spec.volumes.into_iter().flatten() {
        add(CONFIG_MAP, name(volume.config_map));
        add(CLAIM, volume.persistent_volume_claim.and_then(|claim| claim.claim_name));
        // Kubernetes creates the claim for an ephemeral volume, and names it after the pod and the volume.
        if let (Some(pod), Some(_), Some(volume)) = (pod, volume.ephemeral, volume.name) {
            add(CLAIM, Some(format_compact!("{}-{volume}", pod.name())));
        }
        for source in volume.projected.and_then(|projected| projected.sources).into_iter().flatten() {
            add(CONFIG_MAP, name(source.config_map));
            add(SECRET, name(source.secret));
        }
        let Volume {
            secret,
            azure_file,
            cephfs,
            cinder,
            csi,
            flex_volume,
            iscsi,
            rbd,
            scale_io,
            storageos,
            ..
        } = volume;
        for source in [secret, azure_file, cephfs, cinder, csi, flex_volume, iscsi, rbd, scale_io, storageos]
            .into_iter()
            .flatten()
        {
            add(
                SECRET,
                source.secret_name.or(name(source.secret_ref)).or(name(source.node_publish_secret_ref)),
            );
        }
    }
    found
}

#[derive(Deserialize)]
struct HasSpec<T> {
    spec: Option<T>,
}

type Workload = HasSpec<WorkloadSpec>;

impl Workload {
    fn pod_spec(self) -> Option<PodSpec> {
        self.spec?.template?.spec
    }
}

#[derive(Deserialize)]
struct WorkloadSpec {
    template: Option<HasSpec<PodSpec>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CronJobSpec {
    job_template: Option<Workload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<CompactString>,
    service_account_name: Option<CompactString>,
    /// The deprecated name of `serviceAccountName`.
    service_account: Option<CompactString>,
    image_pull_secrets: Option<Vec<Named>>,
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
    ephemeral_containers: Option<Vec<Container>>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<CompactString>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    env: Option<Vec<Variable>>,
    env_from: Option<Vec<VariablesSource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    value_from: Option<Box<VariableSource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VariableSource {
    config_map_key_ref: Option<Named>,
    secret_key_ref: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VariablesSource {
    config_map_ref: Option<Named>,
    secret_ref: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: Option<CompactString>,
    config_map: Option<Named>,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<serde::de::IgnoredAny>,
    projected: Option<Projected>,
    secret: Option<Box<UsesSecret>>,
    azure_file: Option<Box<UsesSecret>>,
    cephfs: Option<Box<UsesSecret>>,
    cinder: Option<Box<UsesSecret>>,
    csi: Option<Box<UsesSecret>>,
    flex_volume: Option<Box<UsesSecret>>,
    iscsi: Option<Box<UsesSecret>>,
    rbd: Option<Box<UsesSecret>>,
    #[serde(rename = "scaleIO")]
    scale_io: Option<Box<UsesSecret>>,
    storageos: Option<Box<UsesSecret>>,
}

/// A volume source that can name a Secret. Each type of source uses one of these fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsesSecret {
    secret_name: Option<CompactString>,
    secret_ref: Option<Named>,
    node_publish_secret_ref: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Option<CompactString>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Projection>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Projection {
    config_map: Option<Named>,
    secret: Option<Named>,
}

//! Claims and volumes.

use kubecache_store::Resource;
use serde_json::Value;

use super::{json_referrer, kinds};
use crate::referrer::{Pointer, Referrer};

const CLASS: usize = 0;
const VOLUME: usize = 1;
const SECRET: usize = 1;

pub(super) fn referrers() -> Vec<Referrer> {
    let volume = Resource::cluster_scoped("v1", "PersistentVolume", "persistentvolumes");
    let storage_class = Resource::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
    let class = Pointer::by_name("storage-class", storage_class.clone());
    vec![
        json_referrer(storage_class, [Pointer::by_name("secret", kinds::secret())], |class, found| {
            for (namespace, name) in secrets_in_parameters(&class["parameters"]) {
                found.name_in(0, namespace, name);
            }
            Ok(())
        }),
        json_referrer(
            kinds::claim(),
            [class.clone(), Pointer::by_name("volume", volume.clone())],
            |claim, found| {
                found.name(CLASS, class_of(claim));
                found.name(VOLUME, &claim["spec"]["volumeName"]);
                Ok(())
            },
        ),
        json_referrer(volume, [class, Pointer::by_name("secret", kinds::secret())], |volume, found| {
            found.name(CLASS, class_of(volume));
            for (namespace, name) in secrets_of(&volume["spec"]) {
                // If the reference has no namespace, the Secret is looked up in that of the claim.
                let candidates = [namespace, &volume["spec"]["claimRef"]["namespace"]];
                if let Some(namespace) =
                    candidates.into_iter().find(|it| it.as_str().is_some_and(|it| !it.is_empty()))
                {
                    found.name_in(SECRET, namespace, name);
                }
            }
            Ok(())
        }),
    ]
}

/// Returns the name of the storage class. The old annotation takes precedence over the field, as it does in
/// Kubernetes.
fn class_of(object: &Value) -> &Value {
    let annotated = object["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class");
    annotated.unwrap_or(&object["spec"]["storageClassName"])
}

/// Returns the namespace and name of each Secret that a PersistentVolume's spec refers to. Every driver
/// except `azureFile` calls the field `secretRef` or `…SecretRef`.
fn secrets_of(spec: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let sources = spec.as_object().into_iter().flat_map(|spec| spec.values().filter_map(Value::as_object));
    let references =
        sources.flatten().filter(|(field, _)| *field == "secretRef" || field.ends_with("SecretRef"));
    let azure = (&spec["azureFile"]["secretNamespace"], &spec["azureFile"]["secretName"]);
    references.map(|(_, reference)| (&reference["namespace"], &reference["name"])).chain([azure])
}

/// Returns the namespace and name of each Secret in a StorageClass's parameters. Templates with `${…}` are
/// skipped: they are resolved only when a volume is provisioned, and that PersistentVolume then names the
/// Secret.
fn secrets_in_parameters(parameters: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let is_fixed =
        |value: &Value| value.as_str().is_some_and(|text| !text.is_empty() && !text.contains("${"));
    let names = parameters.as_object().into_iter().flatten();
    let names = names
        .filter(|(key, _)| ["secret-name", "secretName", "SecretName"].iter().any(|end| key.ends_with(end)));
    names
        .map(|(key, name)| (&parameters[format!("{key}space")], name))
        .filter(move |(namespace, name)| is_fixed(namespace) && is_fixed(name))
}

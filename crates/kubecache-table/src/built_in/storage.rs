//! The columns of volumes, claims, storage classes, ConfigMaps and Secrets.

use std::collections::BTreeMap;

use kubecache_store::Object;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Field, UNSET, age, is_terminating, joined, name, text, typed};
use crate::{Cell, Column, ColumnType, ParsedQuantity};

/// The keys of a ConfigMap or Secret. The values may be large or secret, so they are never copied.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    r#type: Option<String>,
    data: Option<BTreeMap<String, IgnoredAny>>,
    binary_data: Option<BTreeMap<String, IgnoredAny>>,
}

fn number_of_keys() -> Column {
    Column::from_fn("Data", ColumnType::Integer, |object: &Object| {
        let keys: Keys = object.view()?;
        Ok(keys.data.iter().chain(&keys.binary_data).map(BTreeMap::len).sum::<usize>())
    })
}

pub(super) fn config_maps() -> Vec<Column> {
    vec![name(), number_of_keys(), age()]
}

pub(super) fn secrets() -> Vec<Column> {
    let secret_type =
        Column::from_fn("Type", ColumnType::Text, |secret: &Object| Ok(secret.view::<Keys>()?.r#type));
    vec![name(), secret_type.or(""), number_of_keys(), age()]
}

fn status() -> Column {
    text("Status", |object| {
        if is_terminating(object) { "Terminating".into() } else { object["status"]["phase"].cell() }
    })
}

fn storage_class() -> Column {
    text("StorageClass", |object| {
        let annotated = object["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class");
        annotated.unwrap_or(&object["spec"]["storageClassName"]).cell()
    })
}

fn attributes_class() -> Column {
    text("VolumeAttributesClass", |object| object["spec"]["volumeAttributesClassName"].as_str().into())
        .or(UNSET)
}

fn volume_mode() -> Column {
    text("VolumeMode", |object| object["spec"]["volumeMode"].cell()).or(UNSET).wide()
}

/// `part` is a volume's spec, or a claim's status.
fn capacity(part: &Value) -> Cell<'_> {
    ParsedQuantity::parse(part["capacity"]["storage"].as_str().unwrap_or("0")).into()
}

fn access_modes(part: &Value) -> Cell<'_> {
    let modes = [
        ("ReadWriteOnce", "RWO"),
        ("ReadOnlyMany", "ROX"),
        ("ReadWriteMany", "RWX"),
        ("ReadWriteOncePod", "RWOP"),
    ];
    let held =
        modes.into_iter().filter(|(mode, _)| part["accessModes"].items().iter().any(|held| held == mode));
    joined(held.map(|(_, short)| short), ",")
}

fn status_if_bound(claim: &Value) -> Option<&Value> {
    (!claim["spec"]["volumeName"].text().is_empty()).then(|| &claim["status"])
}

pub(super) fn claims() -> Vec<Column> {
    vec![
        name(),
        status(),
        text("Volume", |claim| claim["spec"]["volumeName"].cell()),
        typed("Capacity", ColumnType::Quantity, |claim| status_if_bound(claim).map(capacity).into()),
        text("Access Modes", |claim| status_if_bound(claim).map(access_modes).into()),
        storage_class(),
        attributes_class(),
        age(),
        volume_mode(),
    ]
}

pub(super) fn volumes() -> Vec<Column> {
    vec![
        name(),
        typed("Capacity", ColumnType::Quantity, |volume| capacity(&volume["spec"])),
        text("Access Modes", |volume| access_modes(&volume["spec"])),
        text("Reclaim Policy", |volume| volume["spec"]["persistentVolumeReclaimPolicy"].cell()),
        status(),
        text("Claim", |volume| {
            let key = |claim: &Value| format!("{}/{}", claim["namespace"].text(), claim["name"].text());
            volume["spec"].get("claimRef").map(key).into()
        }),
        storage_class(),
        attributes_class(),
        text("Reason", |volume| volume["status"]["reason"].cell()),
        age(),
        volume_mode(),
    ]
}

pub(super) fn classes() -> Vec<Column> {
    vec![
        text("Name", |class| {
            let marks = [
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ];
            let is_default = marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true");
            format!("{}{}", class["metadata"]["name"].text(), if is_default { " (default)" } else { "" })
                .into()
        }),
        text("Provisioner", |class| class["provisioner"].cell()),
        text("ReclaimPolicy", |class| class["reclaimPolicy"].as_str().unwrap_or("Delete").into()),
        text("VolumeBindingMode", |class| class["volumeBindingMode"].as_str().unwrap_or("Immediate").into()),
        typed("AllowVolumeExpansion", ColumnType::Boolean, |class| {
            (class["allowVolumeExpansion"] == true).into()
        }),
        age(),
    ]
}

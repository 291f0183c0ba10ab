//! The heap that the pods of a real cluster take.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kubecache_codec::{Encoding, ObjectType, RawObject, server};
use kubecache_store::{
    Collection, Filter, Packer, Partition, Resource, Rules, State, StoreReader, StoreWriter,
};
use serde_json::Value;

use crate::Figures;

/// Stores the pods of `dump`, which has one object a line, as a list in protobuf would. `heap` tells the bytes in use.
///
/// # Errors
/// If the file cannot be read, or has no pod.
pub fn measure(dump: &Path, heap: impl Fn() -> usize) -> Result<Figures> {
    let (pod_type, mut pods) = (ObjectType::new("v1", "Pod"), BTreeMap::new());
    for line in std::fs::read_to_string(dump)?.lines() {
        let object: Value = serde_json::from_str(line)?;
        if object["kind"] == "Pod" {
            let key =
                ["namespace", "name"].map(|field| object["metadata"][field].as_str().map(str::to_owned));
            pods.insert(
                key,
                server::object(&pod_type, &object)
                    .map_err(|error| anyhow!("{}: {}", error.path(), error.detail()))?,
            );
        }
    }
    ensure!(!pods.is_empty(), "{} has no pod", dump.display());
    let collection = Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")));
    let fill = || {
        let (store, mut packer) =
            (Partition::new(collection.clone(), None), Packer::new(collection.clone(), Rules::default()));
        let (empty, mut list) = (heap(), store.stage());
        for pod in pods.values() {
            list.insert(packer.pack(&RawObject::new(Encoding::Protobuf, pod).scan()?)?.into_object());
        }
        store.replace(list, "1", State::Ready.into());
        anyhow::Ok((heap() - empty, store))
    };
    // The first time also builds what a process has once, such as the protobuf table.
    let _first = fill()?;
    let (stored, store) = fill()?;
    let objects = store.select(&Filter::default())?;
    let before = heap();
    let typed = objects.iter().map(|pod| pod.view::<Pod>()).collect::<Result<Box<[_]>, _>>()?;
    let typed_bytes = heap() - before;
    let packed = objects.iter().map(|pod| pod.packed_size()).sum();
    let figures = [
        ("pods", typed.len()),
        ("heap_bytes", stored),
        ("packed_bytes", packed),
        ("typed_bytes", typed_bytes),
    ];
    Ok(figures.map(|(name, value)| (name.into(), value as f64)).into())
}

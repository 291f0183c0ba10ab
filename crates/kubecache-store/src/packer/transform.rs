use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use kubecache_codec::{FieldPath, Header, RawObject, internal::retain_paths};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Rules;
use crate::{CallbackError, Collection};

static ALWAYS_HELD: LazyLock<Vec<FieldPath>> =
    LazyLock::new(|| ["apiVersion", "kind", "metadata"].into_iter().flat_map(str::parse).collect());

type Rewrite = dyn Fn(&mut Value) -> Result<(), CallbackError> + Send + Sync;

/// A function that changes objects before they are trimmed and stored. It may change anything except the
/// name, namespace, uid, resourceVersion and type, which are restored afterwards.
///
/// It runs on the partition's task, and must not block. If it fails or panics, only the header of that one
/// object is kept, and decoding the object is an error. Transforms cost time, because each object has to be
/// decoded when it arrives and is then stored as JSON.
#[derive(Clone)]
pub struct Transform {
    change: Arc<Rewrite>,
    pub(crate) version: Option<Arc<str>>,
}

impl Transform {
    /// Changes the object as JSON.
    pub fn new(change: impl Fn(&mut Value) -> Result<(), CallbackError> + Send + Sync + 'static) -> Self {
        Self { change: Arc::new(change), version: None }
    }

    /// Changes the object as a `K`. Fields that `K` does not know are lost.
    pub fn typed<K: Serialize + DeserializeOwned>(
        change: impl Fn(&mut K) -> Result<(), CallbackError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |json| {
            let mut object = serde_json::from_value(json.take())?;
            change(&mut object)?;
            *json = serde_json::to_value(object)?;
            Ok(())
        })
    }

    /// Gives the transform a version, such as `drop-env-2`. Transformed objects are saved in a state file
    /// only if the transform has a version, and are loaded only if the version is the same. Change the
    /// version whenever the transform's results change.
    #[must_use]
    pub fn version(self, version: &str) -> Self {
        Self { version: Some(version.into()), ..self }
    }
}

/// A transform equals only its own clones.
impl PartialEq for Transform {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.change, &other.change)
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transform")
    }
}

/// Returns the object as JSON text, after applying the transforms and removing the fields that are not to be
/// stored.
pub(super) fn rewrite(
    collection: &Collection,
    rules: &Rules,
    header: &Header<'_>,
    raw: RawObject<'_>,
) -> Result<Vec<u8>, CallbackError> {
    let mut json: Value =
        collection.object_type.decode(raw).map_err(|mismatch| mismatch.detail().to_owned())?;
    if collection.is_metadata_only() {
        retain_paths(ALWAYS_HELD.iter().chain(collection.kept_fields()), &mut json);
    }
    for Transform { change, .. } in &rules.transforms {
        collection.guard("transform", || change(&mut json)).ok_or("it panicked")??;
    }
    for path in &rules.ignored_fields {
        path.remove(&mut json);
    }
    if !rules.ignored_fields.is_empty() && collection.resource().api_version() == "v1" {
        drop_empty_data(&mut json);
    }
    let object = json.as_object_mut().ok_or("it left no object")?;
    let metadata =
        object.entry("metadata").or_insert_with(|| json!({})).as_object_mut().ok_or("it left no metadata")?;
    let identity = [
        ("name", &header.name),
        ("namespace", &header.namespace),
        ("uid", &header.uid),
        ("resourceVersion", &header.resource_version),
    ];
    for (field, value) in identity {
        if value.is_empty() {
            metadata.remove(field)
        } else {
            metadata.insert(field.into(), json!(value))
        };
    }
    Ok(serde_json::to_vec(&json)?)
}

/// The server omits the `data` of a ConfigMap or Secret that has no keys, so do the same when all its keys
/// are ignored. Otherwise adding an ignored key would turn no `data` into `{}`, which would count as a
/// change.
fn drop_empty_data(object: &mut Value) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, value| !matches!(key.as_str(), "data" | "binaryData") || *value != json!({}));
    }
}

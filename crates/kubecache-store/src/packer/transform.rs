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

/// Changes objects before they are trimmed and stored. It may change anything but their name, namespace,
/// uid, resourceVersion and type, which are put back.
///
/// It runs on the partition's task and must not block. If it fails or panics, that one object keeps only
/// its header. Transformed objects are decoded as they arrive and stored as JSON, which costs time.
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

    /// Names what it does, such as `drop-env-2`. Only then are the objects that it has changed saved in a state file,
    /// and they are loaded only under the same version. Give it another whenever its results change.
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

/// The object as JSON text, after its transforms and without the fields that are not held.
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

/// The server leaves out the `data` of a ConfigMap or Secret that has none. If ignoring its only key left `{}`,
/// adding that key would count as a change.
fn drop_empty_data(object: &mut Value) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, value| !matches!(key.as_str(), "data" | "binaryData") || *value != json!({}));
    }
}

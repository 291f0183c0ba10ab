//! Sets the system fields of stored objects, and handles finalizers and CRDs.

use std::sync::Arc;

use kubecache_codec::internal::why_never_found;
use kubecache_diagnostics::{Cause, Resource};
use kubecache_lister::ServedResource;
use serde_json::{Value, json};

use super::storage::{Storage, Stored, TableId};

pub(super) const DEFINITION: &str = "CustomResourceDefinition";

pub(super) fn text<'v>(object: &'v Value, pointer: &str) -> &'v str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn now() -> Value {
    kubecache_diagnostics::internal::rfc3339(std::time::SystemTime::now()).into()
}

/// Whether the object is terminating and has no finalizers left.
pub(super) fn is_finalized(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(object)
}

pub(super) fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty())
}

impl Storage {
    pub(super) fn apply(&mut self, object: Value) -> Result<Arc<Stored>, Cause> {
        let id = self.find(|resource| {
            resource.api_version() == text(&object, "/apiVersion")
                && resource.kind() == text(&object, "/kind")
        })?;
        self.put(id, object)
    }

    fn put(&mut self, id: TableId, object: Value) -> Result<Arc<Stored>, Cause> {
        let (object, previous) = self.completed(id, object)?;
        self.commit(id, object, previous)
    }

    /// Returns the object with the fields that the server sets, and the stored object that it would replace.
    pub(super) fn completed(
        &mut self,
        id: TableId,
        mut object: Value,
    ) -> Result<(Value, Option<Value>), Cause> {
        let resource = self.table(id).served.resource.clone();
        let (namespace, name) = (text(&object, "/metadata/namespace"), text(&object, "/metadata/name"));
        if name.is_empty() || namespace.is_empty() == resource.is_namespaced() {
            return Err(Cause::from_status(
                422,
                "an object needs a name, and a namespace if and only if its kind has them",
            ));
        }
        let previous = self.get(id, namespace, name).ok().map(|stored| stored.json());
        (object["apiVersion"], object["kind"]) = (resource.api_version().into(), resource.kind().into());
        self.set_system_fields(&mut object, previous.as_ref(), &resource);
        Ok((object, previous))
    }

    pub(super) fn commit(
        &mut self,
        id: TableId,
        object: Value,
        previous: Option<Value>,
    ) -> Result<Arc<Stored>, Cause> {
        if object["kind"] == DEFINITION {
            let has_status =
                storage_version(&object).is_some_and(|version| !version["subresources"]["status"].is_null());
            self.serve(defined_by(&object), Some(has_status));
        }
        match previous {
            Some(previous) if is_finalized(&object) => self.write(id, previous, true),
            _ => self.write(id, object, false),
        }
    }

    fn set_system_fields(&mut self, object: &mut Value, previous: Option<&Value>, resource: &Resource) {
        let Some(previous) = previous else {
            self.uids_issued += 1;
            let uid = format!("00000000-0000-4000-8000-{:012x}", self.uids_issued);
            let generation =
                (!resource.group().is_empty() && !object["spec"].is_null()).then(|| ("generation", json!(1)));
            for (field, value) in
                [("uid", uid.into()), ("creationTimestamp", now())].into_iter().chain(generation)
            {
                if object["metadata"][field].is_null() {
                    object["metadata"][field] = value;
                }
            }
            return;
        };
        for field in ["uid", "creationTimestamp", "deletionTimestamp", "generation"] {
            if let Some(value) = previous["metadata"].get(field) {
                object["metadata"][field] = value.clone();
            }
        }
        if let Some(generation) =
            previous["metadata"]["generation"].as_i64().filter(|_| previous["spec"] != object["spec"])
        {
            object["metadata"]["generation"] = generation.saturating_add(1).into();
        }
    }

    pub(super) fn delete(&mut self, id: TableId, namespace: &str, name: &str) -> Result<Arc<Stored>, Cause> {
        let mut object = self.get(id, namespace, name)?.json();
        if has_finalizers(&object) {
            if !object["metadata"]["deletionTimestamp"].is_null() {
                return self.get(id, namespace, name).cloned();
            }
            object["metadata"]["deletionTimestamp"] = now();
            if let Some(generation) = object["metadata"]["generation"].as_i64() {
                object["metadata"]["generation"] = generation.saturating_add(1).into();
            }
            return self.write(id, object, false);
        }
        if object["kind"] == DEFINITION {
            self.unserve(|resource| *resource == defined_by(&object).resource);
        }
        self.write(id, object, true)
    }
}

/// Whether a built-in kind has a status.
pub(super) fn has_status(resource: &Resource) -> bool {
    why_never_found(resource.api_version(), resource.kind(), &"status".parse().expect("it is a path"))
        .is_none()
}

fn storage_version(definition: &Value) -> Option<&Value> {
    definition["spec"]["versions"].as_array()?.iter().find(|version| version["storage"] == true)
}

fn defined_by(definition: &Value) -> ServedResource {
    let spec = &definition["spec"];
    let stored = storage_version(definition);
    let api_version =
        format!("{}/{}", text(spec, "/group"), stored.map_or("v1", |version| text(version, "/name")));
    let (kind, plural) = (text(spec, "/names/kind"), text(spec, "/names/plural"));
    let resource = match text(spec, "/scope") {
        "Cluster" => Resource::cluster_scoped(api_version, kind, plural),
        _ => Resource::namespaced(api_version, kind, plural),
    };
    let short_names: Vec<_> =
        spec["names"]["shortNames"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    ServedResource::new(resource, &short_names)
}

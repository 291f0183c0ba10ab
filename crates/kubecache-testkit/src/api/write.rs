//! Creating, changing and deleting objects.

use std::sync::Arc;

use http::Method;
use kubecache_diagnostics::{Cause, Resource};
use kubecache_lister::ServedResource;
use serde_json::{Value, json};

use super::{
    request::Target,
    storage::{Storage, Stored, TableId},
};

pub(super) const DEFINITION: &str = "CustomResourceDefinition";

pub(super) fn text<'v>(object: &'v Value, pointer: &str) -> &'v str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn now() -> Value {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
}

fn has_finalizers(object: &Value) -> bool {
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

    fn put(&mut self, id: TableId, mut object: Value) -> Result<Arc<Stored>, Cause> {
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
        if resource.kind() == DEFINITION {
            self.serve(defined_by(&object));
        }
        match previous {
            Some(previous)
                if !object["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(&object) =>
            {
                self.write(id, previous, true)
            }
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
            object["metadata"]["deletionTimestamp"] = now();
            return self.write(id, object, false);
        }
        if object["kind"] == DEFINITION {
            self.unserve(|resource| *resource == defined_by(&object).resource);
        }
        self.write(id, object, true)
    }

    /// A `POST`, `PUT`, `PATCH` or `DELETE`. Every kind of patch is read as a merge patch.
    pub(super) fn handle_write(
        &mut self,
        method: &Method,
        target: &Target,
        body: &[u8],
    ) -> Result<Arc<Stored>, Cause> {
        let id = target.table(self)?;
        let namespace = target.namespace.as_deref().unwrap_or_default();
        if let (&Method::DELETE, Some(name)) = (method, &target.name) {
            return self.delete(id, namespace, name);
        }
        let sent = serde_json::from_slice::<Value>(body)
            .ok()
            .filter(|sent| sent.is_object() && sent.get("metadata").is_none_or(Value::is_object));
        let sent = sent.ok_or_else(|| Cause::from_status(400, "the body is not an object"))?;
        let name = target.name.as_deref().unwrap_or(text(&sent, "/metadata/name")).to_owned();
        let current = self.get(id, namespace, &name).map(|stored| stored.json());
        let base = text(&sent, "/metadata/resourceVersion");
        let mut object = match (method, current) {
            (&Method::POST, Ok(_)) => {
                return Err(Cause::from_status(409, format!("\"{name}\" already exists")));
            }
            (&Method::POST, Err(_)) => sent,
            (&Method::PUT | &Method::PATCH, Err(not_found)) => return Err(not_found),
            (_, Ok(current)) if !base.is_empty() && base != text(&current, "/metadata/resourceVersion") => {
                return Err(Cause::from_status(409, "the object has been modified"));
            }
            (&Method::PUT, Ok(_)) => sent,
            (&Method::PATCH, Ok(mut current)) => {
                merge(&mut current, sent);
                current
            }
            _ => return Err(Cause::from_status(405, "the method is not allowed")),
        };
        object["metadata"]["name"] = name.into();
        if !namespace.is_empty() {
            object["metadata"]["namespace"] = namespace.into();
        }
        self.put(id, object)
    }
}

fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    let mut members = if let Value::Object(members) = target.take() { members } else { Default::default() };
    for (key, change) in changes {
        if change.is_null() {
            drop(members.remove(&key))
        } else {
            merge(members.entry(key).or_insert(Value::Null), change)
        }
    }
    *target = members.into();
}

fn defined_by(definition: &Value) -> ServedResource {
    let spec = &definition["spec"];
    let stored = spec["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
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

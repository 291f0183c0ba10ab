//! Writes as a client makes them: create, update, patch and delete.

use bytes::Bytes;
use kubecache_diagnostics::{Cause, Verb};
use serde_json::{Value, json};

use super::{
    Served, encode, patch,
    request::{Selection, Target, unsupported},
    storage::{Storage, TableId},
    write::{has_finalizers, is_finalized, text},
};

/// The real server answers the deletion of these with the object, and of most others with a `Status`.
const DELETED_KINDS_IN_REPLY: [&str; 6] =
    ["Pod", "Service", "ServiceAccount", "PersistentVolume", "PersistentVolumeClaim", "StorageClass"];
const LONGEST_NAME_PREFIX: usize = 58;

pub(super) struct Write {
    pub(super) request: Served,
    pub(super) target: Target,
    pub(super) content_type: String,
    pub(super) body: Bytes,
}

impl Write {
    fn namespace(&self) -> &str {
        self.target.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn object(&self) -> Result<Value, Cause> {
        as_object(serde_json::from_slice(&self.body).unwrap_or_default())
    }
}

fn as_object(value: Value) -> Result<Value, Cause> {
    let is_object = value.is_object() && value.get("metadata").is_none_or(Value::is_object);
    if is_object { Ok(value) } else { Err(Cause::from_status(400, "the body is not an object in JSON")) }
}

/// An empty `wanted` is no precondition.
fn check_precondition(current: &Value, field: &str, wanted: &Value) -> Result<(), Cause> {
    match wanted.as_str().is_none_or(|wanted| wanted.is_empty() || current["metadata"][field] == wanted) {
        true => Ok(()),
        false => {
            Err(Cause::from_status(409, format!("the object has been modified, and has another {field}")))
        }
    }
}

impl Storage {
    /// Performs the write, and returns the status code and body of the response.
    pub(super) fn handle_write(&mut self, write: &Write) -> Result<(u16, Value), Cause> {
        let id = write.target.table(self)?;
        match (write.request.verb, &write.target.name) {
            (Verb::Create, None) => self.create(id, write, write.object()?).map(|created| (201, created)),
            (Verb::Update | Verb::Patch, Some(name)) => self.change(id, write, name),
            (Verb::Delete, _) => self.handle_delete(id, write).map(|reply| (200, reply)),
            _ => Err(Cause::from_status(405, "the method is not allowed")),
        }
    }

    fn create(&mut self, id: TableId, write: &Write, mut object: Value) -> Result<Value, Cause> {
        let prefix: String =
            text(&object, "/metadata/generateName").chars().take(LONGEST_NAME_PREFIX).collect();
        if text(&object, "/metadata/name").is_empty() && !prefix.is_empty() {
            // The suffix looks random. The factor is odd, so no suffix repeats until all have been used.
            let suffix = self.uids_issued.wrapping_add(1).wrapping_mul(0x9e377) % 0x10_0000;
            object["metadata"]["name"] = format!("{prefix}{suffix:05x}").into();
        }
        let name = text(&object, "/metadata/name");
        if self.get(id, write.namespace(), name).is_ok() {
            return Err(Cause::from_status(409, format!("\"{name}\" already exists")));
        }
        let table = self.table(id);
        // A kubelet registers its Node with a status.
        if table.has_status == Some(true) && table.served.resource.kind() != "Node" {
            set_status(&mut object, None);
        }
        self.store(id, write, object)
    }

    fn change(&mut self, id: TableId, write: &Write, name: &str) -> Result<(u16, Value), Cause> {
        let is_apply = write.request.verb == Verb::Patch && write.content_type == patch::APPLY;
        let current = match self.get(id, write.namespace(), name) {
            Ok(stored) => Some(stored.json()),
            Err(_) if is_apply && write.target.subresource.is_none() => None,
            Err(not_found) => return Err(not_found),
        };
        let (table, before) = (self.table(id), current.clone().unwrap_or_else(|| json!({})));
        let appliers = table.applied.get(text(&before, "/metadata/uid"));
        let mut object = as_object(match write.request.verb {
            Verb::Update => write.object()?,
            _ if is_apply => patch::applied(before.clone(), write, appliers)?,
            _ => patch::patched(before.clone(), write, table.object_type.reads_protobuf())?,
        })?;
        object["metadata"]["name"] = name.into();
        let (code, stored) = match current {
            None => (201, self.create(id, write, object)?),
            Some(current) => (200, self.replace(id, write, current, object)?),
        };
        if is_apply && write.request.parameter("dryRun").is_none() {
            let appliers =
                self.table_mut(id).applied.entry(text(&stored, "/metadata/uid").into()).or_default();
            appliers.insert(patch::manager_of(write)?, write.object()?);
        }
        Ok((code, stored))
    }

    fn replace(
        &mut self,
        id: TableId,
        write: &Write,
        current: Value,
        mut object: Value,
    ) -> Result<Value, Cause> {
        check_precondition(&current, "resourceVersion", &object["metadata"]["resourceVersion"])?;
        if let Err(conflict) = check_precondition(&current, "uid", &object["metadata"]["uid"]) {
            let immutable = Cause::from_status(422, "metadata.uid is immutable");
            return Err(if write.request.verb == Verb::Update { conflict } else { immutable });
        }
        let finalizers =
            |object: &Value| object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        if write.target.subresource.is_some() {
            let sent = std::mem::replace(&mut object, current.clone());
            set_status(&mut object, sent.get("status"));
        } else if self.table(id).has_status == Some(true) {
            set_status(&mut object, current.get("status"));
        }
        let adds_a_finalizer = finalizers(&object).iter().any(|name| !finalizers(&current).contains(name));
        if adds_a_finalizer && !current["metadata"]["deletionTimestamp"].is_null() {
            return Err(Cause::from_status(
                422,
                "no new finalizers can be added if the object is being deleted",
            ));
        }
        object["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
        self.store(id, write, object)
    }

    /// Stores the object, unless this is a dry run or nothing has changed, and returns the response body.
    fn store(&mut self, id: TableId, write: &Write, mut object: Value) -> Result<Value, Cause> {
        if let Some(namespace) = &write.target.namespace {
            object["metadata"]["namespace"] = namespace.as_str().into();
        }
        let (object, previous) = self.completed(id, object)?;
        // Encoding drops unknown fields and empty lists, so the object is compared after a round trip.
        let object = encode::stored(&self.table(id).object_type, &object)?.json();
        if write.request.parameter("dryRun").is_some() || previous.as_ref() == Some(&object) {
            return Ok(object);
        }
        // An update that removes the last finalizer deletes the object and is never stored itself, so its
        // response has the previous resourceVersion.
        let reply = is_finalized(&object).then(|| object.clone());
        let stored = self.commit(id, object, previous)?;
        Ok(reply.unwrap_or_else(|| stored.json()))
    }

    fn handle_delete(&mut self, id: TableId, write: &Write) -> Result<Value, Cause> {
        let options: Value = serde_json::from_slice(&write.body).unwrap_or_default();
        let policy = options["propagationPolicy"]
            .as_str()
            .map(Into::into)
            .or(write.request.parameter("propagationPolicy"));
        if policy.is_some_and(|policy| policy == "Foreground") {
            return Err(unsupported("deleting in the foreground, as it collects no garbage"));
        }
        let is_dry_run = !options["dryRun"][0].is_null() || write.request.parameter("dryRun").is_some();
        let resource = self.table(id).served.resource.clone();
        let Some(name) = &write.target.name else {
            let selection = Selection::of(&write.request)?;
            let doomed: Vec<_> =
                self.table(id).objects.values().filter(|stored| selection.matches(stored)).cloned().collect();
            for stored in doomed.iter().filter(|_| !is_dry_run) {
                self.delete(id, &stored.key.0, &stored.key.1)?;
            }
            let items: Vec<_> = doomed.iter().map(|stored| stored.json()).collect();
            return Ok(
                json!({"apiVersion": resource.api_version(), "kind": format!("{}List", resource.kind()), "metadata": {}, "items": items}),
            );
        };
        let mut object = self.get(id, write.namespace(), name)?.json();
        for field in ["uid", "resourceVersion"] {
            check_precondition(&object, field, &options["preconditions"][field])?;
        }
        if !is_dry_run {
            object = self.delete(id, write.namespace(), name)?.json();
        }
        if has_finalizers(&object) || DELETED_KINDS_IN_REPLY.contains(&resource.kind()) {
            return Ok(object);
        }
        let details = json!({"name": name, "group": resource.group(), "kind": resource.plural(), "uid": object["metadata"]["uid"]});
        Ok(
            json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}),
        )
    }
}

fn set_status(object: &mut Value, status: Option<&Value>) {
    match (object.as_object_mut(), status) {
        (Some(fields), Some(status)) => _ = fields.insert("status".into(), status.clone()),
        (Some(fields), None) => _ = fields.remove("status"),
        (None, _) => {}
    }
}

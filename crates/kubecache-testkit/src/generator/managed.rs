//! The managedFields that a server would have recorded, which make up two fifths of a pod.

use serde_json::{Map, Value, json};

pub(super) fn with_managed_fields(mut object: Value) -> Value {
    let entry = |manager: &str, fields: Value| {
        let time = &object["metadata"]["creationTimestamp"];
        json!({"manager": manager, "operation": "Update", "apiVersion": object["apiVersion"], "time": time, "fieldsType": "FieldsV1", "fieldsV1": fields})
    };
    let owned = |value: &Value, keep: &dyn Fn(&str) -> bool| -> Map<String, Value> {
        let members = value.as_object().into_iter().flatten().filter(|(key, _)| keep(key));
        members.map(|(key, value)| (format!("f:{key}"), field_set(value))).collect()
    };
    let mut fields = owned(&object, &|key| !matches!(key, "apiVersion" | "kind" | "metadata" | "status"));
    let metadata = owned(&object["metadata"], &|key| {
        matches!(key, "annotations" | "generateName" | "labels" | "ownerReferences")
    });
    fields.insert("f:metadata".into(), metadata.into());
    let mut entries = vec![entry("deployer", fields.into())];
    if let Some(status) = object.get("status") {
        let mut entry = entry("kubelet", json!({"f:status": field_set(status)}));
        entry["subresource"] = "status".into();
        entries.push(entry);
    }
    object["metadata"]["managedFields"] = entries.into();
    object
}

fn field_set(value: &Value) -> Value {
    let identify = |item: &Value| {
        let key = ["uid", "mountPath", "containerPort", "name", "type", "ip"]
            .into_iter()
            .find(|key| item.get(key).is_some())?;
        // The kubelet owns container statuses as a whole, so they are not listed item by item.
        item.get("containerID").is_none().then(|| format!("k:{}", json!({key: item[key]})))
    };
    let mut members: Map<String, Value> = match value {
        Value::Object(members) => {
            members.iter().map(|(key, value)| (format!("f:{key}"), field_set(value))).collect()
        }
        Value::Array(items) => {
            items.iter().filter_map(|item| Some((identify(item)?, field_set(item)))).collect()
        }
        _ => Map::new(),
    };
    if !members.is_empty() {
        members.insert(".".into(), json!({}));
    }
    members.into()
}

//! The four kinds of patch. The real server merges some lists item by item, using merge keys from its
//! schemas. The fake has no schemas, so it refuses a patch whose result could depend on them.

use std::collections::BTreeMap;

use kubecache_diagnostics::Cause;
use serde_json::Value;

use super::{request::unsupported, verbs::Write};

pub(super) const APPLY: &str = "application/apply-patch+yaml";

pub(super) fn patched(mut object: Value, write: &Write, is_built_in: bool) -> Result<Value, Cause> {
    match write.content_type.as_str() {
        "application/json-patch+json" => {
            let steps: json_patch::Patch = serde_json::from_slice(&write.body)
                .map_err(|_| Cause::from_status(400, "the body is no JSON patch"))?;
            for step in steps.iter() {
                // On the real server, an absent field passes a `test` for null.
                let tests_absence = matches!(step, json_patch::PatchOperation::Test(test)
                    if test.value.is_null() && object.pointer(test.path.as_str()).is_none());
                if !tests_absence {
                    json_patch::patch(&mut object, std::slice::from_ref(step))
                        .map_err(|error| Cause::from_status(422, error.to_string()))?;
                }
            }
        }
        "application/merge-patch+json" => json_patch::merge(&mut object, &write.object()?),
        "application/strategic-merge-patch+json" if is_built_in => {
            let patch = write.object()?;
            if needs_strategy(&patch, &object) {
                return Err(unsupported(
                    "a strategic merge patch with directives, or of a list that has items",
                ));
            }
            json_patch::merge(&mut object, &patch);
        }
        other => {
            return Err(Cause::from_status(
                415,
                format!("the media type `{other}` is no patch for this kind"),
            ));
        }
    }
    Ok(object)
}

fn needs_strategy(patch: &Value, current: &Value) -> bool {
    match patch {
        Value::Object(fields) => {
            fields.iter().any(|(key, patch)| key.starts_with('$') || needs_strategy(patch, &current[key]))
        }
        Value::Array(_) => !current[0].is_null() && patch != current,
        _ => false,
    }
}

/// Returns the field manager of an apply. An apply to the status counts as a separate manager, even under the
/// same name.
pub(super) fn manager_of(write: &Write) -> Result<String, Cause> {
    let name = write
        .request
        .parameter("fieldManager")
        .ok_or_else(|| Cause::from_status(422, "an apply needs a fieldManager"))?;
    Ok(format!("{name}/{}", write.target.subresource.as_deref().unwrap_or_default()))
}

/// Performs a server-side apply. A manager owns the fields that still have the values it last applied. Owned
/// fields that it no longer sends are removed, and it can change another manager's field only with `force`.
pub(super) fn applied(
    object: Value,
    write: &Write,
    appliers: Option<&BTreeMap<String, Value>>,
) -> Result<Value, Cause> {
    let (manager, mut sent) = (manager_of(write)?, write.object()?);
    if sent["apiVersion"].is_null() || sent["kind"].is_null() {
        return Err(Cause::from_status(400, "an apply needs apiVersion and kind"));
    }
    // These two fields are preconditions, so no manager owns them.
    let mut metadata = sent.get_mut("metadata").and_then(Value::as_object_mut);
    let preconditions =
        ["uid", "resourceVersion"].map(|field| (field, metadata.as_mut().and_then(|all| all.remove(field))));
    let (own, others): (Vec<_>, Vec<_>) =
        appliers.into_iter().flatten().partition(|(name, _)| **name == manager);
    let others: Vec<_> = others.into_iter().map(|(_, applied)| applied).collect();
    let last = own.first().map_or(&Value::Null, |(_, applied)| applied);
    let mut result = apply_field(&object, &sent, last, &others, write.request.flag("force"))?;
    for (field, wanted) in preconditions {
        if let Some(wanted) = wanted.or_else(|| object["metadata"].get(field).cloned()) {
            result["metadata"][field] = wanted;
        }
    }
    Ok(result)
}

/// Null stands for a field that is absent.
fn apply_field(
    current: &Value,
    sent: &Value,
    last: &Value,
    others: &[&Value],
    is_forced: bool,
) -> Result<Value, Cause> {
    let is_own = current == last;
    match (current, sent) {
        (Value::Object(held), Value::Object(_) | Value::Null) => {
            let mut fields = serde_json::Map::new();
            let new_keys = sent
                .as_object()
                .into_iter()
                .flat_map(|sent| sent.keys())
                .filter(|key| !held.contains_key(*key));
            for key in held.keys().chain(new_keys) {
                let others: Vec<_> = others.iter().map(|other| &other[key]).collect();
                let value = apply_field(&current[key], &sent[key], &last[key], &others, is_forced)?;
                fields.extend((!value.is_null()).then(|| (key.clone(), value)));
            }
            let is_emptied = fields.is_empty() && sent.is_null() && !last.is_null();
            Ok(if is_emptied { Value::Null } else { fields.into() })
        }
        (_, Value::Null) if is_own && !others.contains(&current) => Ok(Value::Null),
        (_, Value::Null) => Ok(current.clone()),
        _ if current == sent || current.is_null() => Ok(sent.clone()),
        (Value::Array(_), _) if !is_own => Err(unsupported("applying to a list that holds another's items")),
        _ if is_forced || (is_own && !others.contains(&current)) => Ok(sent.clone()),
        _ => Err(Cause::from_status(409, "Apply failed with a conflict: another manager owns a field")),
    }
}

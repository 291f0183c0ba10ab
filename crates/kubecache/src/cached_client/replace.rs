//! Keeps a replace (PUT) from deleting the fields that were trimmed from the cached copy.
//!
//! This is a three-way merge of the server's `whole` object, the `trimmed` object that a store makes of it,
//! and the object that the program has `sent`. Wherever `sent` equals `trimmed`, the program has changed
//! nothing, so the value from `whole` is kept.

use bytes::Bytes;
use kubecache_lister::internal::whole_object;
use kubecache_store::internal::trimmed;
use serde_json::{Map, Value};

use super::target::Target;
use crate::{Cause, ObjectKey, Store};

/// Returns `body` with the trimmed fields put back.
pub(super) async fn with_trimmed_fields(
    body: Bytes,
    target: &Target,
    stores: &[Store],
) -> Result<Bytes, Cause> {
    let is_same_version = |store: &&Store| {
        let collection = store.collection();
        let resource = collection.resource();
        (resource.group(), resource.version(), resource.plural())
            == (&target.group, &target.version, &target.plural)
    };
    // If the store does not hold this namespace, the object came from elsewhere and was never trimmed. The
    // cache may also lack the right to list there.
    let is_held = |store: &&Store| store.state_in(&target.namespace).is_some_and(|state| !state.is_failed());
    let informers: Vec<_> = stores
        .iter()
        .filter(is_same_version)
        .filter(is_held)
        .filter_map(|store| Some(&store.live_entry()?.informer))
        .collect();
    let Some(lister) = informers.iter().find_map(|informer| informer.lister()) else { return Ok(body) };
    // The body of a subresource such as Scale is of another kind, and has nothing to restore.
    let is_the_object = |sent: &Value| sent["kind"] == informers[0].resource().kind();
    let Some(mut sent) = serde_json::from_slice(&body).ok().filter(is_the_object) else { return Ok(body) };
    let Some(mut whole @ Value::Object(_)) =
        whole_object(&lister, &ObjectKey::new(&target.namespace, &target.name)).await?
    else {
        return Ok(body);
    };
    // If the object has changed since, the server refuses the write anyway.
    let base = &sent["metadata"]["resourceVersion"];
    if !base.is_null() && *base != whole["metadata"]["resourceVersion"] {
        return Ok(body);
    }
    (whole["apiVersion"], whole["kind"]) = (sent["apiVersion"].clone(), sent["kind"].clone());
    for informer in informers {
        if let Some(trimmed) = trimmed(&whole, informer.resource(), &informer.spec().selection.rules) {
            sent = restore(Some(&sent), Some(&trimmed), Some(&whole)).unwrap_or(sent);
        }
    }
    Ok(sent.to_string().into())
}

/// `None` stands for a field that is absent.
fn restore(sent: Option<&Value>, trimmed: Option<&Value>, whole: Option<&Value>) -> Option<Value> {
    match (sent, trimmed, whole) {
        _ if sent == trimmed => whole.cloned(),
        _ if trimmed == whole => sent.cloned(),
        (Some(Value::Object(sent)), Some(Value::Object(_)) | None, Some(Value::Object(whole))) => {
            Some(restore_fields(sent, trimmed.unwrap_or(&Value::Null), whole).into())
        }
        (Some(Value::Array(sent)), Some(Value::Array(trimmed)), Some(Value::Array(whole)))
            if trimmed.len() == whole.len() =>
        {
            let restore_item = |(position, item): (usize, &Value)| {
                let has_its_name =
                    |other: &Value| other.get("name").is_some_and(|name| *name == item["name"]);
                let same_place =
                    (sent.len() == trimmed.len() && item.get("name").is_none()).then_some(position);
                let unchanged = trimmed.get(position).is_some_and(|other| other == item).then_some(position);
                let origin = unchanged
                    .or_else(|| trimmed.iter().position(|other| other == item || has_its_name(other)))
                    .or(same_place);
                origin
                    .and_then(|at| restore(Some(item), trimmed.get(at), whole.get(at)))
                    .unwrap_or_else(|| item.clone())
            };
            Some(sent.iter().enumerate().map(restore_item).collect())
        }
        _ => sent.cloned(),
    }
}

fn restore_fields(
    sent: &Map<String, Value>,
    trimmed: &Value,
    whole: &Map<String, Value>,
) -> Map<String, Value> {
    let none = Value::Object(Map::new());
    let restore_field = |key: &String| {
        // If the program removes the last annotation that it could see, the trimmed annotations must still be
        // kept.
        let sent =
            sent.get(key).or((key == "annotations" && trimmed.get(key) != whole.get(key)).then_some(&none));
        Some((key.clone(), restore(sent, trimmed.get(key), whole.get(key))?))
    };
    sent.keys().chain(whole.keys().filter(|key| !sent.contains_key(*key))).filter_map(restore_field).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_program_could_not_see_stays_and_what_it_changed_is_changed() {
        let whole = json!({"annotations": {"seen": 1, "cut": 2}, "masked": "secret", "list": [{"name": "a", "cut": 3}, {"name": "b", "cut": 4}]});
        let trimmed = json!({"annotations": {"seen": 1}, "masked": "***", "added": 5, "list": [{"name": "a"}, {"name": "b"}]});
        assert_eq!(restore(Some(&trimmed), Some(&trimmed), Some(&whole)), Some(whole.clone()));
        let sent =
            json!({"masked": "***", "added": 5, "new": 6, "list": [{"name": "c"}, {"name": "b", "new": 7}]});
        let expected = json!({"annotations": {"cut": 2}, "masked": "secret", "new": 6, "list": [{"name": "c"}, {"name": "b", "cut": 4, "new": 7}]});
        assert_eq!(restore(Some(&sent), Some(&trimmed), Some(&whole)), Some(expected));
    }
}

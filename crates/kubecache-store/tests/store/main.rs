//! Tests of the store on its own.

mod large;
mod model;
mod reads;

use std::sync::Arc;

use kubecache_store::{Collection, Object, Partition, Resource, State, StoreWriter};
use serde_json::Value;

fn pods() -> Arc<Collection> {
    Arc::new(Collection::new("pods", Resource::namespaced("v1", "Pod", "pods")))
}

fn object(json: &Value) -> Object {
    Object::from_json_in(pods(), json).unwrap()
}

fn land<'a>(partition: &Partition, objects: impl IntoIterator<Item = &'a Value>) {
    let mut list = partition.stage();
    objects.into_iter().for_each(|json| list.insert(object(json)));
    partition.replace(list, "1", State::Ready.into());
}

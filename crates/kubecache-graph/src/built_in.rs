//! The relations of Kubernetes' own kinds.

mod kinds;
mod networking;
mod pod_spec;
mod rbac;
mod stated;
mod storage;

use std::sync::Arc;

use kubecache_store::{CallbackError, Object, Resource};
use serde_json::Value;

use crate::referrer::{Aim, Needs, Pointer, Reference, Referrer};

/// Returns the referrers of all built-in kinds. Pods come first, because the index searches this list for
/// each object's kind, and pods are written most often.
pub(crate) fn referrers() -> Vec<Referrer> {
    [
        pod_spec::referrers(),
        stated::referrers(),
        networking::referrers(),
        storage::referrers(),
        rbac::referrers(),
    ]
    .concat()
}

fn referrer(
    resource: Resource,
    pointers: impl Into<Vec<Pointer>>,
    extract: impl Fn(&Object) -> Result<Vec<Reference>, CallbackError> + Send + Sync + 'static,
) -> Referrer {
    Referrer { resource, pointers: pointers.into(), needs: Needs::Body, extract: Arc::new(extract) }
}

/// A referrer whose `read` gets the whole object as JSON. That is slow, so use it for kinds with few or small
/// objects.
fn json_referrer(
    resource: Resource,
    pointers: impl Into<Vec<Pointer>>,
    read: impl Fn(&Value, &mut References) -> Result<(), CallbackError> + Send + Sync + 'static,
) -> Referrer {
    referrer(resource, pointers, move |object| {
        let mut references = References::default();
        read(&object.view()?, &mut references)?;
        Ok(references.0)
    })
}

#[derive(Default)]
struct References(Vec<Reference>);

impl References {
    fn name(&mut self, pointer: usize, name: &Value) {
        self.name_in(pointer, &Value::Null, name);
    }

    fn name_in(&mut self, pointer: usize, namespace: &Value, name: &Value) {
        self.0.extend(Reference::named(pointer, namespace.as_str(), name.as_str().unwrap_or_default()));
    }

    fn selector(&mut self, pointer: usize, selector: Option<kubecache_store::Selector>) {
        self.0.extend(selector.map(|selector| Reference { pointer, aim: Aim::Selector(selector) }));
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

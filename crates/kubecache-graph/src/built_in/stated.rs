//! The relations of Events and autoscalers. Each of their references states the kind of its target.

use kubecache_store::Resource;
use serde::Deserialize;

use super::{kinds, referrer};
use crate::referrer::{Aim, Pointer, Reference, Referrer, StatedTarget, TargetKind, group_of};

pub(super) fn referrers() -> Vec<Referrer> {
    let stated = |relation: &str, is_expected| {
        [Pointer {
            relation: relation.into(),
            to: TargetKind::Stated(is_expected),
            by_name: true,
            by_selector: false,
            crosses_namespaces: false,
        }]
    };
    let autoscaler =
        Resource::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    vec![
        referrer(kinds::core("Event", "events"), stated("event", |kind| kind.kind() != "Event"), |event| {
            Ok(event.view::<Event>()?.involved_object.into_references())
        }),
        referrer(autoscaler, stated("scale-target", may_be_scaled), |autoscaler| {
            let target = autoscaler.view::<Autoscaler>()?.spec.scale_target_ref;
            Ok(ObjectReference { namespace: autoscaler.namespace().into(), ..target }.into_references())
        }),
    ]
}

fn may_be_scaled(kind: &Resource) -> bool {
    let is_custom = kind.group().contains('.') && !kind.group().ends_with(".k8s.io");
    kind.is_namespaced() && (is_custom || kind.group() == "apps" || kind.kind() == "ReplicationController")
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: ObjectReference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Autoscaler {
    spec: AutoscalerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: ObjectReference,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectReference {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    uid: String,
}

impl ObjectReference {
    fn into_references(self) -> Vec<Reference> {
        let Self { api_version, kind, namespace, name, uid } = self;
        if kind.is_empty() || name.is_empty() {
            return Vec::new();
        }
        // The kubelet's Events have a node's name in place of its uid, so ignore such a uid.
        let uid = if uid == name { String::new() } else { uid };
        let target = StatedTarget { group: group_of(&api_version).into(), kind, namespace, name, uid };
        vec![Reference { pointer: 0, aim: Aim::Stated(Box::new(target)) }]
    }
}

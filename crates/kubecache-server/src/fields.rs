//! The fields that the API server can select by.

use kubecache_store::FieldPath;

/// The group, the plural, and the selectable fields other than `metadata.name` and `metadata.namespace`.
const SELECTABLE: [(&str, &str, &str); 12] = [
    (
        "",
        "pods",
        "spec.nodeName spec.host spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork status.phase \
         status.podIP status.nominatedNodeName",
    ),
    (
        "",
        "events",
        "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid involvedObject.apiVersion \
         involvedObject.resourceVersion involvedObject.fieldPath reason reportingComponent source type",
    ),
    (
        "events.k8s.io",
        "events",
        "regarding.kind regarding.namespace regarding.name regarding.uid regarding.apiVersion regarding.resourceVersion \
         regarding.fieldPath reason reportingController type",
    ),
    ("", "nodes", "spec.unschedulable"),
    ("", "namespaces", "status.phase"),
    ("", "secrets", "type"),
    ("", "services", "spec.clusterIP spec.type"),
    ("", "replicationcontrollers", "status.replicas"),
    ("batch", "jobs", "status.successful"),
    ("certificates.k8s.io", "certificatesigningrequests", "spec.signerName"),
    ("certificates.k8s.io", "clustertrustbundles", "spec.signerName"),
    ("resource.k8s.io", "resourceslices", "spec.nodeName spec.driver"),
];

/// Whether the API server can select this resource by `path`. `None` for a custom resource, whose CRD may
/// declare any field selectable.
pub fn is_selectable(group: &str, plural: &str, path: &FieldPath) -> Option<bool> {
    let path = path.to_string();
    if matches!(path.as_str(), "metadata.name" | "metadata.namespace") {
        return Some(true);
    }
    match SELECTABLE.iter().find(|row| (row.0, row.1) == (group, plural)) {
        Some((_, _, fields)) => Some(fields.split(' ').any(|field| field == path)),
        None => (!group.contains('.')).then_some(false),
    }
}

//! One table decodes the objects of old and of new Kubernetes releases. The bytes here are put together field
//! by field, so that they do not depend on the table.

use kubecache_codec::{Encoding, ObjectType, RawObject, server};
use serde_json::{Value, json};

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn integer(number: u64, value: u64) -> Vec<u8> {
    [varint(number << 3), varint(value)].concat()
}

/// A string, or a nested message.
fn field(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(number << 3 | 2), &varint(content.len() as u64), content].concat()
}

/// Checks and decodes an object that has `fields` after its metadata.
fn decode(api_version: &str, kind: &str, fields: Vec<u8>) -> Value {
    let bytes = [field(1, field(1, "web")), fields].concat();
    let (object_type, raw) = (ObjectType::new(api_version, kind), RawObject::new(Encoding::Protobuf, &bytes));
    object_type.check(raw).unwrap();
    object_type.decode(raw).unwrap()
}

fn pod_spec(fields: Vec<u8>) -> Value {
    decode("v1", "Pod", field(2, fields))["spec"].take()
}

#[test]
fn a_pod_with_fields_from_1_37_is_decoded() {
    let volume = field(1, [field(1, "scratch"), field(2, field(2, integer(3, 0o700)))].concat());
    let container = field(2, field(9, [field(1, "scratch"), field(8, "noexec"), field(8, "nodev")].concat()));
    assert_eq!(
        pod_spec([volume, container].concat()),
        json!({
            "volumes": [{"name": "scratch", "emptyDir": {"mode": 0o700}}],
            "containers": [{"volumeMounts": [{"name": "scratch", "bindMountOptions": ["noexec", "nodev"]}]}],
        })
    );
}

#[test]
fn a_new_pointer_field_keeps_its_zero() {
    let node = decode("v1", "Node", field(3, field(7, integer(12, 0))));
    assert_eq!(node["status"]["nodeInfo"], json!({"runningInUserNamespace": false}));
}

#[test]
fn fields_that_later_releases_removed_are_decoded() {
    let claim_until_1_30 = field(39, [field(1, "gpu"), field(2, field(1, "shared"))].concat());
    assert_eq!(
        pod_spec(claim_until_1_30)["resourceClaims"],
        json!([{"name": "gpu", "source": {"resourceClaimName": "shared"}}])
    );

    let only_in_1_35 = field(42, field(1, "training"));
    assert_eq!(pod_spec(only_in_1_35)["workloadRef"], json!({"name": "training"}));

    // A 1.25 server sends this empty status with every policy.
    assert_eq!(decode("networking.k8s.io/v1", "NetworkPolicy", field(3, ""))["status"], json!({}));
}

#[test]
fn a_removed_field_is_not_added_to_an_object_that_lacks_it() {
    let policy = ObjectType::new("networking.k8s.io/v1", "NetworkPolicy");
    let bytes = server::object(&policy, &json!({"metadata": {"name": "web"}})).unwrap();
    let decoded: Value = policy.decode(RawObject::new(Encoding::Protobuf, &bytes)).unwrap();
    assert_eq!(decoded.get("status"), None);
}

#[test]
fn the_table_has_the_kinds_of_old_and_new_servers() {
    let is_known = |api_version, kind| ObjectType::new(api_version, kind).reads_protobuf();
    assert!(is_known("certificates.k8s.io/v1", "ClusterTrustBundle"), "new in 1.37");
    assert!(is_known("resource.k8s.io/v1alpha2", "ResourceClass"), "removed in 1.31");
    assert!(!is_known("policy/v1beta1", "PodSecurityPolicy"), "removed in 1.25");
}

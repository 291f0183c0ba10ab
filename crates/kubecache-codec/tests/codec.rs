//! Framing under any chunking, equal results from both encodings, and damaged input.

use k8s_openapi::api::core::v1::Pod;
use kubecache_codec::{
    Encoding, FieldPath, ListFrame, ListFramer, MAX_OBJECT_BYTES, ObjectType, RawObject, Trim, WatchFrame,
    WatchFramer, WireError, cause_of_response, server,
};
use kubecache_testkit::Generator;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

fn pods() -> &'static [Value] {
    static PODS: std::sync::LazyLock<Vec<Value>> = std::sync::LazyLock::new(|| {
        let mut pods: Vec<_> =
            Generator::new(3, 2).objects().filter(|object| object["kind"] == "Pod").map(as_stored).collect();
        pods[0]["metadata"]["annotations"]["odd"] = "\"}]\\\n\u{1f600}{[".into();
        pods[0]["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "{}".into();
        pods
    });
    &PODS
}

/// Adds the empty structs that a server would fill in, by a round trip through protobuf.
fn as_stored(pod: Value) -> Value {
    let stored: Value =
        pod_type().decode(RawObject::new(Encoding::Protobuf, &encode(Encoding::Protobuf, &pod))).unwrap();
    assert_eq!(stored["metadata"], pod["metadata"]);
    stored
}

fn pod_type() -> ObjectType {
    ObjectType::new("v1", "Pod")
}

fn encode(encoding: Encoding, pod: &Value) -> Vec<u8> {
    if encoding == Encoding::Json {
        pod.to_string().into()
    } else {
        server::object(&pod_type(), pod).unwrap()
    }
}

fn list_body(encoding: Encoding) -> Vec<u8> {
    if encoding == Encoding::Json {
        return serde_json::to_vec_pretty(&json!({"items": pods(), "metadata": {"resourceVersion": "7"}}))
            .unwrap();
    }
    let items = pods().iter().map(|pod| encode(encoding, pod));
    let items: Vec<_> =
        items.flat_map(|item| [server::list_item_prefix(item.len()), item].concat()).collect();
    [server::list_start("v1", "PodList", "7", None, items.len()), items].concat()
}

fn watch_body(encoding: Encoding) -> Vec<u8> {
    let frame = |pod| match encoding {
        Encoding::Json => format!("{}\n", json!({"type": "ADDED", "object": pod})).into_bytes(),
        _ => server::watch_frame("ADDED", &server::envelope("v1", "Pod", &encode(encoding, pod))),
    };
    pods().iter().flat_map(frame).collect()
}

fn chunks<'a>(mut body: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes
        .iter()
        .cycle()
        .map_while(move |&size| body.split_off(..size.min(body.len())).filter(|chunk| !chunk.is_empty()))
}

/// Scans, trims, checks and decodes an object, as the cache does.
fn digest(raw: RawObject<'_>) -> Result<Value, WireError> {
    raw.scan()?.trimmed(Trim::default())?;
    let _ = (pod_type().check(raw), pod_type().decode::<Pod>(raw));
    Ok(pod_type().decode(raw).unwrap_or_default())
}

fn read_list(encoding: Encoding, body: &[u8], sizes: &[usize]) -> Result<(Vec<Value>, String), WireError> {
    let (mut framer, mut items, mut version) = (ListFramer::new(encoding), Vec::new(), String::new());
    for chunk in chunks(body, sizes) {
        framer.push(chunk);
        while let Some(frame) = framer.next_frame()? {
            match frame {
                ListFrame::Item(raw) => items.push(digest(raw)?),
                ListFrame::Metadata(metadata) => version = metadata.resource_version,
            }
        }
    }
    framer.finish().map(|()| (items, version))
}

fn read_watch(encoding: Encoding, body: &[u8], sizes: &[usize]) -> Result<Vec<Value>, WireError> {
    let (mut framer, mut objects) = (WatchFramer::new(encoding), Vec::new());
    for chunk in chunks(body, sizes) {
        framer.push(chunk);
        while let Some(WatchFrame::Event(_, raw)) = framer.next_frame()? {
            objects.push(digest(raw)?);
        }
    }
    framer.finish().map(|()| objects)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_chunking_gives_the_same_objects(sizes in prop::collection::vec(prop_oneof![1..4_usize, 1..20_000_usize], 1..6)) {
        for encoding in ENCODINGS {
            prop_assert_eq!(read_list(encoding, &list_body(encoding), &sizes).unwrap(), (pods().to_vec(), "7".into()));
            prop_assert_eq!(read_watch(encoding, &watch_body(encoding), &sizes).unwrap(), pods());
        }
    }

    #[test]
    fn a_list_that_is_cut_anywhere_is_an_error(cut: prop::sample::Index) {
        for encoding in ENCODINGS {
            let body = list_body(encoding);
            prop_assert!(read_list(encoding, &body[..cut.index(body.len())], &[999]).is_err());
        }
    }

    #[test]
    fn damaged_bytes_give_objects_or_an_error_however_they_are_chunked(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        for encoding in ENCODINGS {
            let [list, watch] = [list_body(encoding), watch_body(encoding)].map(|mut body| {
                damage.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
                body
            });
            prop_assert_eq!(read_list(encoding, &list, &[7]).ok(), read_list(encoding, &list, &[1 << 20]).ok());
            prop_assert_eq!(read_watch(encoding, &watch, &[7]).ok(), read_watch(encoding, &watch, &[1 << 20]).ok());
        }
    }
}

#[test]
fn both_encodings_give_the_same_header_typed_object_and_trimmed_json() {
    let pod = &pods()[0];
    let mut expected = pod.clone();
    for path in
        ["metadata.managedFields", "metadata.annotations['kubectl.kubernetes.io/last-applied-configuration']"]
    {
        path.parse::<FieldPath>().unwrap().remove(&mut expected);
    }
    assert_ne!(&expected, pod);
    for encoding in ENCODINGS {
        let bytes = encode(encoding, pod);
        let scanned = RawObject::new(encoding, &bytes).scan().unwrap();
        assert_eq!(scanned.header().name, pod["metadata"]["name"].as_str().unwrap());
        assert_eq!(scanned.header().labels.len(), pod["metadata"]["labels"].as_object().unwrap().len());
        assert_eq!(
            pod_type().decode::<Pod>(scanned.raw()).unwrap(),
            serde_json::from_value(pod.clone()).unwrap()
        );
        let trimmed = scanned.trimmed(Trim::default()).unwrap();
        assert_eq!(pod_type().decode::<Value>(RawObject::new(encoding, &trimmed)).unwrap(), expected);
    }
}

#[test]
fn an_unknown_field_number_is_noticed_on_arrival() {
    let bytes = [encode(Encoding::Protobuf, &pods()[0]), vec![0xf8, 0x07, 1]].concat();
    let checked = pod_type().check(RawObject::new(Encoding::Protobuf, &bytes));
    assert!(matches!(checked, Err(WireError::UnknownField { number: 127, .. })), "{checked:?}");
}

#[test]
fn a_length_past_the_limit_is_refused_before_its_bytes_arrive() {
    let mut framer = WatchFramer::new(Encoding::Protobuf);
    framer.push(&(MAX_OBJECT_BYTES as u32 + 1).to_be_bytes());
    assert!(matches!(framer.next_frame(), Err(WireError::TooLarge)));
}

#[test]
fn nesting_past_the_limit_is_an_error_and_no_overflow() {
    let text =
        format!(r#"{{"metadata":{{"name":"a"}},"spec":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert!(pod_type().decode::<Value>(RawObject::new(Encoding::Json, text.as_bytes())).is_err());
}

#[test]
fn a_status_gives_its_message_in_every_encoding() {
    let bodies = [
        (
            "application/json",
            json!({"kind": "Status", "code": 403, "message": "not yours"}).to_string().into_bytes(),
        ),
        ("application/vnd.kubernetes.protobuf", server::status(403, "Forbidden", "not yours")),
        ("text/plain", b"not\nyours\n".to_vec()),
    ];
    for (content_type, body) in bodies {
        let cause = cause_of_response(403, content_type, &body);
        assert_eq!((cause.code(), cause.message()), (Some(403), "not yours"), "{content_type}");
    }
}

#[test]
fn a_key_with_dots_can_be_spelled_every_way() {
    let object = json!({"metadata": {"name": "web", "labels": {"a.b/c": "yes"}}});
    let spellings = [
        "metadata.labels['a.b/c']",
        r#"metadata.labels["a.b/c"]"#,
        r"metadata.labels.a\.b/c",
        r"{.metadata.labels.a\.b/c}",
    ];
    for spelling in spellings {
        assert_eq!(spelling.parse::<FieldPath>().unwrap().find(&object), [&json!("yes")], "{spelling}");
    }
    for bad in ["", "a..", "a[", "a['b", "{.a"] {
        assert!(bad.parse::<FieldPath>().is_err(), "{bad}");
    }
}

fn pod_with_four_containers() -> Value {
    let containers =
        Value::from_iter((0..4).map(|n| json!({"name": format!("c{n}"), "ports": [{"port": 80 + n}]})));
    let conditions =
        json!([{"type": "Ready", "status": "True"}, {"type": "a]b", "status": "False", "reason": "x"}]);
    json!({"metadata": {"name": "web"}, "spec": {"containers": containers}, "status": {"conditions": conditions}})
}

#[test]
fn filters_slices_unions_and_descents_find_the_same_packed_and_decoded() {
    let pod = pod_with_four_containers();
    let (text, pods) = (pod.to_string(), ObjectType::new("v1", "Pod"));
    for (spelling, expected) in [
        (r#".status.conditions[?(@.type=="Ready")].status"#, json!(["True"])),
        ("status.conditions[?( @.type != 'Ready' )].status", json!(["False"])),
        ("status.conditions[?(@.reason)].type", json!(["a]b"])),
        ("status.conditions[type='a]b'].status", json!(["False"])),
        ("spec.containers[name=c2].ports[0].port", json!([82])),
        ("spec.containers[?(@.ports[0].port>=82)].name", json!(["c2", "c3"])),
        ("spec.containers[*].ports[?(@.port<80.5)].port", json!([80])),
        ("spec.containers[-1].name", json!(["c3"])),
        ("spec.containers[-5].name", json!([])),
        ("spec.containers[1:-1].name", json!(["c1", "c2"])),
        ("spec.containers[:9:2].name", json!(["c0", "c2"])),
        ("spec.containers[3,0].name", json!(["c3", "c0"])),
        ("['metadata.name', 'nothing']", json!(["web"])),
        ("spec..port", json!([80, 81, 82, 83])),
    ] {
        let path: FieldPath = spelling.parse().unwrap();
        assert_eq!(json!(path.find(&pod)), expected, "{spelling}");
        let packed = pods.select(RawObject::new(Encoding::Json, text.as_bytes()), &path).unwrap();
        assert_eq!(json!(packed), expected, "{spelling}");
        assert_eq!(path.to_string().parse().as_ref(), Ok(&path), "{spelling}");

        let (mut kept, mut without) = (pod.clone(), pod.clone());
        kubecache_codec::internal::retain_paths([&path], &mut kept);
        assert_eq!(json!(path.find(&kept)), expected, "{spelling}");
        path.remove(&mut without);
        assert_eq!((path.find(&without).len(), without == pod), (0, expected == json!([])), "{spelling}");
    }
}

#[test]
fn like_kubectl_a_path_fails_where_the_shape_does_not_fit() {
    let pod = pod_with_four_containers();
    let find =
        |text| FieldPath::parse_like_kubectl(text).unwrap().find_like_kubectl(&pod).map(|found| json!(found));
    assert_eq!([find("['metadata.name']"), find(".nothing[0]")], [Ok(json!(["web"])), Ok(json!([]))]);
    for text in [".spec.containers[4]", ".spec.containers[2:9]", ".spec[0]", ".spec.containers[?(@.name==1)]"]
    {
        assert!(find(text).is_err(), "{text}");
    }
}

#[test]
fn a_path_that_could_find_without_bound_is_refused() {
    for text in ["a..b..c..d".into(), "[0,0]".repeat(9), "a[?(@.b[?(@.c)])]".into(), "a[::0]".into()] {
        assert!(text.parse::<FieldPath>().is_err(), "{text}");
    }
}

#[test]
fn a_filter_lies_within_kept_fields_only_if_what_it_reads_is_kept() {
    let is_within =
        |kept: &str| "a[?(@.b==1)].c".parse::<FieldPath>().unwrap().is_within(&kept.parse().unwrap());
    assert_eq!(["a", "a[*]", "a[?(@.b==1)].c", "a[*].c"].map(is_within), [true, true, true, false]);
}

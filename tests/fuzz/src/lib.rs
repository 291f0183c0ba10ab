//! What each fuzz target does with its input, and the inputs that it starts from.

use std::sync::Arc;

use kubecache_codec::{
    Encoding, ListFrame, ListFramer, ObjectType, RawObject, WatchFrame, WatchFramer, cause_of_response,
    server,
};
use kubecache_persist::internal::{SavedEntry, parts_of, read_bytes, with_right_checksums};
use kubecache_store::{
    Collection, FieldPath, FieldSelector, Filter, Object, Packer, Partition, Resource, Rules, Selector,
    StoreReader,
};
use serde_json::{Value, json};

/// Makes a binary of one target. Outside cargo-fuzz it replays files, or with `--seed DIR` writes its corpus.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            $crate::$name(input);
        });

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            $crate::replay_or_seed(stringify!($name), $crate::$name)
        }
    };
}

/// The `main` of a target outside cargo-fuzz.
///
/// # Errors
/// If a file cannot be read or written.
pub fn replay_or_seed(name: &str, target: fn(&[u8]) -> bool) -> std::io::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, dir] if flag == "--seed" => {
            std::fs::create_dir_all(dir)?;
            seeds(name)
                .iter()
                .enumerate()
                .try_for_each(|(number, seed)| std::fs::write(format!("{dir}/seed-{number}"), seed))
        }
        files => files.iter().try_for_each(|file| {
            std::fs::read(file).map(|input| println!("{file}: accepted: {}", target(&input)))
        }),
    }
}

fn pod() -> Value {
    json!({
        "metadata": {
            "namespace": "a", "name": "b", "uid": "c", "resourceVersion": "4", "generation": 2, "creationTimestamp": "2026-01-02T03:04:05Z",
            "labels": {"a.b/c": "1"}, "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "z": "\"\n"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "u", "controller": true}],
            "managedFields": [{"manager": "m", "fieldsV1": {"f:spec": {}}}],
        },
        "spec": {
            "containers": [{"name": "c", "args": ["x"], "resources": {"limits": {"cpu": "1"}}, "livenessProbe": {"httpGet": {"port": 80}}}],
            "volumes": [{"name": "v", "secret": {"secretName": "s"}}],
        },
    })
}

fn seeds(name: &str) -> Vec<Vec<u8>> {
    let texts = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect();
    match name {
        "state_file" => vec![include_bytes!("../../tests/scenarios/version-1.state").into()],
        "protobuf" => {
            let item = server::object(&ObjectType::new("v1", "Pod"), &pod()).unwrap_or_default();
            let items = [server::list_item_prefix(item.len()), item.clone()].concat();
            let list =
                [server::list_start("v1", "PodList", "7", Some(("next", Some(3))), items.len()), items]
                    .concat();
            let failure = server::watch_frame("ERROR", &server::status(410, "Expired", "old"));
            vec![
                list,
                [server::watch_frame("ADDED", &server::envelope("v1", "Pod", &item)), failure].concat(),
                item,
            ]
        }
        "json" => texts(&[
            &json!({"items": [pod()], "metadata": {"resourceVersion": "7", "continue": "next"}}).to_string(),
            &format!(
                "{}\n{}\n",
                json!({"type": "ADDED", "object": pod()}),
                json!({"type": "ERROR", "object": {"code": 410}})
            ),
            &pod().to_string(),
        ]),
        "request" => texts(&[
            "GET\n/api/v1/namespaces/a/pods?labelSelector=a%3Db&fieldSelector=spec.nodeName%3Dn&limit=5\napplication/json;as=Table;v=v1;g=meta.k8s.io\n",
            "GET\n/apis/apps/v1/deployments?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeout=5m\n*/*\n",
            "GET\n/api/v1/namespaces/a/pods/b/log?follow=true\n*/*\n",
            "GET\n/openapi/v3/apis/apps/v1?hash=A\n*/*\n",
            "GET\n/apis/metrics.k8s.io/v1beta1/nodes/a\n*/*\n",
            "POST\n/apis/authorization.k8s.io/v1/selfsubjectaccessreviews\n*/*\nk8s\0\x12\x09\x12\x07\x0a\x05\x12\x03get",
        ]),
        "paths" => texts(&[
            "spec.containers[*].args[0]",
            "spec..[?(@.name != 'a')]['name', -1, 0:4:2]",
            "spec.containers[name=a]",
            "metadata.labels['a.b/c']",
            r"{.metadata.labels.a\.b/c}",
        ]),
        _ => texts(&["a.b/c in (1,2),!d,e!=f,g>3,h", r"spec.a=b\,c,metadata.name!=x"]),
    }
}

/// Frames the input as a list and as a watch, and packs and decodes what comes out, and the input itself.
fn wire(encoding: Encoding, input: &[u8]) -> bool {
    let collection = Collection::new("pods", Resource::namespaced("v1", "Pod", "pods"));
    let (mut packer, mut kept) = (Packer::new(Arc::new(collection), Rules::default()), Vec::<Object>::new());
    let mut take = |raw: RawObject<'_>| {
        let Ok(scanned) = raw.scan() else { return };
        let Ok(object) = packer.pack(&scanned).map(|packed| packed.into_object()) else { return };
        assert_eq!(
            (object.name(), object.labels().len()),
            (&*scanned.header().name, scanned.header().labels.len())
        );
        let _ =
            (object.created_at(), object.owners().count(), object.view::<Value>(), object.view::<(u8,)>());
        let _ = object.field("spec.containers[*].name");
        kept.push(object);
    };
    take(RawObject::new(encoding, input));
    let (mut list, mut watch) = (Some(ListFramer::new(encoding)), Some(WatchFramer::new(encoding)));
    for chunk in input.chunks(1 + input.len() % 97) {
        list = list.and_then(|mut framer| {
            framer.push(chunk);
            while let Some(frame) = framer.next_frame().ok()? {
                if let ListFrame::Item(raw) = frame {
                    take(raw);
                }
            }
            Some(framer)
        });
        watch = watch.and_then(|mut framer| {
            framer.push(chunk);
            while let Some(frame) = framer.next_frame().ok()? {
                if let WatchFrame::Event(_, raw) = frame {
                    take(raw);
                }
            }
            Some(framer)
        });
    }
    let _ = (list.map(|framer| framer.finish()), watch.map(|framer| framer.finish()));
    assert_eq!(cause_of_response(500, encoding.media_type(), input).code(), Some(500));
    !kept.is_empty()
}

/// Protobuf framing and decoding. Like every target, it returns whether the input could be parsed.
pub fn protobuf(input: &[u8]) -> bool {
    wire(Encoding::Protobuf, input)
}

/// JSON framing and decoding.
pub fn json(input: &[u8]) -> bool {
    wire(Encoding::Json, input)
}

/// A printed field path must parse back to the same path, and must find the same values in a packed object as
/// in JSON.
pub fn paths(input: &[u8]) -> bool {
    let Ok(path) = String::from_utf8_lossy(input).parse::<FieldPath>() else { return false };
    // Quoting may take it past the limit on length.
    let printed = path.to_string();
    assert!(printed.len() > 4096 || printed.parse::<FieldPath>().as_ref() == Ok(&path), "{printed}");
    let mut pod = pod();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    let sorted =
        |values: Vec<Value>| std::collections::BTreeSet::from_iter(values.iter().map(Value::to_string));
    let packed = Object::from_json(&pod).ok().and_then(|object| object.select(&path).ok());
    assert_eq!(packed.map(sorted), Some(sorted(path.find(&pod).into_iter().cloned().collect())));
    path.remove(&mut pod);
    true
}

/// Selectors are sent to the server in their printed form, so that form must parse back to the same selector.
pub fn selectors(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let labels = text.parse::<Selector>().inspect(|selector| {
        assert_eq!(selector.to_string().parse::<Selector>().as_ref(), Ok(selector));
        selector.matches_with(|_| Some("1"));
    });
    let fields = text.parse::<FieldSelector>().inspect(|selector| {
        let printed = selector.to_string();
        assert!(
            printed.len() > 4096 || printed.parse::<FieldSelector>().as_ref() == Ok(selector),
            "{printed}"
        );
    });
    labels.is_ok() || fields.is_ok()
}

/// A state file is either refused or loaded, and whatever is loaded must be readable. Wrong checksums are
/// corrected, because anyone who edits the file can do that too.
pub fn state_file(input: &[u8]) -> bool {
    let Ok(saved) = read_bytes(input).or_else(|_| read_bytes(&with_right_checksums(input))) else {
        return false;
    };
    let load = |entry: &SavedEntry| {
        let collection = Arc::new(entry.record.collection().ok()?);
        for saved in &entry.partitions {
            let partition = Partition::new(collection.clone(), saved.namespace());
            entry.restore_into(&partition).ok()?;
            partition.select(&Filter::default()).ok()?.iter().for_each(|object| drop(object.held_json()));
        }
        Some(())
    };
    parts_of(saved).1.iter().filter(|entry| load(entry).is_none()).count() == 0
}

/// The input is a request: its method, URI, `Accept` header and body, one per line. Anything that is
/// forwarded to the cluster must be on the allow-list.
pub fn request(input: &[u8]) -> bool {
    let [method, uri, accept, body] = Vec::from_iter(input.splitn(4, |&byte| byte == b'\n'))[..] else {
        return false;
    };
    let Ok(request) = http::Request::builder().method(method).uri(uri).header("accept", accept).body(())
    else {
        return false;
    };
    let Some(passed_on) = kubecache_server::internal::parse_request(&request.into_parts().0, body) else {
        return false;
    };
    if let Some(uri) = passed_on {
        let segments: Vec<_> = uri.split('?').next().unwrap_or_default().split('/').skip(1).collect();
        let is_allowed = matches!(
            segments[..],
            ["openapi", ..]
                | ["apis", "metrics.k8s.io", ..]
                | ["api", "v1", "namespaces", _, "pods", _, "log"]
        );
        let is_plain = |segment: &&str| !matches!(*segment, "" | "." | "..") && !segment.contains("%2F");
        assert!(method == b"GET" && is_allowed && segments.iter().all(is_plain), "{uri}");
    }
    true
}

#[test]
fn every_target_accepts_its_seeds() {
    for (name, target) in [
        ("protobuf", protobuf as fn(&[u8]) -> bool),
        ("json", json),
        ("paths", paths),
        ("selectors", selectors),
        ("state_file", state_file),
        ("request", request),
    ] {
        assert!(seeds(name).iter().all(|seed| target(seed)), "{name}");
    }
}

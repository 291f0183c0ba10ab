//! The bytes of a state file.

use k8s_openapi::api::core::v1::Pod;
use kubecache::{
    Cache, DecodeErrorKind, Entry, ReadErrorKind, State, Transform,
    persist::{SavedState, StateFileErrorKind},
};
use kubecache_testkit::{FakeApi, Fault, Generator};
use serde_json::{Value, json};

use crate::{state_file::Disk, support::*};

/// Written by the first release that had the format. It must open in every later one, so never write it anew.
const VERSION_1: &[u8] = include_bytes!("version-1.state");

fn take<'b>(bytes: &mut &'b [u8], length: usize) -> &'b [u8] {
    bytes.split_off(..length).unwrap()
}

fn number(bytes: &mut &[u8]) -> usize {
    u32::from_le_bytes(take(bytes, 4).try_into().unwrap()) as usize
}

/// The content of every JSON frame and of every block, read as the manual says and with none of the library's
/// code.
fn unpacked(mut file: &[u8]) -> Vec<Vec<u8>> {
    let mut checksum = crc32fast::Hasher::new();
    let mut checked = |file: &mut &[u8], length| {
        let bytes = take(file, length).to_vec();
        checksum.update(&bytes);
        assert_eq!(number(file), checksum.clone().finalize() as usize);
        bytes
    };
    assert_eq!(checked(&mut file, 20), b"kubecache state\n\x01\0\0\0");
    let (mut contents, mut with_dictionaries) = (Vec::new(), vec![Vec::new()]);
    while !file.is_empty() {
        let length = 5 + number(&mut &file[1..]);
        let frame = checked(&mut file, length);
        let mut items = &frame[5..];
        if frame[0] != b'O' {
            with_dictionaries.truncate(1);
            contents.push(std::mem::take(&mut items).to_vec());
        }
        while let Some(&item_type) = items.split_off_first() {
            let dictionary = with_dictionaries[number(&mut items)].clone();
            if item_type == b'B' {
                let (length, stored) = (number(&mut items), number(&mut items));
                let content = match take(&mut items, stored) {
                    plain if stored == length => plain.to_vec(),
                    packed => lz4_flex::block::decompress_with_dict(packed, length, &dictionary).unwrap(),
                };
                with_dictionaries.push([&dictionary[..], &content].concat());
                contents.push(content);
            }
        }
    }
    contents
}

#[tokio::test(start_paused = true)]
async fn secrets_and_sensitive_entries_are_in_the_file_only_when_asked_for() -> Outcome {
    let (api, disk) = (api_with(THREE), Disk::new());
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "a", "name": "s"}, "data": {"key": "cGxhbnRlZC12YWx1ZQ=="}});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "a", "name": "planted-name"}});
    api.load([secret, account])?;
    for (is_asked_for, file) in [(true, disk.file().include_secrets()), (false, disk.file())] {
        let (cache, _) =
            synced(builder(&api).builtin_kinds().entry(Entry::named("sa").sensitive()).state_file(file))
                .await;
        pass(3).await;
        cache.shutdown().await;
        let bytes = std::fs::read(disk.path())?;
        let everything = String::from_utf8_lossy(&[unpacked(&bytes).concat(), bytes].concat()).into_owned();
        let found = ["planted-value", "planted-name", "cGxhbnRlZC12YWx1ZQ", "three"]
            .map(|text| everything.contains(text));
        assert_eq!(found, [is_asked_for, is_asked_for, false, true]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_object_comes_back_as_it_was() -> Outcome {
    let (api, disk) = (FakeApi::new(), Disk::new());
    api.load(Generator::new(1, 120).objects())?;
    let fails_on_some = Transform::new(|object| match object["metadata"]["name"].as_str() {
        Some(name) if name.len() % 2 == 0 => Err("on purpose".into()),
        _ => Ok(()),
    });
    let entries = [
        Entry::named("pods").with_key("transformed").transform(fails_on_some.version("1")),
        Entry::named("pods").with_key("metadata").metadata_only(),
        Entry::named("pods").with_key("cut").metadata_and(["spec.nodeName"]).labels("env=prod"),
    ];
    let (cache, _) = synced(
        Cache::builder(api.client())
            .builtin_kinds()
            .entries(entries)
            .state_file(disk.file().include_secrets()),
    )
    .await;
    // The first of a rollout's pods stays as the others' dictionary.
    let mut churn = Generator::new(1, 120).churn();
    (0..200).try_for_each(|_| churn.step(&api))?;
    pass(1).await;
    cache.save_state().await?;
    let offline = Cache::offline(SavedState::read(disk.path())?).load().await?;
    let all_of = |store: &kubecache::Store| -> Vec<Value> {
        let describe = |object: kubecache::Object| {
            let header = format!(
                "{object:?} {:?} {:?} {:?}",
                object.created_at(),
                object.generation(),
                Vec::from_iter(object.owners())
            );
            json!([header, object.labels(), object.held_json().ok(), object.packed_size()])
        };
        store.list().unwrap().into_iter().map(describe).collect()
    };
    for store in cache.stores().iter() {
        let loaded = offline.store_named(store.key())?;
        assert_eq!(
            (all_of(&loaded), loaded.coverage()),
            (all_of(store), store.coverage()),
            "{}",
            store.key()
        );
    }
    assert!(offline.store_named("transformed")?.list()?.iter().any(|object| object.held_json().is_err()));
    Ok(())
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() -> Outcome {
    let disk = Disk::new();
    for position in (0..VERSION_1.len()).filter(|position| position % 7 == 0 || *position < 40) {
        let mut changed = VERSION_1.to_vec();
        changed[position] ^= 1 << (position % 8);
        for (bytes, is_foreign) in
            [(&changed[..], position < 16), (&VERSION_1[..position.max(1)], position < 16)]
        {
            std::fs::write(disk.path(), bytes)?;
            let expected = if is_foreign { StateFileErrorKind::Foreign } else { StateFileErrorKind::Damaged };
            assert_eq!(SavedState::read(disk.path()).unwrap_err().kind(), expected, "{position}");
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_file_of_version_1_opens_offline_and_warms_a_start() -> Outcome {
    let disk = Disk::new();
    std::fs::write(disk.path(), VERSION_1)?;
    assert!(unpacked(VERSION_1).len() > 10);
    let saved = SavedState::read(disk.path())?;
    assert_eq!(Vec::from_iter(saved.keys()), ["configmaps", "pods", "widgets.example.com"]);
    assert_eq!((saved.identity().server(), saved.objects("pods")?.len()), ("https://cluster.example", 3));
    let offline = Cache::offline(saved).load().await?;
    for pod in &offline.store::<Pod>()?.list()? {
        assert_eq!(
            pod.decode()?.spec.as_ref().unwrap().containers[0].image.as_deref(),
            Some("registry.example/app")
        );
        assert_eq!(
            (pod.labels().get("app"), pod.controller().map(|owner| owner.name())),
            (Some("web"), Some("web"))
        );
    }
    let maps = offline.store_named("cm")?;
    assert_eq!(maps.get("a", "one")?.unwrap().field("data.app")?, Some(json!("web")));
    assert_eq!(
        maps.get("a", "bad")?.unwrap().held_json().unwrap_err().kind(),
        DecodeErrorKind::TransformFailed
    );
    assert_eq!(maps.get("b", "two").unwrap_err().kind(), ReadErrorKind::NamespaceNotWatched);
    let widgets = offline.store_named("widget")?.table().await?.rows().list()?;
    assert_eq!(Vec::from_iter(widgets[0].cells().map(|cell| cell.to_string())), ["w", "7"]);

    let api = FakeApi::new();
    api.inject(Fault::refuse());
    let (_cache, pods) =
        synced(Cache::builder(api.client()).entry(Entry::of::<Pod>()).state_file(disk.file())).await;
    assert_eq!(
        (keys(&pods), pods.state()),
        (["a/web-0", "a/web-1", "a/web-2"].map(String::from).into(), State::Stale)
    );
    Ok(())
}

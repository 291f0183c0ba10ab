//! Compares tables and windows with a plain sort of the store, through writes, relists, denials and changes
//! of scope.

use std::collections::BTreeMap;

use fastrand::Rng;
use kubecache::{
    Cache, Listing, Object, ReadError, Scope, Store,
    table::{Column, ColumnType, Comparison, Page, Table, TableQuery},
};
use kubecache_testkit::{FakeApi, Fault};
use kubecache_tests::config_map;

use crate::support::*;

const NAMESPACES: [&str; 3] = ["a", "b", "c"];

fn number(object: &Object, key: &str) -> i64 {
    object.labels().get(key).unwrap().parse().unwrap()
}

#[derive(Clone, Debug)]
struct Question {
    namespace: Option<&'static str>,
    even_only: bool,
    least_x: Option<i64>,
    word: Option<String>,
    sort: Vec<(&'static str, bool)>,
    offset: usize,
    limit: usize,
}

impl Question {
    fn random(dice: &mut Rng) -> Self {
        let is_filtered = dice.bool();
        let mut maybe = || is_filtered && dice.u8(..3) == 0;
        let (in_namespace, even_only, has_least, has_word) = (maybe(), maybe(), maybe(), maybe());
        Self {
            namespace: dice.choice(NAMESPACES).filter(|_| in_namespace),
            even_only,
            least_x: has_least.then(|| dice.i64(0..12)),
            word: has_word.then(|| format!("M-{}", dice.u8(..6))),
            sort: (0..dice.usize(..3)).map(|_| (dice.choice(["x", "y"]).unwrap(), dice.bool())).collect(),
            offset: dice.usize(..8),
            limit: dice.usize(..30),
        }
    }

    fn query(&self, table: &Table) -> TableQuery {
        let mut query = table.rows().allow_gaps().offset(self.offset).limit(self.limit);
        query = self.namespace.into_iter().fold(query, TableQuery::namespace);
        query = self
            .least_x
            .into_iter()
            .fold(query, |query, least| query.filter("x", Comparison::AtLeast, least));
        query = self.word.as_deref().into_iter().fold(query, TableQuery::search);
        query = if self.even_only { query.labels("y in (0,2)") } else { query };
        self.sort.iter().fold(query, |query, &(column, descends)| {
            if descends { query.sort_by_desc(column) } else { query.sort_by(column) }
        })
    }

    /// Every match in order, and the listing that they are from.
    fn plainly(&self, store: &Store) -> (Vec<Object>, Listing) {
        let listing =
            self.namespace.into_iter().fold(store.query(), kubecache::Query::namespace).partial().unwrap();
        let mut objects = listing.to_vec();
        objects.retain(|object| {
            (!self.even_only || number(object, "y") % 2 == 0)
                && self.least_x.is_none_or(|least| number(object, "x") >= least)
                && self.word.as_ref().is_none_or(|word| object.name().contains(&word.to_lowercase()))
        });
        for &(column, descends) in self.sort.iter().rev() {
            objects.sort_by_key(
                |object| if descends { -number(object, column) } else { number(object, column) },
            );
        }
        (objects, listing)
    }

    fn check(&self, page: &Page, store: &Store) {
        let (objects, listing) = self.plainly(store);
        let plain =
            |object: &Object| format!("{} {} {}", object.key(), number(object, "x"), number(object, "y"));
        let shown = page.iter().map(|row| {
            format!("{} {} {}", row.object().key(), row.cell("x").unwrap(), row.cell("y").unwrap())
        });
        let kinds = |gaps: &[ReadError]| {
            Vec::from_iter(gaps.iter().map(|gap| (gap.kind(), gap.namespace().map(String::from))))
        };
        assert_eq!(
            (Vec::from_iter(shown), page.total(), kinds(page.gaps()), page.coverage()),
            (
                objects.iter().skip(self.offset).take(self.limit).map(plain).collect(),
                objects.len(),
                kinds(listing.gaps()),
                listing.coverage()
            ),
            "{self:?}"
        );
    }
}

fn write(api: &FakeApi, dice: &mut Rng) {
    let (namespace, name) = (dice.choice(NAMESPACES).unwrap(), format!("m-{}", dice.u8(..60)));
    let mut map = config_map(namespace, &name, "web");
    map["metadata"]["labels"] =
        serde_json::json!({"x": dice.u8(..12).to_string(), "y": dice.u8(..4).to_string()});
    if dice.u8(..4) > 0 || api.delete("configmaps", namespace, &name).is_err() {
        api.apply(map).unwrap();
    }
}

fn disturb(api: &FakeApi, cache: &Cache, dice: &mut Rng) {
    match dice.u8(..12) {
        0 => {
            api.silence_watches();
            (0..dice.u8(..100)).for_each(|_| write(api, dice));
            cache.relist();
        }
        1 => cache.set_scope("configmaps", Scope::namespaces(dice.choose_multiple(NAMESPACES, 2))).unwrap(),
        2 => cache
            .set_scope(
                "configmaps",
                if dice.bool() { Scope::cluster() } else { Scope::widest_allowed(NAMESPACES) },
            )
            .unwrap(),
        3 => {
            api.inject(Fault::deny().except_namespaces(dice.choose_multiple(NAMESPACES, 2)));
            api.close_watches();
        }
        4 => api.heal(),
        5 => (0..100).for_each(|_| write(api, dice)),
        _ => (0..dice.u8(..5)).for_each(|_| write(api, dice)),
    }
}

#[tokio::test(start_paused = true)]
async fn tables_and_followed_windows_equal_a_plain_sort() -> Outcome {
    let (mut rows_seen, mut gaps_seen, mut compared_in_passing) = (0, 0, 0);
    for seed in 0..12 {
        println!("seed {seed}");
        let (api, dice) = (api_with(&[]), &mut Rng::with_seed(seed));
        (0..60).for_each(|_| write(&api, dice));
        let (cache, store) = start(builder(&api));
        let column =
            |name| Column::from_path(name, ColumnType::Integer, &format!("metadata.labels.{name}")).unwrap();
        let table = store.table_with(["x", "y"].map(column));
        let followed = Question::random(dice);
        let (mut pages, mut on_screen) = (followed.query(&table).follow(), None);
        for _ in 0..40 {
            disturb(&api, &cache, dice);
            // While the table lags behind, it must still show a state that the store really had.
            let mut views = BTreeMap::from([(store.revision(), store.freeze())]);
            for _ in 0..20 {
                tokio::task::yield_now().await;
                views.insert(store.revision(), store.freeze());
                let question = Question::random(dice);
                let page = question.query(&table).list()?;
                if let Some(view) = views.get(&page.revision()).filter(|_| page.revision().is_some()) {
                    question.check(&page, view);
                    compared_in_passing += usize::from(page.revision() != store.revision());
                }
            }
            pass(dice.choice([1, 1, 45]).unwrap()).await;
            let view = loop {
                let view = store.freeze();
                for _ in 0..4 {
                    on_screen = waiting(&mut pages).pop().or(on_screen);
                    tokio::time::sleep(std::time::Duration::from_millis(101)).await;
                }
                if view.revision() == store.revision() {
                    break view;
                }
            };
            followed.check(on_screen.as_ref().unwrap().as_ref().unwrap(), &view);
            let question = Question::random(dice);
            let (page, mut counts) = (question.query(&table).list()?, BTreeMap::new());
            question.check(&page, &view);
            question
                .plainly(&view)
                .0
                .iter()
                .for_each(|object| *counts.entry(number(object, "x").into()).or_insert(0) += 1);
            assert_eq!(BTreeMap::from_iter(question.query(&table).count_by("x")?.to_vec()), counts);
            (rows_seen, gaps_seen) = (rows_seen + page.len(), gaps_seen + page.gaps().len());
        }
    }
    assert!(
        rows_seen > 1000 && gaps_seen > 10 && compared_in_passing > 10,
        "{rows_seen} {gaps_seen} {compared_in_passing}"
    );
    Ok(())
}

//! Every measurement, kept on disk so that one part can be run again alone.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use kubecache_bench::Figures;

use crate::contenders::CLIENT_GO_WAYS;

pub(crate) struct Samples {
    file: PathBuf,
    /// By `row/contender/figure`.
    values: BTreeMap<String, Vec<f64>>,
}

impl Samples {
    pub(crate) fn load(file: PathBuf) -> Self {
        let values = std::fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Self { file, values: values.unwrap_or_default() }
    }

    /// The first run of a measurement replaces its earlier samples.
    pub(crate) fn record(&mut self, name: &str, run: usize, figures: Figures) -> Result<()> {
        eprintln!("{name} {run}: {figures:.3?}");
        for (figure, value) in figures {
            let values = self.values.entry(format!("{name}/{figure}")).or_default();
            values.truncate(run);
            values.push(value);
        }
        std::fs::create_dir_all(self.file.with_file_name(""))?;
        Ok(std::fs::write(&self.file, serde_json::to_vec(&self.values)?)?)
    }

    pub(crate) fn largest(&self, name: &str) -> Option<f64> {
        self.values.get(name)?.iter().copied().max_by(f64::total_cmp)
    }

    /// Where client-go was measured with each way to list, its figure is that of the best way for this figure.
    pub(crate) fn median(&self, name: &str) -> Option<f64> {
        let of_way = |way| self.plain_median(&name.replacen("/client-go/", &format!("/client-go/{way}/"), 1));
        CLIENT_GO_WAYS
            .into_iter()
            .filter_map(of_way)
            .min_by(f64::total_cmp)
            .or_else(|| self.plain_median(name))
    }

    fn plain_median(&self, name: &str) -> Option<f64> {
        let mut values = self.values.get(name)?.clone();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    }
}

//! Finds and merges kubeconfig files. They stay untyped JSON until one entry is picked, so that a malformed
//! entry that is not used causes no error.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use kubecache_yaml::internal as yaml;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::{ConnectError, environment::Environment};

const MAX_BYTES: usize = 16 << 20;
const PATH_FIELDS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// The merged kubeconfig files. If several entries have the same name, the first wins.
pub(super) struct Files {
    /// The files that were read.
    paths: Vec<PathBuf>,
    /// The files in `$KUBECONFIG` that do not exist.
    missing: Vec<PathBuf>,
    /// Each YAML document, with the absolute path of its file.
    documents: Vec<(Value, PathBuf)>,
}

impl Files {
    /// The named file, or else those of `$KUBECONFIG` that exist, or else `~/.kube/config` if it does.
    pub(super) fn read(named: Option<PathBuf>, environment: &Environment) -> Result<Self, ConnectError> {
        let (paths, missing) = match (named, environment.os_variable("KUBECONFIG")) {
            (Some(path), _) => (vec![path], Vec::new()),
            (None, Some(list)) => {
                let listed = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
                listed.partition(|path| !is_missing(path))
            }
            (None, None) => {
                let usual = environment.home().map(|home| home.join(".kube/config"));
                (usual.into_iter().filter(|path| path.exists()).collect(), Vec::new())
            }
        };
        let mut documents = Vec::new();
        for path in &paths {
            let found = read_text(path).and_then(|text| parse(&text)).map_err(|problem| {
                ConnectError::kubeconfig(format_args!("kubeconfig {}: {problem}", path.display()))
            })?;
            let file = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            documents.extend(found.into_iter().map(|document| (document, file.clone())));
        }
        Ok(Self { paths, missing, documents })
    }

    pub(super) fn check_one_exists(&self) -> Result<(), ConnectError> {
        match (self.paths.first(), self.missing.first()) {
            (Some(_), _) => Ok(()),
            (None, Some(path)) => Err(ConnectError::kubeconfig(format_args!(
                "kubeconfig {}: it cannot be read (there is no such file); check KUBECONFIG",
                path.display()
            ))),
            (None, None) => {
                Err(ConnectError::kubeconfig("there is no kubeconfig; name one, or set KUBECONFIG"))
            }
        }
    }

    pub(super) fn current_context(&self) -> Option<String> {
        self.documents
            .iter()
            .map(|(document, _)| text(&document["current-context"]))
            .find(|name| !name.is_empty())
    }

    fn entries(&self, what: &str) -> impl Iterator<Item = (String, &Value, &Path)> {
        self.documents.iter().flat_map(move |(document, file)| {
            let entries = document[format!("{what}s")].as_array().into_iter().flatten();
            entries.map(move |entry| (text(&entry["name"]), &entry[what], file.as_path()))
        })
    }

    /// Finds a `context`, `cluster` or `user` by name. Returns it with empty fields removed and paths made
    /// absolute, together with the file that it is in.
    pub(super) fn find(&self, what: &str, name: &str) -> Result<(Value, &Path), String> {
        let Some((_, entry, file)) = self.entries(what).find(|(found, ..)| found == name) else {
            let names: Vec<_> = self.entries(what).map(|(name, ..)| name).take(10).collect();
            let remedy =
                if names.is_empty() { "add one".into() } else { format!("it has {}", names.join(", ")) };
            return Err(format!("there is no {what} `{name}`; {remedy}"));
        };
        if !entry.is_object() && !entry.is_null() {
            return Err(format!(
                "{what} `{name}` is of the wrong type; write its fields as `key: value`, with no dash"
            ));
        }
        let beside_file = |path: &Value| Value::from(file.with_file_name(text(path)).to_string_lossy());
        let mut fields = entry.as_object().cloned().unwrap_or_default();
        tidy(&mut fields);
        for (key, value) in &mut fields {
            if PATH_FIELDS.contains(&key.as_str()) {
                // Catch PEM data in a path field, because an error about that path would print the private
                // key. The second prefix is the first one in base64.
                if ["-----BEGIN", "LS0tLS1CRUdJT"].iter().any(|start| text(value).starts_with(start)) {
                    return Err(format!(
                        "{what} `{name}` has a file's contents in {key}; put them, in base64, in {key}-data"
                    ));
                }
                *value = beside_file(value);
            }
        }
        if let Some(Value::Object(plugin)) = fields.get_mut("exec") {
            tidy(plugin);
            // Only a command with a path separator is relative to the kubeconfig. A bare name is looked up on
            // PATH.
            if let Some(command) =
                plugin.get_mut("command").filter(|it| text(it).contains(std::path::is_separator))
            {
                *command = beside_file(command);
            }
        }
        if let Some(Value::Object(provider)) = fields.get_mut("auth-provider") {
            tidy(provider);
            if let Some(Value::Object(config)) = provider.get_mut("config") {
                tidy(config);
            }
        }
        Ok((fields.into(), file))
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", "))
    }
}

/// An unreadable file does not count as missing, because skipping it could select another cluster.
fn is_missing(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    yaml::read_text(path, MAX_BYTES)
}

pub(super) fn parse(text: &str) -> Result<Vec<Value>, String> {
    let documents = yaml::documents::<Value>(yaml::unmarked(text), |options| {
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    });
    // The parser's message may quote a token.
    let documents = documents.map_err(|(line, _)| {
        let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
        format!("it is not valid YAML{place}; check the indentation and quotes there")
    })?;
    if documents.iter().any(|document| !document.is_object() && !document.is_null()) {
        return Err("it has no clusters, users or contexts; check that it is the right file".into());
    }
    Ok(documents)
}

/// Removes empty fields, which Go treats as absent. Also turns numbers into strings, because no field of a
/// kubeconfig is a number.
fn tidy(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null() && value != "");
    for value in fields.values_mut().filter(|value| value.is_number()) {
        *value = text(value).into();
    }
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => String::new(),
    }
}

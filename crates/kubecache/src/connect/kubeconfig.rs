//! Picks one context out of kubeconfig files, and hands only that to kube.

use std::path::{Path, PathBuf};

use kube_client::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use super::ConnectError;
use crate::yaml;

const MAX_BYTES: usize = 16 << 20;
const PATH_FIELDS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// Those of `$KUBECONFIG` that exist, or its first for the error; or else `~/.kube/config` if it exists.
pub(super) fn default_paths() -> Vec<PathBuf> {
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut named: Vec<_> =
        std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    if named.is_empty() {
        return std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .filter(|path| path.exists())
            .into_iter()
            .collect();
    }
    if named.iter().any(|path| path.exists()) {
        named.retain(|path| path.exists());
    }
    named
}

/// Documents with their folders. Of entries with one name, the first wins.
struct Merged(Vec<(Value, PathBuf)>);

pub(super) async fn load(paths: &[PathBuf], context: Option<&str>) -> Result<Config, ConnectError> {
    let mut merged = Merged(Vec::new());
    for path in paths {
        merged
            .read(path)
            .map_err(|problem| ConnectError::new(format!("kubeconfig {}: {problem}", path.display())))?;
    }
    let files = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    let fail = |problem: String| ConnectError::new(format!("kubeconfig {files}: {problem}"));
    let (kubeconfig, has_proxy) = merged.select(context).map_err(fail)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .map_err(|error| fail(format!("{error}; check the cluster's server and certificates")))?;
    if !has_proxy {
        // kube takes it from the environment whatever NO_PROXY says.
        config.proxy_url = None;
    }
    Ok(config)
}

impl Merged {
    fn read(&mut self, path: &Path) -> Result<(), String> {
        let text = yaml::read_text(path, MAX_BYTES)?;
        let documents = yaml::documents::<Value>(yaml::unmarked(&text), |options| {
            options.duplicate_keys = DuplicateKeyPolicy::LastWins;
            options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
        });
        // The parser's message may quote a token.
        let documents = documents.map_err(|(line, _)| {
            let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
            format!("it is not valid YAML{place}; check the indentation and quotes there")
        })?;
        let folder = std::path::absolute(path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_default();
        self.0.extend(documents.into_iter().map(|document| (document, folder.clone())));
        Ok(())
    }

    fn entries(&self, what: &str) -> impl Iterator<Item = (String, &Value, &Path)> {
        self.0.iter().flat_map(move |(document, folder)| {
            let entries = document[format!("{what}s")].as_array().into_iter().flatten();
            entries.map(move |entry| (text(&entry["name"]), &entry[what], folder.as_path()))
        })
    }

    /// The entry without its empty fields, and with absolute paths.
    fn find(&self, what: &str, name: &str) -> Result<Value, String> {
        let Some((_, entry, folder)) = self.entries(what).find(|(found, ..)| found == name) else {
            let names: Vec<_> = self.entries(what).map(|(name, ..)| name).take(10).collect();
            let remedy =
                if names.is_empty() { "add one".into() } else { format!("it has {}", names.join(", ")) };
            return Err(format!("there is no {what} `{name}`; {remedy}"));
        };
        let mut fields = entry.as_object().cloned().unwrap_or_default();
        fields.retain(|key, value| key != "extensions" && !value.is_null() && value != "");
        for (key, value) in &mut fields {
            if PATH_FIELDS.contains(&key.as_str()) {
                *value = json!(folder.join(text(value)));
            } else if value.is_number() {
                *value = json!(text(value));
            } else if let Some(command) =
                value.get_mut("command").filter(|command| text(command).contains(std::path::is_separator))
            {
                *command = json!(folder.join(text(command)));
            }
        }
        Ok(fields.into())
    }

    /// A kubeconfig of one context, and whether its cluster names a proxy.
    fn select(&self, context: Option<&str>) -> Result<(Kubeconfig, bool), String> {
        let current = self
            .0
            .iter()
            .map(|(document, _)| text(&document["current-context"]))
            .find(|name| !name.is_empty());
        let name = context
            .map(Into::into)
            .or(current)
            .ok_or("it has no current context; set one, or name the context")?;
        let context = self.find("context", &name)?;
        let cluster = self.find("cluster", &text(&context["cluster"]))?;
        let user = match text(&context["user"]).as_str() {
            "" => json!({}),
            user => self.find("user", user)?,
        };
        let server = text(&cluster["server"]).parse::<http::Uri>().ok();
        if !server.is_some_and(|server| matches!(server.scheme_str(), Some("http" | "https"))) {
            return Err(format!(
                "the cluster of context `{name}` has no usable server; write a URL such as https://host:6443"
            ));
        }
        let has_proxy = cluster.get("proxy-url").is_some();
        let kubeconfig = serde_json::from_value(json!({
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only", "namespace": context["namespace"]}}],
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": user}],
        }));
        // serde's message would quote the value.
        let problem = format!(
            "the user or cluster of context `{name}` has a field of the wrong type; compare it with a working one"
        );
        Ok((kubeconfig.map_err(|_| problem)?, has_proxy))
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => String::new(),
    }
}

//! Writes the kubeconfig that clients use. It only ever replaces an empty file, or one that `serve` wrote
//! earlier.

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::credentials::{Credentials, TOKEN_PREFIX};
use crate::Failure;

const NAME: &str = "kubecache";
/// A file larger than this is not ours, which is under 2 KB.
const LARGEST: u64 = 64 << 10;

/// Whether `serve` wrote this kubeconfig, and nobody has merged another cluster, user or context into it.
fn is_ours(text: &[u8]) -> bool {
    let config = serde_saphyr::from_slice::<Value>(text).unwrap_or_default();
    let has_only_ours = |list: &str| config[list][0]["name"] == NAME && config[list][1].is_null();
    ["clusters", "users", "contexts"].into_iter().all(has_only_ours)
        && config["users"][0]["user"]["token"].as_str().is_some_and(|token| token.starts_with(TOKEN_PREFIX))
}

pub(super) fn check_replaceable(path: &Path) -> Result<(), Failure> {
    let is_replaceable = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        Err(error) => return Err(unwritable(path, &error)),
        // An empty file is what `mktemp` leaves.
        Ok(file) => {
            file.is_file()
                && file.len() <= LARGEST
                && fs::read(path).is_ok_and(|text| text.is_empty() || is_ours(&text))
        }
    };
    is_replaceable.then_some(()).ok_or_else(|| {
        Failure::usage(format_args!(
            "{} exists, and is no kubeconfig that serve has written; give --write-kubeconfig another path",
            path.display()
        ))
    })
}

pub(super) fn write(
    path: &Path,
    address: SocketAddr,
    credentials: &Credentials,
    namespace: &str,
) -> Result<(), Failure> {
    let cluster = json!({
        "server": format!("https://{address}"),
        "certificate-authority-data": BASE64_STANDARD.encode(&credentials.authority_pem),
    });
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": NAME,
        "clusters": [{"name": NAME, "cluster": cluster}],
        "users": [{"name": NAME, "user": {"token": credentials.token}}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME, "namespace": namespace}}],
    });
    // Check again: connecting may have taken a while, and another file may have appeared meanwhile.
    check_replaceable(path)?;
    let replace = || {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // The temporary file has mode 0600 from the start, and renaming it means that no client reads half a
        // file.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{config:#}")?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    };
    replace().map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::usage(format_args!(
        "cannot write {} ({error}); choose a folder that exists and is yours",
        path.display()
    ))
}

//! Checks that others can depend on single crates, and install the command.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub(crate) const LIBRARIES: [&str; 16] = [
    "kubecache-diagnostics",
    "kubecache-yaml",
    "kubecache-connect",
    "kubecache-codec",
    "kubecache-store",
    "kubecache-fanout",
    "kubecache-sync",
    "kubecache-lister",
    "kubecache-informer",
    "kubecache-controller",
    "kubecache-table",
    "kubecache-graph",
    "kubecache-persist",
    "kubecache-server",
    "kubecache-testkit",
    "kubecache",
];

/// What each crate must never pull in, however indirectly.
const NEVER: [(&str, &[&str]); 16] = [
    ("kubecache-yaml", &["kube-core", "tokio"]),
    (
        "kubecache-connect",
        &["kubecache-store", "kubecache-codec", "kubecache-lister", "aws-lc-rs", "openssl"],
    ),
    ("kubecache-diagnostics", &["kube-core", "k8s-openapi", "tokio", "kubecache-codec"]),
    ("kubecache-codec", &["kube-core", "k8s-openapi", "tokio", "kubecache-store"]),
    ("kubecache-store", &["kube-core", "k8s-openapi", "tokio"]),
    ("kubecache-fanout", &["kube-core", "http", "kubecache-sync"]),
    ("kubecache-sync", &["kube-core", "http", "kubecache-store", "kubecache-codec"]),
    ("kubecache-lister", &["kubecache-fanout", "kubecache-sync", "rustls", "openssl"]),
    ("kubecache-informer", &["kubecache", "kube-runtime", "rustls", "openssl"]),
    ("kubecache-controller", &["kubecache", "kubecache-lister", "kube-runtime", "rustls", "openssl"]),
    ("kubecache-table", &["kube-core", "k8s-openapi", "http"]),
    ("kubecache-graph", &["kube-core", "k8s-openapi", "tokio"]),
    ("kubecache-persist", &["kube-core", "k8s-openapi", "tokio"]),
    ("kubecache-server", &["kubecache", "kubecache-connect", "rustls", "openssl"]),
    ("kubecache-testkit", &["kubecache", "rustls", "openssl"]),
    (
        "kubecache",
        &[
            "kubecache-testkit",
            "kubecache-connect",
            "kubecache-controller",
            "kubecache-table",
            "kubecache-graph",
            "kubecache-persist",
            "kubecache-server",
            "kubecache-yaml",
            "kube-runtime",
            "rustls",
            "openssl",
        ],
    ),
];

const PUBLISHED: [&str; 8] = [
    "--workspace",
    "--exclude=xtask",
    "--exclude=kubecache-bench",
    "--exclude=kubecache-tests",
    "--exclude=kubecache-fuzz",
    "--exclude=kubecache-examples",
    "--exclude=kubecache-compatibility",
    "--allow-dirty",
];

pub(crate) fn check_alone(sh: &Shell) -> Result<()> {
    for (name, forbidden) in NEVER {
        let tree = cmd!(sh, "cargo tree --locked -p {name} --edges normal --prefix none").quiet().read()?;
        let found =
            tree.lines().filter_map(|line| line.split(' ').next()).find(|used| forbidden.contains(used));
        ensure!(found.is_none(), "{name} depends on {}; see docs/architecture.md", found.unwrap_or_default());
    }
    for name in LIBRARIES {
        cmd!(sh, "cargo clippy --locked -p {name} -- -D warnings").run()?;
    }
    // These features have code for restricted views, and must also build without that feature.
    cmd!(sh, "cargo clippy --locked -p kubecache --features controller,graph,table -- -D warnings").run()?;
    cmd!(sh, "cargo clippy --locked -p kubecache --all-features -- -D warnings").run()?;
    cmd!(sh, "cargo package --quiet --no-verify {PUBLISHED...}").run()?;
    check_outside(sh)
}

/// Builds projects outside the repository, which get neither its Cargo configuration nor its choice of
/// features.
fn check_outside(sh: &Shell) -> Result<()> {
    let on_the_facade = (
        "kubecache",
        "k8s-openapi = { version = '0.29', features = ['earliest'] }\n\
         kube-client = { version = '5.3', default-features = false, features = ['client', 'rustls-tls', 'ring'] }",
        "pub fn cache(client: kube_client::Client) -> Result<kubecache::Cache, kubecache::SetupError> {
            kubecache::Cache::builder(client).entry(kubecache::Entry::of::<k8s_openapi::api::core::v1::Pod>()).build()
        }",
    );
    let on_the_store = (
        "kubecache-store",
        "",
        "pub fn is_selector(text: &str) -> bool { text.parse::<kubecache_store::Selector>().is_ok() }",
    );
    for (name, more, code) in [on_the_facade, on_the_store] {
        let (dir, path) = (sh.create_temp_dir()?, xtask::root().join("crates").join(name));
        let _inside = sh.push_dir(dir.path());
        let package = "[package]\nname = 'outside'\nedition = '2021'\n[dependencies]";
        sh.write_file(
            "Cargo.toml",
            format!("{package}\n{name} = {{ path = '{}' }}\n{more}\n", path.display()),
        )?;
        sh.write_file("src/lib.rs", code)?;
        sh.copy_file(xtask::root().join("Cargo.lock"), "Cargo.lock")?;
        cmd!(sh, "cargo check --quiet")
            .env_remove("K8S_OPENAPI_ENABLED_VERSION")
            .env("CARGO_TARGET_DIR", xtask::target().join("outside"))
            .run()?;
    }
    Ok(())
}

/// Builds every package from its archive, and installs the command from the path and from git's `HEAD`.
pub(crate) fn package_and_install(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo package --locked {PUBLISHED...}").run()?;
    let (path, url) =
        (xtask::root().join("crates/kubecache-cli"), format!("--git=file://{}", xtask::root().display()));
    for source in [vec![format!("--path={}", path.display())], vec![url, "kubecache-cli".into()]] {
        let dir = sh.create_temp_dir()?;
        let (root, _elsewhere) = (dir.path(), sh.push_dir(dir.path()));
        cmd!(sh, "cargo install --quiet --locked --debug --root {root} {source...}")
            .env_remove("K8S_OPENAPI_ENABLED_VERSION")
            .env("CARGO_TARGET_DIR", xtask::target().join("outside"))
            .run()?;
        cmd!(sh, "{root}/bin/kubecache sync --demo=100").ignore_stdout().run()?;
    }
    Ok(())
}

//! Credential plugins that fail, at the start or during a renewal. A fake server stands behind TLS, since an
//! `http://` one gets no credentials.

use std::path::PathBuf;

use anyhow::Result;
use kubecache_testkit::Fault;
use kubecache_tests::{
    Greeting, Program, Relay, http_get,
    pki::{Certificate, Pki},
};
use serde_json::json;

use crate::{BINARY, Server, run_with};

const GOOD: &str = r#"echo '{"status": {"token": "planted-good"}}'"#;

/// Shell scripts that all print `planted`, each with the error that it should cause.
const FAILURES: [(&str, &str); 12] = [
    (r#"echo '{"status": {"token": "planted"}}'; exit 1"#, "exit status: 1"),
    (r#"echo '{"status": {"token": "planted"}}'; kill -9 $$"#, "signal: 9"),
    (r#"echo '{"status": {"token": "planted"}}'; sleep 600"#, "has not answered within 3s"),
    ("yes planted", "more than 1 MiB"),
    ("echo planted", "printed no credential"),
    (r#"printf '{"status": {"token": "planted\377'"#, "printed no credential"),
    (r#"echo '{"status": "planted"}'"#, "printed no credential"),
    (
        r#"echo '{"apiVersion": "planted", "status": {"token": "planted"}}'"#,
        "not in the kubeconfig's apiVersion",
    ),
    (r#"printf %s '{"status": {"token": "planted\nplanted"}}'"#, "line break"),
    (r#"echo '{"status": {"token": "planted", "expirationTimestamp": "planted"}}'"#, "RFC 3339"),
    (r#"echo '{"status": {"clientKeyData": "planted"}}'"#, "only one of"),
    (
        r#"echo '{"status": {"clientKeyData": "planted", "clientCertificateData": "planted"}}'"#,
        "no PEM certificate",
    ),
];

struct BehindTls {
    server: Server,
    pki: Pki,
    _front: Relay,
}

impl BehindTls {
    fn new() -> Result<Self> {
        let (server, pki) = (Server::new()?, Pki::new()?);
        pki.issue(Certificate::new("front", None, "subjectAltName=IP:127.0.0.1"))?;
        let behind = server.listening.url().trim_start_matches("http://").parse()?;
        let front = server.runtime.block_on(Relay::start(behind, Greeting::None, Some((&pki, "front"))))?;
        let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [pki.path("plugin")]});
        let kubeconfig = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": {"server": format!("https://{}", front.address), "certificate-authority": "front.crt"}}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
        });
        std::fs::write(pki.path("kubeconfig"), kubeconfig.to_string())?;
        Ok(Self { server, pki, _front: front })
    }

    fn set_plugin(&self, script: &str) -> Result<PathBuf> {
        std::fs::write(
            self.pki.path("next"),
            format!("cd '{}'; echo >> runs\n{script}", self.pki.dir().display()),
        )?;
        std::fs::rename(self.pki.path("next"), self.pki.path("plugin"))?;
        Ok(self.pki.path("kubeconfig"))
    }

    fn watch(&self) -> Result<Program> {
        let kubeconfig = self.set_plugin(GOOD)?.display().to_string();
        let args = "watch cm -n default -vv -o json --listen 0 --timeout 3s --kubeconfig".split(' ');
        Program::start(BINARY, args.chain([kubeconfig.as_str()]))
    }

    fn refuse_once(&self) {
        self.server.api.inject(Fault::status(401).times(1));
        self.server.api.close_watches();
    }
}

#[test]
fn what_a_failing_plugin_prints_appears_nowhere_at_the_start() -> Result<()> {
    let setup = BehindTls::new()?;
    for (script, words) in FAILURES {
        // This returns only once nothing holds stderr open, which proves that a hanging plugin was killed.
        let ran = run_with(&setup.set_plugin(script)?, "get cm -vv --timeout 3s");
        assert!(
            ran.code == 1 && ran.err.contains(words) && ran.err.contains("https://127.0.0.1:"),
            "{}",
            ran.err
        );
        assert!(!(ran.out + &ran.err).contains("planted"), "{}", ran.err);
    }
    Ok(())
}

#[test]
fn nor_during_a_renewal_and_watch_recovers_with_the_plugin() -> Result<()> {
    let fail_and_recover = |script, words| {
        let setup = BehindTls::new()?;
        let mut watch = setup.watch()?;
        let address = watch.served_address()?;
        watch.line_with("\"ready\"")?;
        assert_eq!(setup.pki.read("runs")?, "\n", "it runs once at the start");
        setup.set_plugin(script)?;
        setup.refuse_once();
        watch.line_with(words)?;
        let served =
            http_get(address.trim(), "/status", "")?.1 + &http_get(address.trim(), "/metrics", "")?.1;
        setup.set_plugin(GOOD)?;
        watch.line_with("\"ready\"")?;
        let all = served + watch.seen();
        assert!(all.contains("\"stale\"") && !all.contains("planted"), "{all}");
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let runs = FAILURES.map(|(script, words)| scope.spawn(move || fail_and_recover(script, words)));
        runs.into_iter().try_for_each(|run| run.join().unwrap())
    })
}

#[test]
fn a_plugin_that_hangs_in_a_renewal_ends_with_the_command() -> Result<()> {
    let setup = BehindTls::new()?;
    let mut watch = setup.watch()?;
    watch.line_with("\"ready\"")?;
    setup.set_plugin("echo hanging >&2; exec sleep 600")?;
    setup.refuse_once();
    watch.line_with("hanging")?;
    assert_eq!(watch.interrupt()?, Some(0));
    Ok(())
}

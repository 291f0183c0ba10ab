//! Gives each kubeconfig to kubectl and to kubecache, against a real server, and compares who they
//! authenticate as. No user here has any rights, so the server's 403 names the user and the namespace.

use std::{collections::BTreeMap, path::Path, process::Command};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use kubecache_tests::{
    Greeting, Relay,
    pki::{Certificate, P521, Pki},
};
use serde_json::{Value, json};
use xtask::{cluster::Cluster, tools::Tools};

use crate::BINARY;

#[derive(Clone, Copy, Debug)]
enum Expected {
    /// Both authenticate as this `user` or `user in namespace`.
    Both(&'static str),
    /// Both fail, and kubecache says this.
    Neither(&'static str),
    /// Only kubecache succeeds, which the manual documents.
    OnlyKubecache(&'static str),
    /// Only kubectl succeeds, which the manual documents. kubecache fails with this message.
    OnlyKubectl(&'static str),
}
use Expected::*;

#[derive(Clone)]
struct Case {
    name: &'static str,
    expected: Expected,
    /// Merged into a cluster that works. Null removes a field.
    cluster: Value,
    user: Value,
    context: Value,
    args: &'static str,
    variables: BTreeMap<&'static str, String>,
}

fn case(name: &'static str, expected: Expected) -> Case {
    let (cluster, user, context) = (json!({}), json!({"token": "user-0-token"}), json!({}));
    Case { name, expected, cluster, user, context, args: "", variables: BTreeMap::new() }
}

impl Case {
    fn cluster(self, cluster: Value) -> Self {
        Self { cluster, ..self }
    }

    fn user(self, user: Value) -> Self {
        Self { user, ..self }
    }

    fn args(self, args: &'static str) -> Self {
        Self { args, ..self }
    }

    fn variable(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.insert(name, value.into());
        self
    }
}

/// The server picks each of these certificates for the name `NAME.test`.
const SERVER_CERTIFICATES: [&str; 14] = [
    "under-clients-ca",
    "too-deep",
    "deep",
    "pinned",
    "x509",
    "expired",
    "clients-only",
    "p521",
    "under-p521",
    "under-pinned",
    "under-old",
    "signed",
    "signed-ca",
    "v1",
];

fn make_certificates() -> Result<Pki> {
    let pki = Pki::new()?;
    let named = |name: &str| format!("subjectAltName=DNS:{name}.test");
    let server = |name, issuer, more: &str, adjust: fn(Certificate<'_>) -> Certificate<'_>| {
        pki.issue(adjust(Certificate::new(name, issuer, &format!("{}\n{more}", named(name)))))
    };
    pki.issue(Certificate { days: 0, ..Certificate::authority("old-ca") })?;
    pki.issue(Certificate { key: P521, ..Certificate::authority("p521-ca") })?;
    for name in ["ca", "other-ca"] {
        pki.issue(Certificate::authority(name))?;
    }
    server("expired", None, "", |it| Certificate { days: 0, ..it })?;
    server("pinned", Some("ca"), "basicConstraints=CA:FALSE", |it| it)?;
    server("clients-only", None, "extendedKeyUsage=clientAuth", |it| it)?;
    server("p521", Some("ca"), "", |it| Certificate { key: P521, ..it })?;
    server("under-p521", Some("p521-ca"), "", |it| it)?;
    server("under-pinned", Some("pinned"), "", |it| it)?;
    server("under-old", Some("old-ca"), "", |it| it)?;
    let limited =
        |name, limit| pki.issue(Certificate::new(name, None, &format!("basicConstraints=CA:TRUE{limit}")));
    limited("clients-ca", "\nextendedKeyUsage=clientAuth")?;
    server("under-clients-ca", Some("clients-ca"), "", |it| it)?;
    for (leaf, root, limit) in [("too-deep", "flat-ca", ",pathlen:0"), ("deep", "tall-ca", ",pathlen:1")] {
        limited(root, limit)?;
        pki.issue(Certificate { issuer: Some(root), ..Certificate::authority("middle") })?;
        server(leaf, Some("middle"), "", |it| it)?;
        let chain = pki.read(&format!("{leaf}.crt"))? + &pki.read("middle.crt")?;
        std::fs::write(pki.path(&format!("{leaf}.crt")), chain)?;
    }
    server("signed", Some("ca"), "", |it| it)?;
    server("signed-ca", Some("ca"), "basicConstraints=CA:TRUE", |it| it)?;
    pki.issue_v1("v1", "ca")?;
    pki.openssl(&format!(
        "req -x509 -nodes -newkey rsa:2048 -subj /CN=x509 -addext {} -keyout x509.key -out x509.crt",
        named("x509")
    ))?;
    pki.issue(Certificate::new("proxy", Some("ca"), "subjectAltName=IP:127.0.0.1"))?;

    let client = |name| Certificate::new(name, Some("ca"), "extendedKeyUsage=clientAuth");
    pki.issue(client("ann"))?;
    pki.issue(Certificate { key: P521, ..client("bob") })?;
    pki.issue(Certificate { key: "-newkey ed25519", ..client("eve") })?;
    pki.issue(Certificate { key: "-newkey rsa:1024", ..client("weak") })?;
    pki.issue(Certificate { issuer: Some("other-ca"), ..client("stranger") })?;
    for (file, text) in [
        ("index", ""),
        ("authority.ext", "basicConstraints=CA:TRUE"),
        (
            "ca.cnf",
            "[ca]\ndefault_ca=ca\ndatabase=index\nserial=serial\nrand_serial=yes\npolicy=any\n[any]\ncommonName=supplied",
        ),
    ] {
        std::fs::write(pki.path(file), text)?;
    }
    pki.openssl(
        "ca -batch -config ca.cnf -selfsign -keyfile ca.key -in ca.csr -md sha256 -outdir . -notext -out ancient.crt \
         -startdate 00010101000000Z -enddate 20990101000000Z -extfile authority.ext",
    )?;
    pki.openssl("ec -in bob.key -out bob-sec1.key")?;
    pki.openssl("pkey -in ann.key -aes128 -passout pass:hunter2 -out ann-locked.key")?;
    for (name, text) in
        [("token", "user-1-token\n"), ("empty", ""), ("plugin", "#!/bin/sh\nprintf %s \"$REPLY\"\n")]
    {
        std::fs::write(pki.path(name), text)?;
    }
    Command::new("chmod").arg("+x").arg(pki.path("plugin")).status()?;
    Ok(pki)
}

/// Encodes a file as the `base64` command does, with line breaks.
fn wrapped(path: &Path) -> Result<String> {
    let text = BASE64_STANDARD.encode(std::fs::read(path)?);
    Ok(text.as_bytes().chunks(76).map(|line| String::from_utf8_lossy(line) + "\n").collect())
}

fn credential_cases(pki: &Pki) -> Result<Vec<Case>> {
    let certificate = |name: &str, key: &str| json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{key}.key")});
    let data = json!({
        "client-certificate-data": wrapped(&pki.path("ann.crt"))?, "client-key-data": wrapped(&pki.path("ann.key"))?,
    });
    let admin_as = |more| merged(json!({"token": "admin-token"}), more);
    Ok(vec![
        case("a token", Both("user-0")),
        case("a wrong token", Neither("does not accept the credentials")).user(json!({"token": "hunter2"})),
        case("a token of two lines", Neither("line break")).user(json!({"token": "hunter2\nhunter2"})),
        case("a token file with a newline", Both("user-1")).user(json!({"tokenFile": "token"})),
        case("the file wins", Both("user-1")).user(json!({"tokenFile": "token", "token": "user-0-token"})),
        case("unless it is missing", Both("user-0"))
            .user(json!({"tokenFile": "gone", "token": "user-0-token"})),
        case("a missing token file", Neither("gone: it cannot be read")).user(json!({"tokenFile": "gone"})),
        case("an empty token file", Neither("is empty")).user(json!({"tokenFile": "empty"})),
        case("a token and a password", Neither("has both a token and"))
            .user(json!({"token": "user-0-token", "username": "me", "password": "hunter2"})),
        case("certificate files", Both("ann")).user(certificate("ann", "ann")),
        case("base64 with line breaks", Both("ann")).user(data.clone()),
        case("data and files", OnlyKubecache("ann")).user(merged(data.clone(), certificate("bob", "bob"))),
        case("no base64", Neither("client-key-data is not base64"))
            .user(merged(data, json!({"client-key-data": "hunter2!"}))),
        case("X.509 v1", Both("v1")).user(certificate("v1", "v1")),
        case("P-521", Both("bob")).user(certificate("bob", "bob")),
        case("P-521 in SEC 1", Both("bob")).user(certificate("bob", "bob-sec1")),
        case("Ed25519", Both("eve")).user(certificate("eve", "eve")),
        case("RSA-1024", OnlyKubectl("neither RSA of 2048")).user(certificate("weak", "weak")),
        case("another's key", Neither("does not belong")).user(certificate("ann", "stranger")),
        case("an encrypted key", Neither("is encrypted")).user(certificate("ann", "ann-locked")),
        case("a key for its path", Neither("in client-key-data"))
            .user(json!({"client-certificate": "ann.crt", "client-key": "-----BEGIN hunter2"})),
        case("a stray dash", Neither("wrong type")).user(json!([{"token": "hunter2"}])),
        case("no key", Neither("has no key")).user(json!({"client-certificate": "ann.crt"})),
        case("a missing key", Neither("gone.key cannot be read")).user(certificate("ann", "gone")),
        case("an unknown issuer", Neither("does not accept the credentials"))
            .user(certificate("stranger", "stranger")),
        case("a certificate and a token", Both("ann"))
            .user(merged(certificate("ann", "ann"), json!({"token": "user-0-token"}))),
        case("azure", Neither("kubelogin")).user(json!({"auth-provider": {"name": "azure"}})),
        case("as", Both("dev"))
            .user(admin_as(json!({"as": "dev", "as-uid": "7", "as-user-extra": {"a/b": ["c"]}}))),
        case("--as", Both("zoë"))
            .user(admin_as(json!({"as": "dev"})))
            .args("--as zoë --as-group a --as-group b"),
        case("--as-group alone", Neither("only be impersonated with a user"))
            .user(admin_as(json!({})))
            .args("--as-group a"),
        case("as-uid alone", Neither("only be impersonated with a user"))
            .user(admin_as(json!({"as-uid": "7"}))),
        Case { context: json!({"namespace": "shop"}), ..case("a namespace", Both("user-0 in shop")) },
        Case { context: json!({"namespace": false}), ..case("namespace: no", Neither("wrong type")) },
        case("an unknown context", Neither("there is no context `prod`")).args("--context prod"),
    ])
}

fn plugin_cases(pki: &Pki) -> Result<Vec<Case>> {
    const V1: &str = "client.authentication.k8s.io/v1";
    let reply = |status: Value| json!({"apiVersion": V1, "kind": "ExecCredential", "status": status});
    let printing = |reply: &str, more: Value| {
        let plugin = json!({"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never", "env": [{"name": "REPLY", "value": reply}]});
        json!({"exec": merged(plugin, more)})
    };
    let token = reply(json!({"token": "user-2-token"})).to_string();
    let (working, failing) = (printing(&token, json!({})), printing(&token, json!({"command": "false"})));
    let with_status = |status| printing(&reply(status).to_string(), json!({}));
    let checking = |test: &str, more: Value| {
        let script =
            format!("printf %s \"$KUBERNETES_EXEC_INFO\" | grep -q '{test}' && printf %s \"$REPLY\"");
        printing(&token, merged(json!({"command": "sh", "args": ["-c", script]}), more))
    };
    let extension = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "mine"}}]);
    let beta = json!({"apiVersion": format!("{V1}beta1"), "interactiveMode": null});
    Ok(vec![
        case("a plugin beside the kubeconfig", Both("user-2")).user(working.clone()),
        case("a plugin's certificate", Both("bob")).user(with_status(
            json!({"clientCertificateData": pki.read("bob.crt")?, "clientKeyData": pki.read("bob.key")?}),
        )),
        case("a token that has expired", Both("user-2")).user(with_status(
            json!({"token": "user-2-token", "expirationTimestamp": "2001-01-01T01:00:00+01:00"}),
        )),
        case("a token that never expires", Both("user-2")).user(with_status(
            json!({"token": "user-2-token", "expirationTimestamp": "9999-12-31T23:59:59Z"}),
        )),
        case("a reply in YAML", Both("user-2")).user(printing(
            &format!("apiVersion: {V1}\nkind: ExecCredential\nstatus: {{token: user-2-token}}"),
            json!({}),
        )),
        case("v1beta1", Both("user-2"))
            .user(printing(&token.replace(V1, &format!("{V1}beta1")), beta.clone())),
        case("another version", Neither("not in the kubeconfig's apiVersion")).user(printing(&token, beta)),
        case("no interactiveMode", OnlyKubecache("user-2"))
            .user(printing(&token, json!({"interactiveMode": null}))),
        case("no terminal", Neither("needs a terminal"))
            .user(printing(&token, json!({"interactiveMode": "Always"}))),
        case("it is told of no terminal", Both("user-2"))
            .user(checking("\"interactive\":false", json!({"interactiveMode": "IfAvailable"}))),
        case("it is told the extension", Both("user-2"))
            .user(checking("\"config\":{\"audience\":\"mine\"}", json!({"provideClusterInfo": true})))
            .cluster(json!({"extensions": extension})),
        case("it is told the authority", Both("user-2"))
            .user(checking("\"certificate-authority-data\":\"LS0t", json!({"provideClusterInfo": true}))),
        case("but only if it asks", Neither("plugin failed")).user(checking("\"server\"", json!({}))),
        case("its stderr", Neither("please log in"))
            .user(printing("", json!({"command": "sh", "args": ["-c", "echo please log in >&2; exit 1"]}))),
        case("its installHint", Neither("get it from the team"))
            .user(printing("", json!({"command": "no-such-plugin", "installHint": "get it\nfrom the team"}))),
        case("a certificate goes first", Both("ann"))
            .user(merged(failing.clone(), json!({"client-certificate": "ann.crt", "client-key": "ann.key"}))),
        case("a token goes first", Both("user-0")).user(merged(failing, json!({"token": "user-0-token"}))),
        case("a plugin and a provider", Neither("has both `exec` and"))
            .user(merged(working, json!({"auth-provider": {"name": "oidc"}}))),
    ])
}

fn server_cases(cluster: &Cluster) -> Result<Vec<Case>> {
    let serving = |name: &str, authority: &str| json!({"tls-server-name": format!("{name}.test"), "certificate-authority": format!("{authority}.crt")});
    let (url, untrusted) = (cluster.access().url()?, Neither("not signed by a trusted authority"));
    let insecure = json!({"certificate-authority": null, "insecure-skip-tls-verify": true});
    Ok(vec![
        case("authority data with line breaks", Both("user-0"))
            .cluster(json!({"certificate-authority": null, "certificate-authority-data": wrapped(&cluster.access().authority())?})),
        case("a trailing slash", Both("user-0")).cluster(json!({"server": format!("{url}/")})),
        case("HTTP/1.1", Both("user-0")).variable("DISABLE_HTTP2", "1"),
        case("no authority", untrusted).cluster(json!({"certificate-authority": null})),
        case("the system's authority", Both("user-0"))
            .cluster(json!({"certificate-authority": null}))
            .variable("SSL_CERT_FILE", cluster.access().authority().to_string_lossy()),
        case("another authority", untrusted).cluster(serving("signed", "other-ca")),
        case("an empty authority", Neither("holds no PEM certificate")).cluster(json!({"certificate-authority": "token"})),
        case("a missing authority", Neither("gone.crt cannot be read")).cluster(serving("signed", "gone")),
        case("another name", Neither("not for wrong.test; set tls-server-name to one of")).cluster(json!({"tls-server-name": "wrong.test"})),
        case("insecure", Both("user-0")).cluster(insecure),
        case("insecure with X.509 v1", Both("user-0")).cluster(json!({"tls-server-name": "v1.test", "certificate-authority": null, "insecure-skip-tls-verify": true})),
        case("insecure with an authority", Neither("has both a certificate authority and"))
            .cluster(json!({"insecure-skip-tls-verify": true})),
        case("a pinned certificate", Both("user-0")).cluster(serving("pinned", "pinned")),
        case("one of `openssl req -x509`", Both("user-0")).cluster(serving("x509", "x509")),
        case("pinned under another name", Neither("not for alias.test")).cluster(serving("alias", "pinned")),
        case("pinned and expired", Neither("has expired")).cluster(serving("expired", "expired")),
        case("pinned, but for clients", Neither("not meant for servers")).cluster(serving("clients-only", "clients-only")),
        case("the pinned one's sibling", untrusted).cluster(serving("signed", "pinned")),
        case("signed by the pinned one", untrusted).cluster(serving("under-pinned", "pinned")),
        case("an expired authority", untrusted).cluster(serving("under-old", "old-ca")),
        case("an authority for clients", untrusted).cluster(serving("under-clients-ca", "clients-ca")),
        case("a chain that is too long", untrusted).cluster(serving("too-deep", "flat-ca")),
        case("one that is not", Both("user-0")).cluster(serving("deep", "tall-ca")),
        case("an authority dated in year 1", Both("user-0")).cluster(serving("signed", "ancient")),
        case("a server with P-521", Both("user-0")).cluster(serving("p521", "ca")),
        case("an authority with P-521", Both("user-0")).cluster(serving("under-p521", "p521-ca")),
        case("a server with X.509 v1", Neither("X.509 v1")).cluster(serving("v1", "ca")),
        case("a signed authority as the server", OnlyKubectl("give that very certificate")).cluster(serving("signed-ca", "ca")),
        case("no scheme", Neither("write https://")).cluster(json!({"server": url.replace("https://", "")})),
        case("no server", Neither("no usable server")).cluster(json!({"server": "https://127.0.0.1:port"})),
    ])
}

/// The relays lead to the server whatever name they are given, so `api.invalid` is never looked up.
fn proxy_cases([http, https, socks]: &[Relay; 3], port: u16) -> Vec<Case> {
    let far = json!({"server": "https://api.invalid", "tls-server-name": "signed.test", "certificate-authority": "ca.crt"});
    let through = |proxy: String| merged(far.clone(), json!({"proxy-url": proxy}));
    let [http, https, socks] = [http, https, socks].map(|relay| relay.address);
    let both_authorities =
        json!({"proxy-url": format!("https://me:word@{https}"), "certificate-authority": "bundle.crt"});
    vec![
        case("an http proxy", Both("user-0")).cluster(through(format!("http://me:w%6Frd@{http}"))),
        case("a socks proxy", Both("user-0")).cluster(through(format!("socks5://me:word@{socks}"))),
        case("an https proxy", Both("user-0")).cluster(both_authorities),
        case("an untrusted proxy", Neither("not signed by"))
            .cluster(json!({"proxy-url": format!("https://me:word@{https}")})),
        case("a wrong login", Neither("it wants a login"))
            .cluster(through(format!("http://me:hunter2@{http}"))),
        case("a wrong socks login", Neither("check the login"))
            .cluster(through(format!("socks5://me:hunter2@{socks}"))),
        case("an ftp proxy", Neither("proxy-url cannot be used"))
            .cluster(json!({"proxy-url": format!("ftp://127.0.0.1:{port}")})),
        case("HTTPS_PROXY", Both("user-0"))
            .cluster(far.clone())
            .variable("https_proxy", format!("me:word@{http}")),
        case("proxy-url ignores NO_PROXY", Both("user-0"))
            .cluster(through(format!("http://me:word@{http}")))
            .variable("NO_PROXY", "*"),
        case("a broken HTTPS_PROXY", Both("user-0")).variable("HTTPS_PROXY", "http://bad host:%"),
    ]
}

fn merged(mut base: Value, more: Value) -> Value {
    let fields = base.as_object_mut().unwrap();
    fields.extend(more.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    base
}

/// Runs the program and returns `user`, or `user in namespace` outside `default`. If the server named no
/// user, the inner error holds the program's output.
fn identity(program: &Path, home: &Path, case: &Case) -> Result<Result<String, String>> {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var("PATH")?).env("HOME", home).envs(&case.variables);
    command.arg("--kubeconfig").arg(home.join("kubeconfig")).args(["get", "configmaps"]);
    let output = command.args(case.args.split_whitespace()).output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    let after = |words: &str| said.split_once(words)?.1.split('"').next();
    Ok(match (after("User \""), after("in the namespace \"")) {
        (Some(user), Some("default")) => Ok(user.into()),
        (Some(user), Some(namespace)) => Ok(format!("{user} in {namespace}")),
        _ => Err(said),
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server"]
async fn each_kubeconfig_gives_what_it_gives_kubectl() -> Result<()> {
    let (tools, pki) = (Tools::from_environment()?, make_certificates()?);
    let file = |name: &str, extension: &str| pki.path(&format!("{name}.{extension}")).display().to_string();
    let by_name =
        |name, host| format!("--tls-sni-cert-key={},{}:{host}.test", file(name, "crt"), file(name, "key"));
    let mut flags = SERVER_CERTIFICATES.map(|name| by_name(name, name)).to_vec();
    flags.extend([by_name("pinned", "alias"), format!("--client-ca-file={}", file("ca", "crt"))]);
    let dir = xtask::target().join(format!("clusters/like-kubectl-{}", std::process::id()));
    let cluster = Cluster::start(&tools, &dir, &flags.iter().map(String::as_str).collect::<Vec<_>>())?;
    let (access, address) = (cluster.access(), cluster.access().address()?);
    std::fs::write(
        pki.path("bundle.crt"),
        pki.read("ca.crt")? + &std::fs::read_to_string(access.authority())?,
    )?;
    let relays = [
        Relay::start(address, Greeting::HttpProxy, None).await?,
        Relay::start(address, Greeting::HttpProxy, Some((&pki, "proxy"))).await?,
        Relay::start(address, Greeting::Socks5, None).await?,
    ];

    let cases = [
        credential_cases(&pki)?,
        plugin_cases(&pki)?,
        server_cases(&cluster)?,
        proxy_cases(&relays, address.port()),
    ];
    let mut wrong = Vec::new();
    for case in cases.concat() {
        let working = json!({"server": access.url()?, "certificate-authority": access.authority()});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "k", "cluster": merged(working, case.cluster.clone())}],
            "users": [{"name": "u", "user": case.user}],
            "contexts": [{"name": "c", "context": merged(json!({"cluster": "k", "user": "u"}), case.context.clone())}],
        });
        std::fs::write(pki.path("kubeconfig"), kubeconfig.to_string())?;
        let (theirs, ours) =
            (identity(&tools.kubectl, pki.dir(), &case)?, identity(BINARY.as_ref(), pki.dir(), &case)?);
        let is_right = match (case.expected, &theirs, &ours) {
            (Both(user), Ok(theirs), Ok(ours)) => theirs == user && ours == user,
            (OnlyKubecache(user), Err(_), Ok(ours)) => ours == user,
            (Neither(words), Err(_), Err(said)) | (OnlyKubectl(words), Ok(_), Err(said)) => {
                said.contains(words) && !said.contains("hunter2")
            }
            _ => false,
        };
        if !is_right {
            wrong.push(format!(
                "{}: {:?}\n  kubectl: {theirs:?}\n  kubecache: {ours:?}",
                case.name, case.expected
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(relays.iter().all(|relay| relay.connections() >= 2));
    Ok(())
}

//! Answers the SelfSubjectAccessReviews that k9s and `kubectl auth can-i` send. The answer says what this
//! server would allow, not what the cluster would.

use http::{Response, StatusCode};
use kubecache_codec::server::{PROTOBUF_MAGIC, field};
use serde_json::{Value, json};

use crate::{
    ApiServer, ReplyBody,
    form::Accepted,
    read::{Paging, Read, Verb},
    refusal::Refusal,
    reply,
    route::METRICS_GROUP,
    target::Target,
};

/// In the order of their protobuf fields.
const RESOURCE_FIELDS: [&str; 7] =
    ["namespace", "verb", "group", "version", "resource", "subresource", "name"];
const PATH_FIELDS: [&str; 2] = ["path", "verb"];

/// The `spec` of a review.
pub(crate) struct Attributes(Value);

impl Attributes {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let spec = match body.strip_prefix(PROTOBUF_MAGIC) {
            Some(envelope) => spec_in(envelope),
            None => serde_json::from_slice::<Value>(body)
                .ok()
                .and_then(|mut review| review.get_mut("spec").map(Value::take)),
        };
        let has_attributes = |spec: &Value| {
            spec["resourceAttributes"].is_object() != spec["nonResourceAttributes"].is_object()
        };
        spec.filter(has_attributes).map(Self).ok_or_else(|| {
            Refusal::new(
                400,
                "that is no SelfSubjectAccessReview with either resourceAttributes or nonResourceAttributes",
            )
        })
    }
}

fn spec_in(envelope: &[u8]) -> Option<Value> {
    let spec = field(field(envelope, 2)?, 2)?;
    let attributes = |number, names: &[&str]| {
        let message = field(spec, number).filter(|message| !message.is_empty())?;
        let member = |(name, number): (&&str, u32)| {
            Some(((*name).to_owned(), String::from_utf8_lossy(field(message, number)?).into()))
        };
        names.iter().zip(1..).map(member).collect::<Option<serde_json::Map<_, _>>>()
    };
    Some(
        json!({"resourceAttributes": attributes(1, &RESOURCE_FIELDS), "nonResourceAttributes": attributes(2, &PATH_FIELDS)}),
    )
}

impl ApiServer {
    pub(crate) async fn review(&self, Attributes(spec): Attributes) -> Response<ReplyBody> {
        let status = match self.why_denied(&spec).await {
            Some(reason) => json!({"allowed": false, "reason": reason}),
            None => json!({"allowed": true}),
        };
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "metadata": {}, "spec": spec, "status": status});
        let mut reply = reply::json(&review);
        *reply.status_mut() = StatusCode::CREATED;
        reply
    }

    async fn why_denied(&self, spec: &Value) -> Option<String> {
        let asked = spec
            .get("resourceAttributes")
            .filter(|it| it.is_object())
            .unwrap_or(&spec["nonResourceAttributes"]);
        let [namespace, verb, group, version, plural, subresource, name] =
            RESOURCE_FIELDS.map(|field| asked[field].as_str().unwrap_or_default());
        if !matches!(verb, "get" | "list" | "watch") {
            return Some(self.read_only());
        }
        if let Some(path) = asked["path"].as_str() {
            let is_served = matches!(path.split('/').nth(1), Some("api" | "apis" | "version" | "openapi"));
            return (!is_served).then(|| "this cache does not serve that path".into());
        }
        if !matches!((group, plural, subresource), (_, _, "") | ("", "pods", "log")) {
            return Some(format!("this cache does not serve `{subresource}`"));
        }
        // k9s caches a denial for minutes, so a temporary failure is reported as allowed.
        let kinds = self.shared.backend.kinds().await.ok()?;
        let is_meant = |kind: &&kubecache_store::Resource| {
            (kind.group(), kind.plural()) == (group, plural)
                && (matches!(version, "" | "*") || kind.version() == version)
        };
        let Some(kind) = kinds.iter().map(|served| &served.resource).find(is_meant) else {
            return Some("this cache serves no such resource".into());
        };
        if group == METRICS_GROUP {
            return None;
        }
        let namespace = if kind.is_namespaced() && namespace != "*" { namespace } else { "" };
        let is_of_one = verb == "get" && !name.is_empty() && (!namespace.is_empty() || !kind.is_namespaced());
        let [group, version, plural, namespace] =
            [group, kind.version(), plural, namespace].map(str::to_owned);
        let read = Read {
            target: Target {
                group,
                version,
                plural,
                namespace,
                name: if is_of_one { name.into() } else { String::new() },
                ..Target::default()
            },
            accepted: vec![Accepted::Json],
            verb: if is_of_one { Verb::Get } else { Verb::List(Paging { limit: None, token: None }) },
            ..Read::default()
        };
        self.answering(&read)
            .await
            .err()
            .filter(|refusal| !matches!(refusal.code, 429 | 500..))
            .map(|refusal| refusal.message)
    }
}

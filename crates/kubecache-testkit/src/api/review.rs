//! Answers SelfSubjectRulesReviews. The rules allow every kind whose list is not denied by a fault.

use kubecache_diagnostics::{Cause, Encoding, Verb};
use kubecache_lister::Response;
use serde_json::{Value, json};

use super::{FakeApi, Served, Server, encode};

pub(super) const PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";

impl FakeApi {
    pub(super) async fn review(&self, namespace: &str) -> Result<Response, Cause> {
        let request = Served {
            verb: Verb::RulesReview,
            kind: "selfsubjectrulesreviews".into(),
            namespace: Some(namespace.into()),
            uri: PATH.into(),
            accept: Encoding::Json.media_type().into(),
            accepts_gzip: false,
            at: self.0.lock().began.elapsed(),
        };
        self.through_faults(&request, |_| {
            let review = json!({
                "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview",
                "status": {"resourceRules": self.0.lock().rules(&request), "nonResourceRules": [], "incomplete": false},
            });
            Ok(encode::whole(201, Encoding::Json.media_type(), review.to_string()))
        })
        .await
    }
}

impl Server {
    fn rules(&self, review: &Served) -> Vec<Value> {
        let is_denied = |plural: &str| {
            let list = Served { verb: Verb::List, kind: plural.into(), ..review.clone() };
            self.faults.iter().any(|(_, fault)| fault.is_lasting_denial() && fault.applies_to(&list))
        };
        let allowed = self
            .storage
            .served()
            .map(|served| &served.resource)
            .filter(|resource| !is_denied(resource.plural()));
        allowed.map(|resource| json!({"verbs": ["*"], "apiGroups": [resource.group()], "resources": [resource.plural()]})).collect()
    }
}

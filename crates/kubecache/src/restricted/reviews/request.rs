//! Sends one SubjectAccessReview.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::Client;
use kubecache_store::internal::Decision;
use serde_json::{Value, json};

use crate::{Resource, Verb};

const PATH: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Question {
    pub(super) verb: Verb,
    pub(super) resource: Resource,
    /// Empty for cluster-wide.
    pub(super) namespace: Box<str>,
}

pub(super) struct Reviewer {
    client: Client,
    user: UserInfo,
}

impl Reviewer {
    pub(super) fn new(client: Client, mut user: UserInfo) -> Self {
        add_implied_groups(user.username.as_deref().unwrap_or_default(), user.groups.get_or_insert_default());
        Self { client, user }
    }

    pub(super) async fn review(&self, question: &Question) -> Decision {
        // A review with groups but no user name would grant the rights of any authenticated user.
        if self.user.username.as_deref().unwrap_or_default().is_empty() {
            return Decision::Failed("the viewer has no user name, so all is denied; give one".into());
        }
        let remedy = match tokio::time::timeout(TIMEOUT, self.send(question)).await {
            Ok(Ok(review)) => match review["status"]["allowed"].as_bool() {
                Some(true) => return Decision::Allowed,
                Some(false) => return Decision::Denied(question.verb),
                None => "the reply was no review, so check what answers at the server's address",
            },
            Ok(Err(error)) => {
                // The server's message names the program's own user, so it is logged and not shown to the
                // viewer.
                tracing::warn!(%error, resource = %question.resource, "a SubjectAccessReview has failed, which denies");
                match error {
                    kube_client::Error::Api(status) if status.code == 403 => {
                        "grant the program `create` on subjectaccessreviews"
                    }
                    _ => "it is tried again, and the program's log has the cause",
                }
            }
            Err(_) => "the server did not answer within 5 s, and it is tried again",
        };
        Decision::Failed(
            format!("the review of the viewer's rights has failed, which denies; {remedy}").into(),
        )
    }

    async fn send(&self, Question { verb, resource, namespace }: &Question) -> kube_client::Result<Value> {
        let UserInfo { username, uid, groups, extra } = &self.user;
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": username, "uid": uid, "groups": groups, "extra": extra,
                "resourceAttributes": {
                    "verb": verb.to_string(), "namespace": namespace,
                    "group": resource.group(), "version": resource.version(), "resource": resource.plural(),
                },
            },
        });
        let request = http::Request::post(PATH).header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(review.to_string().into_bytes()).map_err(kube_client::Error::HttpError)?;
        self.client.request(request).await
    }
}

/// Adds the groups that the server adds by itself for impersonation, but not for a SubjectAccessReview.
fn add_implied_groups(name: &str, groups: &mut Vec<String>) {
    const AUTHENTICATED: &str = "system:authenticated";
    const UNAUTHENTICATED: &str = "system:unauthenticated";
    let service_account = name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    if let Some((namespace, _)) =
        service_account.filter(|(_, name)| groups.is_empty() && !name.is_empty() && !name.contains(':'))
    {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    let implied = if name == "system:anonymous" { UNAUTHENTICATED } else { AUTHENTICATED };
    if !groups.iter().any(|group| group == implied || group == UNAUTHENTICATED) {
        groups.push(implied.into());
    }
}

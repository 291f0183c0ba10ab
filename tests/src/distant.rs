//! A fake server with network latency.

use std::time::Duration;

use kubecache::{
    Cause,
    seams::{Request, Response, Source},
};
use kubecache_testkit::FakeApi;
use serde_json::json;
use tokio::time::sleep;

/// Delays every request, in addition to any injected fault. Without the delay, a tight retry loop would keep
/// the paused clock from advancing, and the test would hang instead of counting the requests.
#[derive(Clone, Debug)]
pub struct Distant {
    /// The server.
    pub api: FakeApi,
    /// How long each request is delayed.
    pub round_trip: Duration,
    /// How its authorizer answers rules reviews.
    pub reviews: Reviews,
}

/// How the server answers rules reviews.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reviews {
    /// With the user's real rules.
    Right,
    /// With a 403.
    Refused,
    /// With no rules, marked as incomplete.
    Incomplete,
    /// With no rules, marked as complete.
    DenyAll,
    /// With a rule that allows everything.
    AllowAll,
}

#[async_trait::async_trait]
impl Source for Distant {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        sleep(self.round_trip).await;
        self.api.fetch(request).await
    }

    async fn review_rules(&self, namespace: &str) -> Result<Response, Cause> {
        sleep(self.round_trip).await;
        // Send the review even if its answer is replaced, so that the server counts it.
        let right = self.api.review_rules(namespace).await;
        let status = match self.reviews {
            Reviews::Right => return right,
            Reviews::Refused => return Ok(json_response(403, "{}")),
            Reviews::Incomplete => json!({"incomplete": true}),
            Reviews::DenyAll => json!({"resourceRules": null}),
            Reviews::AllowAll => {
                json!({"resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]})
            }
        };
        Ok(json_response(201, json!({"status": status})))
    }
}

/// A response with this JSON text.
pub fn json_response(code: u16, body: impl ToString) -> Response {
    Response::new(code, "application/json", futures::stream::iter([Ok(body.to_string().into())]))
}

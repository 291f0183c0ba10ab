//! A fake server at a distance.

use std::time::Duration;

use kubecache::{
    Cause,
    seams::{Request, Response, Source},
};
use kubecache_testkit::FakeApi;
use serde_json::json;
use tokio::time::sleep;

/// Every request takes time, beside whatever fault befalls it. Without that, a tight loop would stop the paused
/// clock instead of being counted.
#[derive(Clone, Debug)]
pub struct Distant {
    /// The server.
    pub api: FakeApi,
    /// What each request takes.
    pub round_trip: Duration,
    /// How its authorizer answers rules reviews.
    pub reviews: Reviews,
}

/// What rules reviews say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reviews {
    /// The truth.
    Right,
    /// Nothing: they fail.
    Refused,
    /// No rules, and that there may be more.
    Incomplete,
    /// No rules, and that these are all.
    DenyAll,
    /// That everything is allowed.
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
        // It is sent in any case, so that the server counts it.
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

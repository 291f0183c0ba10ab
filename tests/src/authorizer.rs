//! A stand-in for the API server's SubjectAccessReviews.

use std::{sync::Arc, time::Duration};

use kube_client::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// How long each review takes.
const REVIEW_TIME: Duration = Duration::from_millis(10);

/// Returns a client that answers only SubjectAccessReviews, and a log of the `spec` of each one. `judge` is
/// called with the `spec`, and returns the verdict or an HTTP error code.
pub fn reviewing(
    judge: impl Fn(&Value) -> Result<bool, u16> + Send + Sync + 'static,
) -> (Client, Arc<Mutex<Vec<Value>>>) {
    let (judge, asked) = (Arc::new(judge), Arc::<Mutex<Vec<Value>>>::default());
    let log = asked.clone();
    let answer = move |request: http::Request<Body>| {
        let (judge, log) = (judge.clone(), log.clone());
        async move {
            assert_eq!(request.uri(), "/apis/authorization.k8s.io/v1/subjectaccessreviews");
            let review: Value = serde_json::from_slice(&request.into_body().collect_bytes().await?)?;
            log.lock().push(review["spec"].clone());
            tokio::time::sleep(REVIEW_TIME).await;
            let (code, reply) = match judge(&review["spec"]) {
                Ok(allowed) => (201, json!({"status": {"allowed": allowed}})),
                Err(code) => {
                    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": "hidden"}))
                }
            };
            anyhow::Ok(
                http::Response::builder().status(code).body(Body::from(reply.to_string().into_bytes()))?,
            )
        }
    };
    (Client::new(tower::service_fn(answer), "default"), asked)
}

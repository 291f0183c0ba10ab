use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use kubecache_diagnostics::Cause;
use kubecache_lister::{Request, Response, Source};
use parking_lot::Mutex;

/// A [`Source`] that returns prepared responses in order, whatever the request is. Once they run out, further
/// requests hang. Clones share the same responses.
#[derive(Clone, Debug, Default)]
pub struct FakeSource(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    answers: VecDeque<Result<Response, Cause>>,
    requests: Vec<Request>,
}

impl FakeSource {
    /// Creates a source with no responses yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues a response, or a failure to get one.
    pub fn answer(&self, answer: Result<Response, Cause>) -> &Self {
        self.0.lock().answers.push_back(answer);
        self
    }

    /// Queues a 200 response with this JSON body, which is a list or the lines of a watch.
    pub fn answer_json(&self, body: impl ToString) -> &Self {
        let body = futures::stream::iter([Ok(Bytes::from(body.to_string()))]);
        self.answer(Ok(Response::new(200, "application/json", body)))
    }

    /// Returns the requests that it has received so far.
    pub fn requests(&self) -> Vec<Request> {
        self.0.lock().requests.clone()
    }
}

#[async_trait]
impl Source for FakeSource {
    async fn fetch(&self, request: Request) -> Result<Response, Cause> {
        let answer = {
            let mut script = self.0.lock();
            script.requests.push(request);
            script.answers.pop_front()
        };
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }
}

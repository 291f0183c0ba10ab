//! What the cache warns of.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kubecache::{
    State,
    controller::{Controller, Requeue},
};
use kubecache_testkit::Fault;
use parking_lot::Mutex;
use tracing::{Dispatch, Level, subscriber::DefaultGuard};

use crate::support::*;

/// Collects what this thread logs, for as long as it exists.
pub(crate) struct Log {
    lines: Lines,
    _guards: (DefaultGuard, Dispatch),
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub(crate) fn capture(level: Level) -> Self {
        let lines = Lines::default();
        let writer = lines.clone();
        // With a single subscriber, tracing lets whichever thread reaches a line first decide whether it is
        // logged.
        let second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
        let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(move || writer.clone());
        Self { lines, _guards: (tracing::subscriber::set_default(subscriber.finish()), second) }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.lines.0.lock()).into_owned()
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_objects_for_lost_rights_is_logged_once() -> Outcome {
    let (log, api) = (Log::capture(Level::WARN), api_with(&["a/one"]));
    let (_cache, store) = synced(builder(&api)).await;
    api.inject(Fault::deny());
    pass(3600).await;
    assert_eq!((store.state(), log.text().matches("objects are dropped").count()), (State::Forbidden, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_write_timeout_that_could_outlast_a_leader_is_warned_of() -> Outcome {
    for (seconds, is_warned_of) in [(4, false), (5, true)] {
        let (log, api) = (Log::capture(Level::WARN), api_with(&["a/one"]));
        let (cache, _) = synced(builder(&api).write_timeout(Duration::from_secs(seconds))).await;
        let controller = Controller::of(&cache.store::<ConfigMap>()?).leader_election("a", "lease");
        let reconcile = |_, _| async { anyhow::Ok(Requeue::await_change()) };
        controller.shutdown_on(pass(10)).run(reconcile, Arc::new(())).await?;
        assert_eq!(log.text().contains("write_timeout"), is_warned_of, "{}", log.text());
    }
    Ok(())
}

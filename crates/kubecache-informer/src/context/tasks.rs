//! A cache's tasks, which shutdown waits for.

use tokio::runtime::Handle;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// A task, which is cancelled when this is dropped.
pub type Task = AbortOnDropHandle<()>;

/// Spawns on one runtime, from any thread.
#[derive(Clone, Debug)]
pub struct Tasks {
    runtime: Handle,
    tracker: TaskTracker,
}

impl Tasks {
    /// No tasks so far.
    pub fn on(runtime: Handle) -> Self {
        Self { runtime, tracker: TaskTracker::new() }
    }

    /// Where they run. What is spawned there directly is not waited for.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// For work that goes on until its task is dropped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        AbortOnDropHandle::new(self.tracker.spawn_on(work, &self.runtime))
    }

    /// For work that ends by itself at shutdown.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn_on(work, &self.runtime);
    }

    /// Starts `work` on a blocking thread. The result gives `None` if it panics or the runtime shuts down.
    pub fn spawn_blocking<T, F>(&self, work: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let task = self.tracker.spawn_blocking_on(work, &self.runtime);
        async { task.await.ok() }
    }

    /// Returns once every task has ended.
    pub async fn ended(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

//! A cache's tasks, which shutdown waits for.
//!
//! All work is boxed before it is spawned. tokio's task machinery is compiled once for each type of future,
//! which would otherwise be a large part of this crate's build time.

use futures::{FutureExt, channel::oneshot};
use tokio::runtime::Handle;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// A task, which is cancelled when this is dropped.
pub type Task = AbortOnDropHandle<()>;

/// Spawns tasks on the cache's runtime from any thread, and tracks them for shutdown.
#[derive(Clone, Debug)]
pub struct Tasks {
    runtime: Handle,
    tracker: TaskTracker,
}

impl Tasks {
    /// Creates an empty set of tasks that will run on `runtime`.
    pub fn on(runtime: Handle) -> Self {
        Self { runtime, tracker: TaskTracker::new() }
    }

    /// The runtime that the tasks run on. Shutdown does not wait for tasks spawned on it directly.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Spawns work that is cancelled when the returned task is dropped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        AbortOnDropHandle::new(self.tracker.spawn_on(work.boxed(), &self.runtime))
    }

    /// Spawns work that cannot be cancelled. It must end by itself at shutdown, which waits for it.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn_on(work.boxed(), &self.runtime);
    }

    /// Starts `work` on a blocking thread. The future yields `None` if it panics or the runtime shuts down.
    pub fn spawn_blocking<T, F>(&self, work: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(sender.send(work())));
        self.tracker.spawn_blocking_on(work, &self.runtime);
        result.map(Result::ok)
    }

    /// Returns once every task has ended.
    pub async fn ended(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

//! Frees large things on another thread.
//!
//! Whoever drops the last handle to a view or a list frees its objects, and that is usually an executor's
//! thread. Freeing 200,000 objects would hold up its other tasks for tens of milliseconds.

use std::cell::Cell;

/// Freeing this many objects takes about a millisecond.
pub const MOST_FREED_IN_PLACE: usize = 2048;

thread_local! {
    /// Set while this thread must free whatever it drops by itself.
    static FREES_IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

/// Drops what `take` gives on a short-lived thread, if that would free more than [`MOST_FREED_IN_PLACE`]
/// `objects`. Otherwise `take` is not called. A destructor may call this for its own value.
pub fn drop_elsewhere_if_large<T: Send + 'static>(objects: usize, take: impl FnOnce() -> T) {
    if objects <= MOST_FREED_IN_PLACE || FREES_IN_PLACE.replace(true) {
        return;
    }
    let value = take();
    // If no thread can be had, the closure and the value are dropped here.
    let _ = std::thread::Builder::new().name("kubecache-free".into()).spawn(move || {
        FREES_IN_PLACE.set(true);
        drop(value);
    });
    FREES_IN_PLACE.set(false);
}

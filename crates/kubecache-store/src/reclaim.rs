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
    /// How many objects and nodes this thread has freed, modulo 256.
    static FREED: Cell<u8> = const { Cell::new(0) };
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

/// Call this with one allocation of each object, or node of an index, that is freed.
///
/// glibc puts off merging small freed blocks until a large one is asked of the same arena. After 200,000 objects,
/// that would cost the executor's next large allocation 90 ms. Growing a block asks its own arena, so doing that
/// for every 256th has the merging done in small steps, and by the thread that frees.
pub(crate) fn free_and_tidy_now_and_then<T>(mut block: Vec<T>) {
    if FREED.replace(FREED.get().wrapping_add(1)) == u8::MAX {
        block.reserve_exact(4096 / size_of::<T>().max(1));
        std::hint::black_box(block);
    }
}

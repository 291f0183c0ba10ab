//! Frees large values on another thread.
//!
//! Whoever drops the last handle to a view or a list frees its objects, and that is usually one of the async
//! executor's threads. Freeing 200,000 objects there would block its other tasks for tens of milliseconds.

use std::cell::Cell;

/// Freeing this many objects takes about a millisecond.
pub const MOST_FREED_IN_PLACE: usize = 2048;

thread_local! {
    /// Set while this thread must not pass drops on to another thread. It keeps a destructor that calls
    /// `drop_elsewhere_if_large` from spawning threads without end.
    static FREES_IN_PLACE: Cell<bool> = const { Cell::new(false) };
    /// How many objects and nodes this thread has freed, modulo 256.
    static FREED: Cell<u8> = const { Cell::new(0) };
}

/// If `objects` is more than [`MOST_FREED_IN_PLACE`], calls `take` and drops its result on a short-lived
/// thread. Otherwise `take` is not called. A destructor may call this for its own value.
pub fn drop_elsewhere_if_large<T: Send + 'static>(objects: usize, take: impl FnOnce() -> T) {
    if objects <= MOST_FREED_IN_PLACE || FREES_IN_PLACE.replace(true) {
        return;
    }
    drop_on_new_thread(Box::new(take()));
    FREES_IN_PLACE.set(false);
}

/// This is not generic, so that the code to spawn a thread is compiled only once.
fn drop_on_new_thread(value: Box<dyn Send>) {
    // If the thread cannot be spawned, the closure and the value are dropped here.
    let _ = std::thread::Builder::new().name("kubecache-free".into()).spawn(move || {
        FREES_IN_PLACE.set(true);
        drop(value);
    });
}

/// Frees `block`, and occasionally makes the allocator merge its free blocks. Call this with one allocation
/// of each object or index node that is freed.
///
/// glibc postpones merging small freed blocks until a large block is requested from the same arena. After
/// 200,000 objects were freed, that would delay the executor's next large allocation by 90 ms. Growing a
/// block is such a request to the block's own arena. So every 256th block is grown before it is freed, which
/// gets the merging done in small steps, on the thread that frees.
pub(crate) fn free_and_tidy_now_and_then<T>(mut block: Vec<T>) {
    if FREED.replace(FREED.get().wrapping_add(1)) == u8::MAX {
        block.reserve_exact(4096 / size_of::<T>().max(1));
        std::hint::black_box(block);
    }
}

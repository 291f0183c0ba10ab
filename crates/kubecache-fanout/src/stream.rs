/// Makes a type whose field `stream` is a `Mutex<BoxStream>` a `Stream`. The mutex is never locked; it only
/// makes the type `Sync`.
macro_rules! boxed_stream {
    ($name:ident $(<$param:ident>)?, $item:ty) => {
        impl$(<$param>)? futures::Stream for $name$(<$param>)? {
            type Item = $item;

            fn poll_next(self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<Option<$item>> {
                self.get_mut().stream.get_mut().as_mut().poll_next(context)
            }
        }

        impl$(<$param>)? std::fmt::Debug for $name$(<$param>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use boxed_stream;

/// Sleeps until `deadline`, or for ever without one.
pub(crate) async fn sleep_until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

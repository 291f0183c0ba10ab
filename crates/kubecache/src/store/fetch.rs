//! Fetches whole objects on demand, for stores that hold only metadata.

use futures::StreamExt;
use kubecache_informer::internal::BodyError;
use kubecache_store::internal::censored_cause;

use crate::{Cause, CauseKind, Object, ObjectKey, ReadError, Store};

const FETCHES_AT_ONCE: usize = 8;

/// The reason why [`Store::fetch`] could not return an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    /// The store cannot tell whether the object exists.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The request for it failed.
    #[error("cannot fetch {}: {cause}; {}", kubecache_diagnostics::printable(&object.to_string()), remedy(cause))]
    #[non_exhaustive]
    Request {
        /// The object's namespace and name.
        object: ObjectKey,
        /// The reason why the request failed.
        cause: Cause,
    },
}

fn remedy(cause: &Cause) -> &'static str {
    if cause.kind() == CauseKind::Forbidden { "grant `get` on it" } else { "try again" }
}

impl FetchError {
    /// The HTTP status that a server in front of the cache should answer with.
    pub fn http_hint(&self) -> u16 {
        match self {
            Self::Read(error) => error.http_hint(),
            Self::Request { cause, .. } if cause.kind() == CauseKind::Forbidden => 403,
            Self::Request { .. } => 503,
        }
    }
}

impl<K> Store<K> {
    /// Returns one whole object, even if the store holds only metadata.
    ///
    /// A metadata-only store requests the object from the server, unless it has already fetched the watched
    /// version or a later one. Concurrent calls share one request. A frozen metadata-only store may therefore
    /// return a version that is newer than its metadata, or `None` if the object is gone by now. For any
    /// other store this is the same as [`get`](Self::get).
    ///
    /// # Errors
    /// If the store cannot be read, or the request fails. On a restricted view, also if the viewer may not
    /// `get` there.
    pub async fn fetch(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, FetchError> {
        if let Some(restriction) = &self.restriction {
            restriction.check_get(namespace).await?;
        }
        let watched = self.get(namespace, name)?;
        let Some((informer, object)) = self.bodies.as_ref().zip(watched.clone()) else { return Ok(watched) };
        match informer.with_body(object.cast()).await {
            Ok(object) => Ok(object.map(Object::cast)),
            Err(BodyError::Request(object, cause)) if self.is_restricted() => {
                Err(FetchError::Request { object, cause: censored_cause(&cause) })
            }
            Err(BodyError::Read(error)) => Err(FetchError::Read(error)),
            Err(BodyError::Request(object, cause)) => Err(FetchError::Request { object, cause }),
        }
    }

    /// [Fetches](Self::fetch) many objects, eight at a time. Use it to prepare for synchronous code, such as
    /// a template. The results are in the order of `keys`, and stay whole even if they exceed the entry's
    /// body budget.
    pub async fn fetch_all(
        &self,
        keys: impl IntoIterator<Item = ObjectKey>,
    ) -> Vec<Result<Option<Object<K>>, FetchError>> {
        let keys: Vec<_> = keys.into_iter().collect();
        let fetch = |key: ObjectKey| async move { self.fetch(key.namespace(), key.name()).await };
        futures::stream::iter(keys).map(fetch).buffered(FETCHES_AT_ONCE).collect().await
    }
}

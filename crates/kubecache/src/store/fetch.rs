//! Bodies on demand.

use futures::StreamExt;
use kubecache_informer::internal::BodyError;
use kubecache_store::internal::censored_cause;

use crate::{Cause, CauseKind, Object, ObjectKey, ReadError, Store};

const FETCHES_AT_ONCE: usize = 8;

/// Why an object's body could not be had.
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
        /// Which object it is.
        object: ObjectKey,
        /// What went wrong.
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
    /// One object with its body. A metadata-only store asks the server, unless it remembers the body of
    /// the watched version or a later one; concurrent calls share a request. So a frozen one may give a body that
    /// is newer than its metadata, or `None` if the object is gone by now. Any other store just [gets](Self::get) it.
    ///
    /// # Errors
    /// If the store cannot be read, or the request fails. On a restricted view, also if the viewer may not `get` there.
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

    /// [Fetches](Self::fetch) many, eight at a time, ahead of code that cannot wait. The results are in the
    /// order of the keys, and keep their bodies whatever the budget.
    pub async fn fetch_all(
        &self,
        keys: impl IntoIterator<Item = ObjectKey>,
    ) -> Vec<Result<Option<Object<K>>, FetchError>> {
        let keys: Vec<_> = keys.into_iter().collect();
        let fetch = |key: ObjectKey| async move { self.fetch(key.namespace(), key.name()).await };
        futures::stream::iter(keys).map(fetch).buffered(FETCHES_AT_ONCE).collect().await
    }
}

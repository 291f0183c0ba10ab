//! Names that tell one cache's metrics from another's.

use std::{
    collections::HashSet,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use crate::{Resource, printable};

static TAKEN: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

/// A name that no other cache in this process has. It is free again once it is released, or once its last
/// clone is dropped.
#[derive(Clone, Debug)]
pub struct CacheName(Arc<Holder>);

/// Releases the name when the last `CacheName` is dropped. Registrations hold only the `Reservation`, so they
/// do not keep the name taken.
#[derive(Debug)]
struct Holder(Arc<Reservation>);

#[derive(Debug)]
struct Reservation {
    name: String,
    is_held: AtomicBool,
    /// The resources whose metrics are claimed, by apiVersion and plural.
    resources: Mutex<HashSet<(String, String)>>,
}

/// Why a name cannot be reserved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The name is empty.
    #[error("a cache's name cannot be empty; give one, or leave the cache unnamed")]
    Empty,
    /// Another cache in this process has the name.
    #[error("another cache in this process is called `{}`; shut it down, or choose another name", printable(.0))]
    Taken(String),
}

impl CacheName {
    /// Reserves a name for one cache in this process.
    ///
    /// # Errors
    /// If the name is empty, or another cache has it.
    pub fn reserve(name: &str) -> Result<Self, NameError> {
        if name.is_empty() {
            return Err(NameError::Empty);
        }
        if !TAKEN.lock().insert(name.into()) {
            return Err(NameError::Taken(name.into()));
        }
        Ok(Self(Arc::new(Holder(Arc::new(Reservation {
            name: name.into(),
            is_held: true.into(),
            resources: Mutex::default(),
        })))))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0.0.name
    }

    /// Whether the name is still reserved, which it is until it is released.
    pub fn is_held(&self) -> bool {
        self.0.0.is_held.load(Ordering::Acquire)
    }

    /// Frees the name, and turns off all its registrations. Doing so again does nothing, even if another
    /// cache has taken the name since.
    pub fn release(&self) {
        self.0.0.release();
    }

    /// Claims the metrics of a resource under this name. Only the first claim publishes; a duplicate is logged.
    pub fn register(&self, resource: &Resource) -> Registration {
        let reservation = self.0.0.clone();
        let key = (resource.api_version().to_owned(), resource.plural().to_owned());
        let claim = reservation.resources.lock().insert(key.clone()).then_some(key);
        if claim.is_none() {
            tracing::warn!(name = self.as_str(), %resource, "the resource is registered twice; only the first publishes informer metrics");
        }
        Registration { reservation, claim }
    }
}

impl Reservation {
    fn release(&self) {
        if self.is_held.swap(false, Ordering::AcqRel) {
            TAKEN.lock().remove(&self.name);
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.release();
    }
}

/// A claim to the metrics of one resource under one name. Dropping it lets another claim them.
#[derive(Debug)]
pub struct Registration {
    reservation: Arc<Reservation>,
    claim: Option<(String, String)>,
}

impl Registration {
    /// Whether it was the first claim, and the name is still held. This takes no lock.
    pub fn publishes(&self) -> bool {
        self.claim.is_some() && self.reservation.is_held.load(Ordering::Acquire)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(key) = &self.claim {
            self.reservation.resources.lock().remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods() -> Resource {
        Resource::namespaced("v1", "Pod", "pods")
    }

    #[test]
    fn an_empty_or_taken_name_is_refused_until_its_last_handle_goes() {
        assert_eq!(CacheName::reserve("").unwrap_err(), NameError::Empty);
        let first = CacheName::reserve("taken").unwrap();
        let (clone, registration) = (first.clone(), first.register(&pods()));
        drop(first);
        assert_eq!(CacheName::reserve("taken").unwrap_err(), NameError::Taken("taken".into()));
        drop(clone);
        assert!(CacheName::reserve("taken").is_ok());
        assert!(!registration.publishes());
    }

    #[test]
    fn a_stale_handle_cannot_release_its_successor() {
        let stale = CacheName::reserve("succession").unwrap();
        stale.release();
        let successor = CacheName::reserve("succession").unwrap();
        stale.release();
        assert!(!stale.register(&pods()).publishes());
        drop(stale);
        assert!(successor.is_held() && CacheName::reserve("succession").is_err());
    }

    #[test]
    fn only_the_first_registration_publishes_while_it_lasts() {
        let name = CacheName::reserve("duplicates").unwrap();
        let (first, second) = (name.register(&pods()), name.register(&pods()));
        assert!(first.publishes() && !second.publishes());
        drop(second);
        assert!(!name.register(&pods()).publishes());
        drop(first);
        assert!(name.register(&pods()).publishes());
    }
}

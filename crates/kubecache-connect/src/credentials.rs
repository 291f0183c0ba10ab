//! Keeps the credential fresh. Only one renewal runs at a time, and all requests wait for the same one.

mod oidc;
mod plugin;
mod provider;
mod source;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderValue;
use parking_lot::Mutex;
use source::Source;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{ConnectError, environment::Environment, settings::Settings, tls::Identity};

/// How long a credential from a file is used before the file is read again. It is read sooner if the server
/// refuses the credential.
const REREAD_AFTER: Duration = Duration::from_secs(10);
/// The longest pause between renewals that do not help. The pause starts at one second and doubles.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What a request authenticates with: an `Authorization` header, a client certificate, or both.
#[derive(Clone, Default)]
pub(crate) struct Credential {
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) identity: Option<Identity>,
    /// Wall-clock time, because unlike `Instant` it keeps running while a laptop sleeps.
    expires: Option<SystemTime>,
}

impl Credential {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.identity == other.identity
    }

    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= SystemTime::now())
    }
}

/// Fetches the next credential. The argument says whether the server refused the previous one.
type Fetch = Box<dyn Fn(bool) -> BoxFuture<'static, Result<Credential, ConnectError>> + Send + Sync>;

pub(crate) struct Credentials {
    fetch: Fetch,
    /// Whether to fetch the credential periodically, because it can change before it expires or is refused,
    /// as a file can.
    is_reread: bool,
    state: Mutex<State>,
}

struct State {
    credential: Arc<Credential>,
    is_refused: bool,
    /// Why the last renewal failed. Set only if the credential had expired or been refused.
    failure: Option<ConnectError>,
    renewed_at: Instant,
    /// Renewals since the server last accepted a credential that had not expired.
    fruitless_renewals: u32,
    /// The renewal in progress. It runs as a separate task, so that it continues if the request that started
    /// it is cancelled, since a person may be logging in. Dropping the last client aborts it, which kills the
    /// plugin.
    renewal: Option<Shared<BoxFuture<'static, ()>>>,
}

impl Credentials {
    /// Fetches the first credential.
    pub(crate) async fn start(
        settings: &Settings,
        timeout: Duration,
        environment: &Environment,
    ) -> Result<Arc<Self>, ConnectError> {
        let source = Arc::new(Source::new(settings, timeout, environment)?);
        let is_reread = source.is_reread();
        let fetch = move |was_refused| {
            let source = source.clone();
            async move { source.fetch(was_refused).await }.boxed()
        };
        Self::with(Box::new(fetch), is_reread).await
    }

    async fn with(fetch: Fetch, is_reread: bool) -> Result<Arc<Self>, ConnectError> {
        let credential = fetch(false).await?;
        let state = State {
            fruitless_renewals: credential.has_expired().into(),
            credential: Arc::new(credential),
            is_refused: false,
            failure: None,
            renewed_at: Instant::now(),
            renewal: None,
        };
        Ok(Arc::new(Self { fetch, is_reread, state: state.into() }))
    }

    /// Returns the credential to send now, after renewing it if that is due.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Arc<Credential>, ConnectError> {
        let renewal = {
            let mut state = self.state.lock();
            if state.renewal.is_none() && state.is_due(self.is_reread) {
                state.renewal = Some(self.start_renewal(state.is_refused));
            }
            state.renewal.clone()
        };
        if let Some(renewal) = renewal {
            renewal.await;
        }
        let state = self.state.lock();
        // If renewal failed, keep using a refused credential until it expires. It may still work, because the
        // 401 may have come from a gateway or from a single aggregated API.
        state
            .failure
            .clone()
            .filter(|_| state.credential.has_expired())
            .map_or_else(|| Ok(state.credential.clone()), Err)
    }

    /// The error of the last renewal, which explains why a refused credential has not been replaced.
    pub(crate) fn renewal_failure(&self) -> Option<ConnectError> {
        self.state.lock().failure.clone()
    }

    fn start_renewal(self: &Arc<Self>, was_refused: bool) -> Shared<BoxFuture<'static, ()>> {
        let (task, credentials) =
            (AbortOnDropHandle::new(tokio::spawn((self.fetch)(was_refused))), Arc::downgrade(self));
        let finish = async move {
            let cancelled =
                |_| Err(ConnectError::credentials("the renewal ended with its runtime; try again"));
            let fetched = task.await.unwrap_or_else(cancelled);
            if let Some(credentials) = credentials.upgrade() {
                credentials.state.lock().finish_renewal(fetched);
            }
        };
        finish.boxed().shared()
    }

    /// Records that the server refused `credential`. This is ignored if the credential has already been
    /// replaced.
    pub(crate) fn note_refused(&self, credential: &Arc<Credential>) {
        let mut state = self.state.lock();
        state.is_refused |= Arc::ptr_eq(&state.credential, credential);
    }

    pub(crate) fn note_accepted(&self, credential: &Arc<Credential>) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.credential, credential) && !credential.has_expired() {
            (state.is_refused, state.failure, state.fruitless_renewals) = (false, None, 0);
        }
    }
}

impl State {
    fn is_useless(&self) -> bool {
        self.is_refused || self.credential.has_expired()
    }

    fn is_due(&self, is_reread: bool) -> bool {
        let pause = match self.fruitless_renewals {
            0 => Duration::ZERO,
            count => Duration::from_secs(2u64.saturating_pow(count - 1)).min(LONGEST_PAUSE),
        };
        let age = self.renewed_at.elapsed();
        (self.is_useless() && age >= pause) || (is_reread && age >= REREAD_AFTER)
    }

    fn finish_renewal(&mut self, fetched: Result<Credential, ConnectError>) {
        let was_needed = self.is_useless();
        (self.renewal, self.renewed_at) = (None, Instant::now());
        self.fruitless_renewals = self.fruitless_renewals.saturating_add(was_needed.into());
        match fetched {
            Ok(credential) => {
                (self.credential, self.is_refused, self.failure) = (Arc::new(credential), false, None)
            }
            Err(error) if was_needed => self.failure = Some(error),
            // A periodic reread can fail briefly, because a certificate and its key are not replaced at the
            // same instant.
            Err(error) => tracing::warn!(%error, "going on with the last credentials"),
        }
    }
}

/// Builds the `Authorization` header for a bearer token. The error never quotes the token.
fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let token = token.trim();
    if token.is_empty() {
        return Err("is empty");
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| "holds a line break or control character")?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::{sleep, timeout};

    use super::*;

    /// Credentials whose tokens are 1, 2, 3 and so on. Each fetch takes a second, and `fails` says which ones
    /// fail.
    async fn counted(is_reread: bool, fails: fn(u32) -> bool) -> (Arc<Credentials>, Arc<AtomicU32>) {
        let fetches = Arc::new(AtomicU32::new(0));
        let count = fetches.clone();
        let fetch = move |_| {
            let number = count.fetch_add(1, Ordering::Relaxed) + 1;
            async move {
                sleep(Duration::from_secs(1)).await;
                let credential = Credential { authorization: Some(number.into()), ..Credential::default() };
                if fails(number) { Err(ConnectError::credentials("no")) } else { Ok(credential) }
            }
            .boxed()
        };
        (Credentials::with(Box::new(fetch), is_reread).await.unwrap(), fetches)
    }

    async fn token(credentials: &Arc<Credentials>) -> Option<HeaderValue> {
        credentials.current().await.ok()?.authorization.clone()
    }

    #[tokio::test(start_paused = true)]
    async fn many_refusals_share_one_renewal_that_outlasts_the_request_that_began_it() {
        let (credentials, fetches) = counted(false, |_| false).await;
        let first = credentials.current().await.unwrap();
        credentials.note_refused(&first);
        assert!(timeout(Duration::from_millis(500), credentials.current()).await.is_err());
        let tokens = futures::future::join_all((0..50).map(|_| token(&credentials))).await;
        assert_eq!(tokens, vec![Some(2.into()); 50]);

        credentials.note_refused(&first);
        sleep(Duration::from_secs(3600)).await;
        assert_eq!((token(&credentials).await, fetches.load(Ordering::Relaxed)), (Some(2.into()), 2));
    }

    #[tokio::test(start_paused = true)]
    async fn renewals_that_do_not_help_are_spaced_out_until_one_does() {
        for fails in [|_| false, |number| (2..10).contains(&number)] {
            let (credentials, fetches) = counted(false, fails).await;
            let began = Instant::now();
            while fetches.load(Ordering::Relaxed) < 10 {
                if let Ok(credential) = credentials.current().await {
                    credentials.note_refused(&credential);
                }
                sleep(Duration::from_millis(100)).await;
            }
            assert_eq!(began.elapsed().as_secs(), 9 + (1 + 2 + 4 + 8 + 16 + 3 * 30));

            sleep(LONGEST_PAUSE).await;
            let good = credentials.current().await.unwrap();
            credentials.note_accepted(&good);
            credentials.note_refused(&good);
            assert_eq!(token(&credentials).await, Some(12.into()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_credential_that_cannot_be_renewed_is_used_on_if_the_server_takes_it() {
        let (credentials, fetches) = counted(false, |number| number > 1).await;
        credentials.note_refused(&credentials.current().await.unwrap());
        let same = credentials.current().await.unwrap();
        assert!(credentials.renewal_failure().is_some());
        credentials.note_accepted(&same);
        sleep(LONGEST_PAUSE).await;
        assert_eq!((token(&credentials).await, fetches.load(Ordering::Relaxed)), (Some(1.into()), 2));
        assert!(credentials.renewal_failure().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn files_are_read_again_and_a_failure_to_do_so_keeps_what_works() {
        let (credentials, _) = counted(true, |number| number == 2).await;
        for (seconds, expected) in [(9, 1), (1, 1), (9, 1), (1, 3)] {
            sleep(Duration::from_secs(seconds)).await;
            assert_eq!(token(&credentials).await, Some(expected.into()));
        }
    }
}

//! Lets object_store send any request again after its connection broke or stalled.
//!
//! A store may close a pooled connection at any time, as MinIO does after it refuses a write. By
//! itself object_store then repeats only reads and plain writes. All of ours can be repeated: a
//! write that meets its own first try is read back and compared.

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

/// The pauses between tries to connect. A wrong address is so reported in seconds, and does not use
/// up the time that a busy store gets.
const CONNECT_PAUSES_MS: [u64; 4] = [200, 400, 800, 1600];

/// Bounded by time alone, which is more than twice the 30 seconds that one request may take.
pub fn retries() -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig { max_backoff: Duration::from_secs(4), ..Default::default() },
        max_retries: 1000,
        retry_timeout: Duration::from_secs(75),
    }
}

#[derive(Clone, Debug, Default)]
pub struct ResendingConnector(Arc<Mutex<Option<HttpClient>>>);

impl ResendingConnector {
    /// A builder makes the store's own client last, after any that fetch credentials.
    pub fn last_client(&self) -> Option<HttpClient> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl HttpConnector for ResendingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = HttpClient::new(Resending(ReqwestConnector::default().connect(options)?));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(client.clone());
        Ok(client)
    }
}

#[derive(Debug)]
struct Resending(HttpClient);

#[async_trait]
impl HttpService for Resending {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut pauses = CONNECT_PAUSES_MS.into_iter();
        loop {
            let error = match self.0.execute(request.clone()).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // object_store repeats every `Request`, and no `Unknown`.
            if !could_not_connect(&error) {
                let is_final = error.kind() == HttpErrorKind::Decode
                    || is_caused_by(&error, reqwest::Error::is_builder);
                let kind = if is_final { HttpErrorKind::Unknown } else { HttpErrorKind::Request };
                return Err(HttpError::new(kind, error));
            }
            match pauses.next() {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => return Err(HttpError::new(HttpErrorKind::Unknown, error)),
            }
        }
    }
}

fn could_not_connect(error: &HttpError) -> bool {
    error.kind() == HttpErrorKind::Connect || is_caused_by(error, reqwest::Error::is_connect)
}

fn is_caused_by(error: &(dyn Error + 'static), test: fn(&reqwest::Error) -> bool) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.downcast_ref().is_some_and(test))
}

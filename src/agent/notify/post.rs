//! One request to a webhook or a dead-man service. Its URL is a secret, so no error has it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::{StatusCode, header, redirect};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::WebAddress;

const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// About five minutes of them.
const RETRIES: usize = 10;
/// While the process is waiting to exit.
const RETRIES_AT_EXIT: usize = 3;

pub struct Request<'a> {
    address: &'a WebAddress,
    body: Option<String>,
}

/// A try that failed. Only `Kind::Disconnected` is worth another.
struct Miss {
    error: Error,
    /// What the service asked for in `Retry-After`.
    wait: Duration,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self { error, wait: Duration::ZERO }
    }
}

impl<'a> Request<'a> {
    pub fn message(address: &'a WebAddress, body: &Value) -> Self {
        Self { address, body: Some(body.to_string()) }
    }

    pub fn ping(address: &'a WebAddress) -> Self {
        Self { address, body: None }
    }

    pub async fn send_once(&self) -> Result<()> {
        self.attempt().await.map_err(|miss| miss.error)
    }

    pub async fn send(&self, closing: &CancellationToken) -> Result<()> {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_DELAY);
        let mut delays = delays.with_max_delay(LONGEST_DELAY).with_max_times(RETRIES).build();
        let mut retries = 0;
        loop {
            let Err(Miss { error, wait }) = self.attempt().await else { return Ok(()) };
            let is_early = retries < RETRIES_AT_EXIT;
            let goes_on = error.kind == Kind::Disconnected && (is_early || !closing.is_cancelled());
            let Some(delay) = delays.next().filter(|_| goes_on) else { return Err(error) };
            let delay = delay.max(wait.min(LONGEST_DELAY));
            tracing::debug!("{error}; trying again in {:.1} s", delay.as_secs_f64());
            tokio::select! {
                () = tokio::time::sleep(delay) => retries += 1,
                () = closing.cancelled(), if !is_early => {}
            }
        }
    }

    async fn attempt(&self) -> Result<(), Miss> {
        let url = self.address.resolve()?;
        // A redirect would turn the POST into a GET, and the message would be lost unnoticed.
        let client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none())
            .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
            .build()
            .or_kind(Kind::Failed, "cannot set HTTP up")?;
        let request = match &self.body {
            Some(body) => client
                .post(url.expose_secret())
                .header(header::CONTENT_TYPE, "application/json")
                .body(body.clone()),
            None => client.get(url.expose_secret()),
        };
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        // The answer's body is left out, since it may repeat the URL.
        let message = format!("the endpoint answered {status}");
        let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        if !status.is_server_error() && !passing.contains(&status) {
            return Err(Error::failed(message).advise("Check the URL under [notify].").into());
        }
        let wait = response.headers().get(header::RETRY_AFTER);
        let wait = wait.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).unwrap_or(0);
        Err(Miss {
            error: Error::new(Kind::Disconnected, message),
            wait: Duration::from_secs(wait),
        })
    }
}

fn unanswered(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::new(Kind::Disconnected, format!("the endpoint did not answer: {cause}"))
}

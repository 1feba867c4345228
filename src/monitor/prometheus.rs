//! A probe that is a query of Prometheus.

use std::time::Duration;

use reqwest::redirect;
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::WebAddress;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Prometheus {
    client: reqwest::Client,
}

impl Prometheus {
    pub fn new() -> Result<Self> {
        let builder =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        Ok(Self { client: builder.build().or_kind(Kind::Failed, "cannot set HTTP up")? })
    }

    /// The largest value in the query's result.
    pub async fn read(&self, address: &WebAddress, query: &str) -> Result<f64> {
        let mut url = url::Url::parse(address.resolve()?.expose_secret())
            .or_kind(Kind::Refused, "cannot read the URL")?;
        url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("query", query);
        let mut response = self.client.get(url).send().await.map_err(unanswered)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(Error::failed("Prometheus's answer is over 1 MiB")
                    .advise("Put max() around the query."));
            }
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (answer["status"].as_str(), answer["error"].as_str()) {
            (Some("success"), _) => largest(&answer["data"]),
            (_, Some(error)) => Err(Error::failed(format!("Prometheus answered {error:?}"))),
            _ => Err(Error::failed(format!(
                "the answer has the status {}, and is not a result of Prometheus",
                response.status()
            ))),
        }
    }
}

/// The URL may hold a password.
fn unanswered(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::new(Kind::Disconnected, format!("Prometheus did not answer: {cause}"))
}

fn largest(data: &Value) -> Result<f64> {
    let samples: Vec<&Value> = match (data["resultType"].as_str(), data["result"].as_array()) {
        (Some("scalar"), _) => vec![&data["result"]],
        (Some("vector"), Some(series)) => series.iter().map(|it| &it["value"]).collect(),
        _ => return Err(Error::failed("it must return a scalar or an instant vector")),
    };
    let values = samples.iter().filter_map(|sample| sample[1].as_str()?.parse::<f64>().ok());
    values.filter(|value| !value.is_nan()).reduce(f64::max).ok_or_else(|| {
        Error::failed("it returned no number")
            .advise("If that means that all is well, write: (QUERY) > 0 or vector(0)")
    })
}

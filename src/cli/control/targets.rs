//! The policies that a command steers.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::archive::Archive;
use crate::cli::logging::complain;
use crate::model::error::{Error, Result};
use crate::ops::control::Target;
use crate::policy::{Config, Policy};

#[derive(clap::Args)]
pub struct Targets {
    /// [default: all]
    #[arg(value_name = "POLICY")]
    pub(super) policies: Vec<String>,
    /// Only on this one of a policy's databases
    #[arg(long, value_name = "NAME")]
    pub(super) database: Option<String>,
}

impl Targets {
    pub(super) fn select(&self, config: &Config) -> Result<Vec<Arc<Policy>>> {
        let mut policies = config.select(&self.policies)?;
        if let Some(name) = &self.database {
            policies.retain(|policy| policy.database.name == *name);
            if policies.is_empty() {
                return Err(Error::refused(format!(
                    "no such policy runs on a database named {name}"
                )));
            }
        }
        Ok(policies)
    }

    /// Visits every target, whichever fail. Returns the results in order, and the exit code.
    pub(super) async fn visit<T>(
        &self,
        config: &Config,
        act: impl AsyncFn(Target) -> Result<T>,
    ) -> Result<(Vec<T>, u8)> {
        let archive = Archive::for_reading(config)?;
        let visit = async |policy| act(Target::locate(&archive, policy).await?).await;
        let policies = self.select(config)?;
        let results: Vec<Result<T>> =
            stream::iter(policies.clone()).map(&visit).buffered(AT_ONCE).collect().await;
        let (mut found, mut codes) = (Vec::new(), Vec::new());
        for (policy, result) in policies.iter().zip(results) {
            match result {
                Ok(value) => found.push(value),
                Err(error) => codes.push(complain(&error.during(title(policy)))),
            }
        }
        Ok((found, codes.into_iter().min().unwrap_or(0)))
    }
}

pub fn title(policy: &Policy) -> String {
    format!("{} on {}", policy.name, policy.database.name)
}

/// How many policies are looked at together.
pub const AT_ONCE: usize = 16;

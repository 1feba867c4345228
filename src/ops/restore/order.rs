//! Setting a restore up, from a policy file or from an archive alone.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Shape;
use super::hold::RestoreHome;
use super::report::Report;
use super::request::Restore;
use super::settled_log::{log_as_it_is, settled_log};
use crate::archive::{Archive, Inventory, Log};
use crate::model::error::{Error, Result};
use crate::monitor::{self, Progress};
use crate::ops::archived::runs::{RunList, no_such_run};
use crate::ops::choice::RowChoice;
use crate::policy::{Config, Endpoint, Policy};

/// The policies that a restore of `typed` is for. Where it means several, those with nothing to
/// give back are left out.
pub async fn policies_to_restore(
    config: &Config,
    typed: &str,
    database: Option<&str>,
    runs: &[String],
) -> Result<Vec<(String, Vec<String>)>> {
    let policies = config.select(&[typed.to_owned()])?;
    if let Some(first) = policies.first()
        && policies.iter().all(|policy| policy.name == first.name)
    {
        return Ok(vec![(first.name.clone(), runs.to_vec())]);
    }
    let (archive, mut found) = (Archive::for_reading(config)?, Vec::<(String, Vec<String>)>::new());
    let is_here = |it: &&Arc<Policy>| database.is_none_or(|name| name == it.database.name);
    if database.is_none()
        && let Some(policy) = policies.iter().find(|it| it.shards.len() > 1)
    {
        let (name, names) = (policy.section_name(), policy.shards.join(", "));
        let message = format!("choose one of policy {name}'s databases with --database: {names}");
        return Err(Error::refused(message));
    }
    for policy in policies.iter().filter(is_here) {
        let table = crate::run::locate_in(&archive.store, policy).await?;
        let log = archive.log(&policy.database.name, &table).await?;
        let is_ours = |name: &str| name == policy.name;
        let past = RunList::read(&log).await?;
        let own = runs.iter().filter(|typed| past.find(typed, is_ours).is_some());
        let own: Vec<_> = own.cloned().collect();
        let has_rows = Inventory::read(&log).await?.segments().any(|it| {
            it.info.action.archives()
                && (is_ours(&it.info.policy)
                    || config.policies.iter().all(|other| other.name != it.info.policy))
                && (!it.files.is_empty() || it.info.into.is_some())
        });
        if has_rows && own.is_empty() == runs.is_empty() {
            found.push((policy.name.clone(), own));
        }
    }
    if let Some(run) = runs.iter().find(|run| found.iter().all(|(_, own)| !own.contains(run))) {
        return Err(no_such_run(run, typed));
    }
    if found.is_empty() {
        return Err(Error::refused(format!("the archive holds no rows of {typed}"))
            .advise("Nothing was changed. Purged, redacted and copied rows cannot be restored."));
    }
    Ok(found)
}

/// A restore as a person asked for it.
pub struct RestoreOrder {
    /// The policy, or `DATABASE/TABLE`.
    pub name: String,
    pub choice: RowChoice,
    pub runs: Vec<String>,
    pub all_versions: bool,
    pub shape: Shape,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
}

#[expect(clippy::wrong_self_convention, reason = "`from` says where the rows come from")]
impl RestoreOrder {
    pub async fn from_archive(self, archive: &Archive, url: &str) -> Result<Report> {
        let (database, table) = self
            .name
            .split_once('/')
            .ok_or_else(|| Error::refused("with --archive, name the table as DATABASE/TABLE"))?;
        let log = archive.log(database, table).await?;
        let restore = self.request(None, log, Endpoint::literal(url)?).await?;
        if restore.shape.in_place {
            tracing::warn!(
                "no hold is placed without a policy file, so a policy may remove these rows again"
            );
        }
        restore.prepare().await?.run().await
    }

    /// `shard` says whose archive to read, and `to` which database gets the rows.
    pub async fn from_policy(
        self,
        config: &Arc<Config>,
        shard: Option<&str>,
        to: Option<&str>,
        hold_for: Duration,
    ) -> Result<Report> {
        let policy = self.shard(config, shard)?;
        let to = match to {
            None => policy.database.clone(),
            Some(name) => config.databases.get(name).cloned().ok_or_else(|| {
                // What was typed may be a URL, with a password.
                let names: Vec<&str> = config.databases.keys().map(String::as_str).collect();
                let names = names.join(", ");
                Error::refused(format!("--to takes a database of the policy file: {names}"))
            })?,
        };
        let is_home = self.shape.in_place && to.name == policy.database.name;
        if self.shape.in_place
            && !is_home
            && config.policies.iter().any(|it| it.database.name == to.name)
        {
            tracing::warn!(
                "no hold is placed in {}, so its policies may remove these rows",
                to.name
            );
        }
        let log = match self.shape.dry_run {
            true => log_as_it_is(config, &policy).await?,
            false => settled_log(config, &policy, is_home).await?,
        };
        let mut restore = self.request(Some(&policy), log.clone(), to.url.clone()).await?;
        restore.shape.allow_triggers.extend(policy.allow_triggers.iter().cloned());
        restore.config = Some(config.clone());
        restore.to_name = Some(to.name.clone());
        let names = config.policies.iter().map(|other| other.name.clone());
        restore.other_policies = names.filter(|name| *name != policy.name).collect();

        let paced = Arc::new(Policy { database: to, ..(*policy).clone() });
        restore.home = is_home.then(|| RestoreHome {
            config: config.clone(),
            policy,
            hold_for,
            runs: Vec::new(),
        });
        if restore.shape.dry_run {
            return restore.prepare().await?.run().await;
        }
        let progress = restore.progress.clone();
        let monitor = monitor::start(config, &paced, log.store(), log.table(), progress).await?;
        restore.gate = Some(monitor.gate());
        let report = async { restore.prepare().await?.run().await }.await;
        monitor.finish().await;
        report
    }

    async fn request(
        self,
        policy: Option<&Policy>,
        log: Arc<Log>,
        to: Endpoint,
    ) -> Result<Restore> {
        Ok(Restore {
            name: self.name,
            selector: self.choice.for_log(policy, &log).await?,
            log,
            other_policies: Vec::new(),
            runs: self.runs,
            all_versions: self.all_versions,
            to,
            to_name: None,
            shape: self.shape,
            home: None,
            config: None,
            gate: None,
            progress: self.progress,
            stop: self.stop,
        })
    }

    fn shard(&self, config: &Config, database: Option<&str>) -> Result<Arc<Policy>> {
        let mut shards = config.select(std::slice::from_ref(&self.name))?;
        let names: Vec<String> = shards.iter().map(|shard| shard.database.name.clone()).collect();
        shards.retain(|shard| database.is_none_or(|name| name == shard.database.name));
        let [only] = shards.as_slice() else {
            let (policy, names) = (&self.name, names.join(", "));
            let message =
                format!("choose one of policy {policy}'s databases with --database: {names}");
            return Err(Error::refused(message));
        };
        Ok(only.clone())
    }
}

//! The places that a run writes to: whether it can, and whether what it writes will last.

use super::waivers;
use crate::archive::Archive;
use crate::checkpoint::FILE_NAME;
use crate::db::{self, Role, Server};
use crate::model::disk;
use crate::model::error::{Error, Kind, Result};
use crate::policy::{Config, Location};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

pub async fn check(checks: &mut Checks<'_>, config: &Config, server: &Server) -> Result<()> {
    folders(checks, config);
    match Archive::for_reading(config)?.store.check_keys().await {
        Err(Error { kind: Kind::Refused, message, advice, .. }) => {
            checks.add(Finding { remedy: advice, ..Finding::refusal("encryption", message) });
        }
        outcome => outcome?,
    }
    if checks.deletes()
        && !server.is_replica
        && let Some((cause, remedy)) = checks.driver.why_read_only().await?
    {
        let message = format!("database {} {cause}", checks.policy.database.name);
        checks.add(Finding::refusal("replica", message).remedy(remedy));
    }
    destination(checks).await
}

fn folders(checks: &mut Checks<'_>, config: &Config) {
    let store = config.state.join(FILE_NAME);
    if let Err(cause) = disk::check_writable(&config.state).and(disk::check_writable(&store)) {
        let remedy =
            "Set `state` to a folder that this user can write, or be the user who runs the policy.";
        checks.add(
            Finding::refusal("storage", format!("the checkpoint store {cause}")).remedy(remedy),
        );
    }
    let Location::Folder(archive) = &config.archive else { return };
    let own = archive.join(crate::archive::escape(&checks.policy.database.name));
    if let Err(cause) = disk::check_writable(&own) {
        let remedy = "Let this user write there. Under systemd, add the folder to ReadWritePaths=.";
        checks.add(Finding::refusal("storage", format!("the archive {cause}")).remedy(remedy));
    }
    if disk::is_in_memory(&own) {
        let message = format!(
            "the archive {} is on tmpfs, so a reboot destroys its rows, its log and its holds",
            archive.display()
        );
        checks.add(Finding::warning("storage", message).remedy("Move it to a disk or a bucket."));
    }
}

async fn destination(checks: &mut Checks<'_>) -> Result<()> {
    let Some(into) = &checks.policy.into else { return Ok(()) };
    // Opening the destination reports a failure to connect, and each segment asks again.
    let Ok(mut driver) = db::connect(&into.database.url, Role::Write).await else { return Ok(()) };
    let risk = driver.durability_risk().await;
    driver.close().await;
    if let Some(risk) = risk? {
        let (cause, statement) = risk.explain(&into.database.name);
        waivers::refuse(checks, waivers::DURABILITY, cause, statement);
    }
    Ok(())
}

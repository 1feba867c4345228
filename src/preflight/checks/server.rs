//! The server itself: what kind it is, whether it is the one to delete from, and whether its clock can be believed.

use jiff::{SignedDuration, Timestamp};

use super::waivers;
use crate::db::Server;
use crate::db::driver::platform::superseded_by;
use crate::model::error::Result;
use crate::model::schema::Engine;
use crate::preflight::context::Checks;
use crate::preflight::{Finding, Level};

const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(10);

pub async fn check(checks: &mut Checks<'_>, server: &Server) -> Result<()> {
    platform(checks, server)?;
    if !checks.writes() {
        return Ok(());
    }
    clock(checks, server.now);
    let database = &checks.policy.database.name;
    if server.is_replica {
        let message = format!("database {database} is a replica, or is read-only");
        let remedy = "Point its url at the primary, and list this server under replicas.";
        checks.add(Finding::refusal("replica", message).remedy(remedy));
    } else if let Some(show) = checks.driver.follows_another().await? {
        let message =
            format!("database {database} takes writes, but is a replica of another server");

        let statement = format!(
            "{show}; and point url at the server that it follows. \
             Only if this one was promoted for good, remove its replication settings."
        );
        waivers::refuse(checks, waivers::REPLICATION, message, statement);
    }
    if checks.driver.is_multi_primary().await? {
        let message =
            format!("database {database} is one of several primaries, each with its own locks");
        let remedy = "Point every runner at the same node, never at a balancer.";
        checks.add(Finding::warning(waivers::CLUSTER, message).remedy(remedy));
        if waivers::is_waived(checks, waivers::CLUSTER) {
            let message = "a segment that is open on another node is taken for abandoned";
            checks.add(Finding::new(waivers::CLUSTER, Level::Waived, message));
        }
    }
    Ok(())
}

fn platform(checks: &mut Checks<'_>, Server { engine, version, .. }: &Server) -> Result<()> {
    let (platform, database) = (checks.driver.platform(), &checks.policy.database.name);
    let (kind, name) = (platform.to_string(), format!("database {database} is {engine} {version}"));
    if !kind.is_empty() {
        checks.add(Finding::note("platform", format!("{name}{kind}")));
    }
    checks.unless_refused("platform", platform.require_locks())?;
    // Aurora MySQL 3 calls itself 8.0, and Amazon still maintains it.
    let is_aurora_3 = platform.is_aurora() && engine.speaks_mysql();
    if let Some(newer) = superseded_by(*engine, version).filter(|_| !is_aurora_3) {
        let message = format!("{name}, which is no longer maintained, and not tested with Ebbtide");
        checks.add(match waivers::is_waived(checks, waivers::VERSION) {
            // An earlier release of Ebbtide supported MySQL 8.0, so its jobs must go on working.
            false if *engine == Engine::Mysql => Finding::warning(waivers::VERSION, message)
                .remedy(format!("Upgrade it to {newer} or later.")),
            true => Finding::new(waivers::VERSION, Level::Waived, message),
            false => Finding::refusal(waivers::VERSION, message).remedy(format!(
                "Upgrade it to {newer} or later. Or take the risk, and add: waive = [\"version\"]"
            )),
        });
    }
    Ok(())
}

fn clock(checks: &mut Checks<'_>, theirs: Timestamp) {
    let ours = Timestamp::now();
    let message =
        |side| format!("the database's clock is {side} this host's: {theirs:.0} against {ours:.0}");
    if theirs.duration_since(ours) > CLOCK_TOLERANCE {
        let remedy = "Rows would expire early. Set whichever clock is wrong.";
        checks.add(Finding::refusal("clock", message("ahead of")).remedy(remedy));
    } else if ours.duration_since(theirs) > CLOCK_TOLERANCE {
        checks.add(Finding::warning("clock", message("behind")));
    }
}

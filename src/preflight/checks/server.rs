//! The server itself: whether it is the one to delete from, and whether its clock can be believed.

use jiff::{SignedDuration, Timestamp};

use super::waivers;
use crate::db::Server;
use crate::model::error::Result;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(10);

pub async fn check(checks: &mut Checks<'_>, server: &Server) -> Result<()> {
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
        checks.add(Finding::warning("cluster", message).remedy(remedy));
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

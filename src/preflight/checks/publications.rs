//! What the subscribers of PostgreSQL's publications will see of a run.

use secrecy::ExposeSecret;

use crate::db::driver::Publication;
use crate::db::{self, Driver, Role, history};
use crate::model::error::Result;
use crate::model::schema::{Engine, Family};
use crate::policy::IntoTable;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

const CHECK: &str = "publication";

pub async fn check(checks: &mut Checks<'_>, family: &Family) -> Result<()> {
    if !checks.writes() {
        return Ok(());
    }
    for table in family.tables() {
        let (label, updates) = (&table.label, checks.updates());
        let sends = |it: &Publication| if updates { it.updates } else { it.deletes };
        let (sending, silent): (Vec<_>, Vec<_>) =
            checks.driver.publications(&table.name).await?.into_iter().partition(sends);
        let (sent, withheld) = match updates {
            true => {
                ("get each redacted value as an UPDATE", "get no UPDATE, and keep the old values")
            }
            false => {
                ("get a DELETE for each row, and lose it too", "get no DELETE, and keep its rows")
            }
        };
        for (publications, effect) in [(&sending, sent), (&silent, withheld)] {
            if !publications.is_empty() {
                let message = format!(
                    "{label} is published by {}, whose subscribers {effect}",
                    names(publications)
                );
                checks.add(Finding::note(CHECK, message));
            }
        }
        if checks.policy.drop_partitions && !sending.is_empty() {
            let message = format!(
                "subscribers of {} miss a dropped partition of {label}, and keep its rows",
                names(&sending)
            );
            let remedy = "Drop it on each subscriber too, or remove drop_partitions.";
            checks.add(Finding::warning(CHECK, message).remedy(remedy));
        }
    }
    if let Some(into) = &checks.policy.into {
        // The destination's own checks report one that cannot be read.
        let finding = match into.database.name == checks.policy.database.name {
            true => of_destination(checks.driver, into).await,
            false => of_other_database(into).await,
        };
        finding.ok().flatten().into_iter().for_each(|finding| checks.add(finding));
    }
    Ok(())
}

async fn of_other_database(into: &IntoTable) -> Result<Option<Finding>> {
    if !into.database.url.resolve().is_ok_and(|url| url.expose_secret().starts_with("postgres")) {
        return Ok(None);
    }
    let mut driver = db::connect(&into.database.url, Role::Read).await?;
    let finding = of_destination(&mut *driver, into).await;
    driver.close().await;
    finding
}

async fn of_destination(driver: &mut dyn Driver, into: &IntoTable) -> Result<Option<Finding>> {
    if driver.dialect().engine() != Engine::Postgres {
        return Ok(None);
    }
    let name = history::name_for(driver, &into.table).await?;
    let mut publications = driver.publications(&name).await?;
    publications.retain(|it| it.inserts);
    if publications.is_empty() {
        return Ok(None);
    }
    let message = format!(
        "the destination {} is published by {}, whose subscribers get each archived row as an INSERT",
        name.name,
        names(&publications)
    );
    Ok(Some(match driver.describe(&name).await? {
        Some(_) => Finding::note(CHECK, message),
        None => Finding::warning(CHECK, message).remedy(
            "A subscriber that lacks the table can stop replicating. Create it on each of them first.",
        ),
    }))
}

fn names(publications: &[Publication]) -> String {
    publications.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
}

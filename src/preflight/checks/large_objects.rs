//! A PostgreSQL large object lives outside its row, which holds only its number.

use crate::model::error::Result;
use crate::model::schema::Family;
use crate::policy::Action;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

const CHECK: &str = "large_objects";

pub async fn check(checks: &mut Checks<'_>, family: &Family) -> Result<()> {
    for table in family.tables() {
        for column in checks.driver.large_object_columns(&table.name).await? {
            let names = format!("{}.{column} names large objects", table.label);
            checks.add(match checks.policy.action {
                Action::Archive => Finding::refusal(
                    CHECK,
                    format!("{names}, and an archive would hold only their numbers"),
                )
                .remedy("Move their bytes to a bytea column first, with lo_get."),
                Action::Copy => {
                    Finding::warning(CHECK, format!("{names}, and a copy holds only their numbers"))
                }
                Action::Purge => Finding::warning(
                    CHECK,
                    format!("{names}, and a purge leaves their bytes in the database"),
                )
                .remedy("Run vacuumlo afterwards, which removes the objects that no row names."),
            });
        }
    }
    Ok(())
}

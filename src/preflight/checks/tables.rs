//! Tables from which a DELETE does not simply remove the rows that a SELECT showed.

use super::references::label;
use crate::db::Reference;
use crate::db::driver::TableProperties;
use crate::model::error::Result;
use crate::model::schema::{Engine, Family, Table};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// What later checks can rely on.
pub struct Standing {
    pub are_tables: bool,
    pub shows_all_rows: bool,
    /// The root's column that the server numbers.
    pub auto_increment: Option<String>,
}

pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
    references: &[Reference],
) -> Result<Standing> {
    let mut standing = Standing { are_tables: true, shows_all_rows: true, auto_increment: None };
    let mut hiding = Vec::new();
    for (position, table) in family.tables().enumerate() {
        let properties = checks.properties(&table.name).await?;
        if let Some(what) = &properties.not_a_table {
            let finding = Finding::refusal("table_kind", format!("{} is {what}", table.label));
            checks.add(finding.remedy("Name the ordinary table that holds the rows."));
            standing.are_tables = false;
            continue;
        }
        if let Some((what, remedy)) = properties.unsupported {
            checks.add(
                Finding::refusal("platform", format!("{} {what}", table.label)).remedy(remedy),
            );
            standing.are_tables = false;
            continue;
        }
        // A group will not even plan a statement that would change such a table.
        if checks.writes() && checks.driver.platform().is_group() && !has_key(checks, table).await?
        {
            let message =
                format!("{} has no primary key, which Group Replication needs", table.label);
            checks.add(Finding::refusal("key", message).remedy("Add one."));
            standing.are_tables = false;
            continue;
        }
        inheritance(checks, table, &properties, position == 0);
        if checks.writes() {
            writing(checks, table, &properties);
        }
        if checks.deletes() {
            deleting(checks, table, &properties);
        }
        hiding.extend(properties.hides_rows.then(|| table.label.clone()));
        if position == 0 {
            standing.auto_increment = properties.auto_increment;
        }
    }
    for reference in references.iter().filter(|_| family.root().engine == Engine::Postgres) {
        let from = label(family.root(), &reference.from);
        if !hiding.contains(&from) && checks.properties(&reference.from).await?.hides_rows {
            hiding.push(from);
        }
    }
    for table in hiding {
        let message = format!("row-level security can hide rows of {table} from this account");
        let remedy = "Connect as its owner, or as an account with BYPASSRLS that nothing else uses: \
                      that attribute lifts the rules of every table.";
        checks.add(Finding::refusal("row_security", message).remedy(remedy));
        standing.shows_all_rows = false;
    }
    Ok(standing)
}

/// Whether the server has a key for it, which need not be one that a run can walk.
async fn has_key(checks: &mut Checks<'_>, table: &Table) -> Result<bool> {
    let is_required = |name: &str| table.find(name).is_some_and(|at| !table.columns[at].nullable);
    let indexes = checks.indexes(&table.name).await?;
    Ok(indexes.iter().any(|it| it.unique && it.columns.iter().all(|(name, _)| is_required(name))))
}

fn inheritance(
    checks: &mut Checks<'_>,
    table: &Table,
    properties: &TableProperties,
    is_root: bool,
) {
    if !properties.wider_heirs.is_empty() && checks.policy.action.reads_rows() {
        let (label, heirs) = (&table.label, properties.wider_heirs.join(", "));
        let message = format!(
            "{label} is inherited by {heirs}, whose own columns an archive of {label} would lose"
        );
        let remedy = format!(
            "Replace this policy with one for each table that inherits from {label}. {label} \
             itself cannot be archived for as long as it has such an heir."
        );
        checks.add(Finding::refusal("inheritance", message).remedy(remedy));
    } else if !properties.heirs.is_empty() && !is_root {
        let (label, heirs) = (&table.label, properties.heirs.join(", "));
        let message =
            format!("{label} is an inheritance parent of {heirs}, whose rows can repeat its keys");
        let remedy = "Take it out of children, and give it a policy of its own.";
        checks.add(Finding::refusal("inheritance", message).remedy(remedy));
    }
}

fn writing(checks: &mut Checks<'_>, table: &Table, properties: &TableProperties) {
    let label = &table.label;
    if let Some(engine) = &properties.untransactional {
        let message = format!("{label} is stored in {engine}, which has no InnoDB transactions");
        let remedy = "Convert it to ENGINE = InnoDB in a maintenance window: that copies the table, \
                      and blocks writes until it ends.";
        checks.add(Finding::refusal("transactions", message).remedy(remedy));
    }
    if properties.versioned {
        let what = if checks.updates() { "a redacted value" } else { "a deleted row" };
        let message = format!("{label} is system-versioned, so {what} stays in its history");
        let remedy = "Ebbtide can work on it only without versioning. Ending that destroys all of its \
                      history and rebuilds the table, so save the history first.";
        checks.add(Finding::refusal("versioning", message).remedy(remedy));
    }
    if properties.subscribed {
        let message =
            format!("{label} is fed by a subscription, whose publisher keeps its own rows");
        checks.add(Finding::warning("subscription", message));
    }
}

fn deleting(checks: &mut Checks<'_>, table: &Table, properties: &TableProperties) {
    let label = &table.label;
    for rule in &properties.delete_rules {
        let message = format!("rule {rule} rewrites every DELETE from {label}");
        let remedy = "Drop the rule, or make it a trigger and name that in allow_triggers.";
        checks.add(Finding::refusal("rules", message).remedy(remedy));
    }
    for part in &properties.unidentified {
        let message = format!("{part} publishes its deletes, and has no replica identity");
        let identity = match &table.key_index {
            Some(index) if *part == *label => {
                format!("USING INDEX {}", checks.driver.dialect().name(index))
            }
            _ => "FULL".to_owned(),
        };
        let alter = format!("ALTER TABLE {part} REPLICA IDENTITY {identity};");
        let remedy = format!("Run: {}", checks.driver.without_queueing(&alter));
        checks.add(Finding::refusal("replica_identity", message).remedy(remedy));
    }
}

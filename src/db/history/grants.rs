//! Whether the account may write to a target. Each check returns the GRANT that is missing.

use crate::db::Driver;
use crate::db::access::Account;
use crate::db::catalog::{cell, first_row};
use crate::error::{Kind, Result};
use crate::schema::{Engine, Table, TableName};

/// `deletes` is whether rows may have to be taken out again.
pub async fn lacks_to_write(
    driver: &mut dyn Driver,
    table: &Table,
    deletes: bool,
) -> Result<Option<String>> {
    let Some(account) = Account::of(driver).await? else { return Ok(None) };
    let dialect = driver.dialect();
    let stored = table.columns.iter().filter(|column| !column.generated);
    let columns = stored.map(|column| dialect.name(&column.name)).collect::<Vec<_>>().join(", ");
    let missing = denied(driver, &table.name, &columns, deletes).await?;
    Ok(grant(driver, &account, &missing, &table.name))
}

/// For a table that does not exist, or that MySQL hides from an account with no grant on it.
pub async fn lacks_to_create(driver: &mut dyn Driver, name: &TableName) -> Result<Option<String>> {
    let Some(account) = Account::of(driver).await? else { return Ok(None) };
    let dialect = driver.dialect();
    if dialect.engine() == Engine::Postgres {
        let sql = format!(
            "SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
             FROM pg_namespace WHERE nspname = {}",
            dialect.text(&name.schema)
        );
        let schema = dialect.name(&name.schema);
        let grant = format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {};", account.quoted);
        return Ok(match cell(first_row(&driver.query(&sql).await?), 0) {
            "t" => None,
            "f" => Some(grant),
            _ => Some(format!("CREATE SCHEMA {schema}; {grant}")),
        });
    }
    // The server looks at the grants before it looks for the table.
    let mut missing = denied(driver, name, "c", true).await?;
    let create = dialect.text(&format!("CREATE TABLE {} (c INT)", dialect.table(name)));
    if is_denied(driver, &format!("PREPARE ebbtide FROM {create}; DEALLOCATE PREPARE ebbtide"))
        .await?
    {
        missing.push("CREATE");
    }
    Ok(grant(driver, &account, &missing, name))
}

/// Has the server plan each statement, so that roles count.
async fn denied(
    driver: &mut dyn Driver,
    name: &TableName,
    columns: &str,
    deletes: bool,
) -> Result<Vec<&'static str>> {
    let dialect = driver.dialect();
    let (table, is_postgres) = (dialect.table(name), dialect.engine() == Engine::Postgres);
    let overriding = if is_postgres { "OVERRIDING SYSTEM VALUE" } else { "" };
    let rows = format!("SELECT {columns} FROM {table} WHERE 1 = 0");
    let mut statements =
        vec![("INSERT", format!("INSERT INTO {table} ({columns}) {overriding} {rows}"))];
    statements.insert(0, ("SELECT", rows));
    statements.extend(deletes.then(|| ("DELETE", format!("DELETE FROM {table} WHERE 1 = 0"))));
    let mut missing = Vec::new();
    for (privilege, statement) in statements {
        if is_denied(driver, &format!("EXPLAIN {statement}")).await? {
            missing.push(privilege);
        }
    }
    Ok(missing)
}

/// Any other error of the statement says nothing about grants.
async fn is_denied(driver: &mut dyn Driver, sql: &str) -> Result<bool> {
    match driver.execute(sql).await {
        Err(error) if error.kind == Kind::Disconnected => Err(error),
        outcome => Ok(outcome.is_err_and(|error| error.kind == Kind::Denied)),
    }
}

fn grant(
    driver: &dyn Driver,
    account: &Account,
    missing: &[&str],
    on: &TableName,
) -> Option<String> {
    let table = driver.dialect().table(on);
    (!missing.is_empty())
        .then(|| format!("GRANT {} ON {table} TO {};", missing.join(", "), account.quoted))
}

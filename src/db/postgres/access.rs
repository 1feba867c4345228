//! Grants on PostgreSQL.

use async_trait::async_trait;

use super::advice::tree;
use super::client::Postgres;
use super::dialect::{PostgresDialect, oid, with_tree};
use crate::db::dialect::Dialect;
use crate::db::driver::{Access, Account, Client, Driver, GrantNeed, GrantRules, cell, first_row};
use crate::model::error::Result;
use crate::model::health::Signal;
use crate::model::schema::TableName;

#[async_trait]
impl Access for Postgres {
    fn grant_rules(&self) -> GrantRules {
        GrantRules { needs_schema_usage: true, needs_lock_privilege: true, hides_ungranted: false }
    }

    async fn account(&mut self) -> Result<Option<Account>> {
        let quoted = PostgresDialect.name(&self.first_cell("SELECT CURRENT_USER").await?);
        Ok(Some(Account { quoted, dialect: self.dialect() }))
    }

    async fn may_use_schema(&mut self, schema: &str) -> Result<bool> {
        let sql = format!("SELECT has_schema_privilege({}, 'USAGE')", self.dialect().text(schema));
        Ok(self.first_cell(&sql).await? == "t")
    }

    async fn sees_every_column(&mut self, _table: &TableName) -> Result<bool> {
        Ok(true)
    }

    async fn partition_needs(
        &mut self,
        account: &Account,
        table: &TableName,
    ) -> Result<Vec<GrantNeed>> {
        let (schema, account) = (PostgresDialect.name(&table.schema), &account.quoted);
        let sql = format!(
            "SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE'),
               has_schema_privilege(relnamespace, 'CREATE')
             FROM pg_class WHERE oid = {}",
            oid(table)
        );
        let rows = self.query(&sql).await?;
        let row = first_row(&rows);
        let create = format!("GRANT CREATE ON SCHEMA {schema} TO {account};");
        let mut needs = vec![GrantNeed { statements: Some(create), is_met: cell(row, 2) == "t" }];
        if PostgresDialect.name(cell(row, 0)) != *account {
            let is_met = cell(row, 1) == "t";
            let statements = share_ownership(self, table, account, is_met).await?;
            needs.push(GrantNeed { statements, is_met });
        }
        Ok(needs)
    }

    async fn grant_for_signal(&mut self, signal: Signal) -> Option<String> {
        let account = self.account().await.ok()??.quoted;
        if signal == Signal::Lag && self.platform.is_aurora() {
            return Some(format!(
                "GRANT EXECUTE ON FUNCTION aurora_replica_status() TO {account};"
            ));
        }
        if matches!(signal, Signal::Lag | Signal::SlotBacklog) {
            let withheld = withheld_functions(self, signal).await.ok()?;
            if !withheld.is_empty() {
                return Some(format!("GRANT EXECUTE ON FUNCTION {withheld} TO {account};"));
            }
        }
        if signal == Signal::WalArchiveBacklog {
            return Some(format!("GRANT pg_monitor TO {account};"));
        }
        (signal != Signal::Probe).then(|| format!("GRANT pg_read_all_stats TO {account};"))
    }

    async fn missing_grant_to_create(
        &mut self,
        name: &TableName,
        _deletes: bool,
    ) -> Result<Option<String>> {
        let Some(account) = self.account().await? else { return Ok(None) };
        let dialect = self.dialect();
        let sql = format!(
            "SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
             FROM pg_namespace WHERE nspname = {}",
            dialect.text(&name.schema)
        );
        let schema = dialect.name(&name.schema);
        let grant = format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {};", account.quoted);
        Ok(match self.first_cell(&sql).await?.as_str() {
            "t" => None,
            "f" => Some(grant),
            _ => Some(format!("CREATE SCHEMA {schema}; {grant}")),
        })
    }
}

/// The functions behind a signal that this account may not call, as GRANT lists them.
async fn withheld_functions(driver: &mut dyn Driver, signal: Signal) -> Result<String> {
    let of_lag = match signal {
        Signal::Lag => {
            "pg_stat_get_wal_senders pg_stat_get_wal_receiver pg_last_wal_replay_lsn pg_is_wal_replay_paused"
        }
        _ => "",
    };
    let sql = format!(
        "SELECT string_agg(name || '()', ', ')
         FROM unnest(string_to_array(trim('pg_current_wal_flush_lsn pg_get_replication_slots {of_lag}'), ' ')) name
         WHERE NOT has_function_privilege(name || '()', 'EXECUTE')"
    );
    driver.first_cell(&sql).await
}

/// The statements that give an account the rights of a table's owner, over that table
/// alone. `None` where that cannot be done without costing the owner its own.
async fn share_ownership(
    driver: &mut dyn Driver,
    table: &TableName,
    account: &str,
    has_rights: bool,
) -> Result<Option<String>> {
    let dialect = driver.dialect();
    let sql = format!(
        "{} SELECT rolname, left(md5(current_database() || c.oid), 8), rolsuper, rolinherit AND rolname !~ '^pg_',
           NOT (rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls OR rolname ~ '^pg_')
           AND NOT EXISTS (SELECT FROM pg_auth_members WHERE member = r.oid)
           AND NOT EXISTS (SELECT FROM pg_shdepend d WHERE refobjid = r.oid AND refclassid = 'pg_authid'::regclass
             AND NOT (dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND (classid = 'pg_namespace'::regclass AND deptype = 'a'
                 OR classid = 'pg_class'::regclass AND (objid IN (TABLE tree)
                   OR objid IN (SELECT objid FROM pg_depend WHERE refobjid IN (TABLE tree))))))
         FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = {}",
        with_tree(table),
        oid(table)
    );
    let rows = driver.query(&sql).await?;
    let row = first_row(&rows);
    let [is_superuser, inherits, has_nothing_else] = [2, 3, 4].map(|at| cell(row, at) == "t");
    let owner = dialect.name(cell(row, 0));
    if has_nothing_else {
        return Ok(Some(format!("GRANT {owner} TO {account};")));
    }
    if !is_superuser && !inherits {
        return Ok(None);
    }
    let role = dialect.name(&format!("ebbtide_owner_{}", cell(row, 1)));
    let mut statements = format!(
        "CREATE ROLE {role} NOLOGIN; GRANT {role} TO {owner}, {account}; GRANT USAGE, CREATE ON SCHEMA {} TO {role};",
        dialect.name(&table.schema)
    );
    for (name, _) in tree(driver, table).await? {
        statements += &format!(" ALTER TABLE {name} OWNER TO {role};");
    }
    // An account that has the owner's rights needs no change of owner.
    Ok((!has_rights).then(|| driver.without_queueing(&statements)))
}

//! Grants on MySQL and MariaDB.

use async_trait::async_trait;

use super::client::Mysql;
use super::dialect::named;
use super::grants::Grants;
use crate::db::driver::{
    Access, Account, Client, Driver, GrantNeed, GrantRules, cell, denied_writes, first_cells,
    first_row, is_denied,
};
use crate::model::error::Result;
use crate::model::health::Signal;
use crate::model::schema::{Engine, TableName};

#[async_trait]
impl Access for Mysql {
    fn grant_rules(&self) -> GrantRules {
        GrantRules { needs_schema_usage: false, needs_lock_privilege: false, hides_ungranted: true }
    }

    async fn account(&mut self) -> Result<Option<Account>> {
        let (name, dialect) = (self.first_cell("SELECT CURRENT_USER").await?, self.dialect());
        let quoted = match name.rsplit_once('@') {
            Some((user, host)) => format!("{}@{}", dialect.name(user), dialect.name(host)),
            None => dialect.name(&name),
        };
        Ok(Some(Account { quoted, dialect }))
    }

    async fn may_use_schema(&mut self, _schema: &str) -> Result<bool> {
        Ok(true)
    }

    /// The catalog leaves out the columns that the account has no grant on, and `*` leaves out the
    /// invisible ones. The table's definition has them all.
    async fn sees_every_column(&mut self, table: &TableName) -> Result<bool> {
        let dialect = self.dialect();
        let sql = format!(
            "SELECT 1 FROM information_schema.columns WHERE {} AND privileges LIKE '%select%'",
            named(&*dialect, "table_schema", "table_name", table)
        );
        let readable = self.query(&sql).await?.len();
        let rows = self.query(&format!("SHOW CREATE TABLE {}", dialect.table(table))).await?;
        let is_column = |line: &&str| line.starts_with("  `") || line.starts_with("  \"");
        Ok(cell(first_row(&rows), 1).lines().filter(is_column).count() <= readable)
    }

    async fn partition_needs(
        &mut self,
        account: &Account,
        table: &TableName,
    ) -> Result<Vec<GrantNeed>> {
        // The table that a partition is exchanged with gets its name only then.
        let needed = ["SELECT", "ALTER", "CREATE", "DROP", "INSERT", "LOCK TABLES"];
        let any_table = TableName { schema: table.schema.clone(), name: String::new() };
        let grants = Grants::read(self).await?;
        let is_met = needed.iter().all(|privilege| grants.allow(privilege, &any_table));
        let grant = grant_on_database(self, &needed, &table.schema, &account.quoted).await?;
        Ok(vec![GrantNeed { statements: Some(grant), is_met }])
    }

    async fn grant_for_signal(&mut self, signal: Signal) -> Option<String> {
        let account = self.account().await.ok()??.quoted;
        let privileges: &[&str] = match (self.dialect.engine, signal) {
            (_, Signal::Probe) => return None,

            (Engine::Mysql, Signal::Lag | Signal::FlowControl) if self.platform.is_group() => &[
                "REPLICATION CLIENT ON *.*",
                "SELECT ON performance_schema.replication_group_members",
                "SELECT ON performance_schema.replication_group_member_stats",
            ],
            (Engine::Mysql, Signal::Lag) => &["REPLICATION CLIENT ON *.*"],
            (Engine::Mariadb, Signal::Lag) => &["BINLOG MONITOR, SLAVE MONITOR ON *.*"],
            (Engine::Mysql, Signal::Slowdown) => &[
                "SELECT ON performance_schema.events_statements_current",
                "SELECT ON performance_schema.threads",
            ],
            (Engine::Mysql, Signal::ApplicationWait) => &[
                "SELECT ON performance_schema.data_lock_waits",
                "SELECT ON performance_schema.threads",
                "PROCESS ON *.*",
            ],
            _ => &["PROCESS ON *.*"],
        };
        let statements: Vec<_> =
            privileges.iter().map(|it| format!("GRANT {it} TO {account};")).collect();
        Some(statements.join(" "))
    }

    async fn missing_grant_to_create(
        &mut self,
        name: &TableName,
        deletes: bool,
    ) -> Result<Option<String>> {
        let Some(account) = self.account().await? else { return Ok(None) };
        let dialect = self.dialect();
        // The server looks at the grants before it looks for the table.
        let mut missing = denied_writes(self, name, "c", deletes).await?;
        let create = dialect.text(&format!("CREATE TABLE {} (c INT)", dialect.table(name)));
        if is_denied(self, &format!("PREPARE ebbtide FROM {create}; DEALLOCATE PREPARE ebbtide"))
            .await?
        {
            missing.push("CREATE");
        }
        Ok(account.grant_missing(&missing, name))
    }
}

/// A grant on every table of a database.
///
/// Of the grants whose patterns match a database, only one counts, and the most exact wins. So the
/// new one repeats what the others give.
async fn grant_on_database(
    driver: &mut dyn Driver,
    privileges: &[&str],
    database: &str,
    account: &str,
) -> Result<String> {
    let dialect = driver.dialect();
    let literal = driver.query("SHOW VARIABLES LIKE 'partial_revokes'").await?;
    let has_patterns = cell(first_row(&literal), 1) != "ON";
    let escaped = database.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
    let mut privileges: Vec<String> = privileges.iter().map(|it| (*it).to_owned()).collect();
    let (mut patterns, mut option) = (Vec::new(), "");
    let lines = first_cells(&driver.query("SHOW GRANTS").await?);
    for line in lines.iter().filter(|_| has_patterns) {
        let Some((listed, pattern)) = database_grant(line) else { continue };
        let (name, like, escape) =
            (dialect.text(database), dialect.text(&pattern), dialect.text("\\"));
        let matches = format!("SELECT CAST({name} AS BINARY) LIKE {like} ESCAPE {escape}");
        if cell(first_row(&driver.query(&matches).await?), 0) != "1" {
            continue;
        }
        for privilege in listed.split(", ").filter(|it| *it != "USAGE") {
            if privileges.iter().all(|known| known != privilege) {
                privileges.push(privilege.to_owned());
            }
        }
        if line.ends_with(" WITH GRANT OPTION") {
            option = " WITH GRANT OPTION";
        }
        patterns.push(pattern);
    }
    if privileges.iter().any(|it| it == "ALL PRIVILEGES") {
        privileges = vec!["ALL PRIVILEGES".to_owned()];
    }
    // An operator who spelt the name plainly gets no second grant beside the first.
    let is_plain = !has_patterns || patterns == [database];
    let pattern = dialect.name(if is_plain { database } else { &escaped });
    Ok(format!("GRANT {} ON {pattern}.* TO {account}{option};", privileges.join(", ")))
}

/// The privileges and the pattern in a line of SHOW GRANTS, if it is about whole databases.
fn database_grant(line: &str) -> Option<(&str, String)> {
    let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
    let quote = rest.get(..1).filter(|quote| ["`", "\""].contains(quote))?;
    let (pattern, _) = rest[1..].split_once(&format!("{quote}.* TO "))?;
    Some((privileges, pattern.replace(&quote.repeat(2), quote)))
}

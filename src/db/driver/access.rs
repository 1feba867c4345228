//! What an account needs to be granted, how to tell whether it has that, and how to grant it.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{Catalog, TriggerEvent};
use super::client::Client;
use crate::db::dialect::Dialect;
use crate::model::error::{Kind, Result};
use crate::model::health::Signal;
use crate::model::schema::{Table, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Privilege {
    Select,
    Delete,
    /// PostgreSQL locks rows only for an account that may update some column, such as this one.
    Lock(String),
    /// Setting these columns to NULL. It also allows what `Lock` does.
    Update(Vec<String>),
    /// MySQL shows a table's triggers only to an account that may change them.
    Trigger,
}

/// A right that an account needs.
pub struct GrantNeed {
    /// The statements that grant it, if that can be done safely.
    pub statements: Option<String>,
    pub is_met: bool,
}

/// What an engine demands beyond SELECT and DELETE on the tables.
#[derive(Clone, Copy, Default)]
pub struct GrantRules {
    /// USAGE on each table's schema.
    pub needs_schema_usage: bool,
    /// [`Privilege::Lock`] on the tables whose rows a SELECT locks.
    pub needs_lock_privilege: bool,
    /// The catalog hides tables, triggers and foreign keys from an account with no grant on them.
    pub hides_ungranted: bool,
}

/// The session's account, as GRANT spells it.
pub struct Account {
    pub quoted: String,
    pub dialect: Arc<dyn Dialect>,
}

impl Account {
    pub fn grant(&self, privileges: &[Privilege], table: &TableName) -> String {
        let word = |privilege: &Privilege| match privilege {
            Privilege::Select => "SELECT".to_owned(),
            Privilege::Delete => "DELETE".to_owned(),
            Privilege::Lock(column) => format!("UPDATE ({})", self.dialect.name(column)),
            // MySQL locks rows only for an account that may change the whole table.
            Privilege::Update(_) if self.dialect.engine().speaks_mysql() => "UPDATE".to_owned(),
            Privilege::Update(columns) => {
                let names: Vec<_> = columns.iter().map(|it| self.dialect.name(it)).collect();
                format!("UPDATE ({})", names.join(", "))
            }
            Privilege::Trigger => "TRIGGER".to_owned(),
        };
        let words: Vec<_> = privileges.iter().map(word).collect();
        self.grant_list(&words.join(", "), table)
    }

    /// `None` if no privilege is missing.
    pub fn grant_missing(&self, missing: &[&str], table: &TableName) -> Option<String> {
        (!missing.is_empty()).then(|| self.grant_list(&missing.join(", "), table))
    }

    fn grant_list(&self, privileges: &str, table: &TableName) -> String {
        format!("GRANT {privileges} ON {} TO {};", self.dialect.table(table), self.quoted)
    }

    pub fn grant_schema(&self, schema: &str) -> String {
        format!("GRANT USAGE ON SCHEMA {} TO {};", self.dialect.name(schema), self.quoted)
    }

    pub fn grant_process(&self) -> String {
        format!("GRANT PROCESS ON *.* TO {};", self.quoted)
    }
}

/// Tells what the account may do, and writes the GRANT statements that it lacks.
#[async_trait]
pub trait Access: Catalog {
    fn grant_rules(&self) -> GrantRules;

    /// `None` on an engine with no accounts.
    async fn account(&mut self) -> Result<Option<Account>>;

    async fn may_use_schema(&mut self, schema: &str) -> Result<bool>;

    /// Whether an account that may run `SELECT *` on the table can read all of its columns.
    async fn sees_every_column(&mut self, table: &TableName) -> Result<bool>;

    /// The grants with which the table's partitions can be detached and dropped.
    async fn partition_needs(
        &mut self,
        account: &Account,
        table: &TableName,
    ) -> Result<Vec<GrantNeed>>;

    /// The statements that let the account read a signal.
    async fn grant_for_signal(&mut self, signal: Signal) -> Option<String>;

    /// For a history table that does not exist, or that is hidden from the account.
    async fn missing_grant_to_create(
        &mut self,
        name: &TableName,
        deletes: bool,
    ) -> Result<Option<String>>;

    /// For a table that was not found, and that may only be hidden from the account.
    async fn missing_grant_to_see(&mut self, name: &TableName) -> Result<Option<String>> {
        let account = self.account().await?.filter(|_| self.grant_rules().hides_ungranted);
        let Some(account) = account else { return Ok(None) };
        Ok(account.grant_missing(&denied_writes(self, name, "c", false).await?, name))
    }

    /// `deletes` is whether rows may have to be taken out of the table again.
    async fn missing_grant_to_write(
        &mut self,
        table: &Table,
        deletes: bool,
    ) -> Result<Option<String>> {
        let Some(account) = self.account().await? else { return Ok(None) };
        let dialect = self.dialect();
        let stored = table.columns.iter().filter(|column| !column.generated);
        let columns =
            stored.map(|column| dialect.name(&column.name)).collect::<Vec<_>>().join(", ");
        let missing = denied_writes(self, &table.name, &columns, deletes).await?;
        Ok(account.grant_missing(&missing, &table.name))
    }

    /// Asks the server by planning a statement that needs the privilege, so that roles count.
    async fn has_privilege(&mut self, privilege: &Privilege, table: &TableName) -> Result<bool> {
        let name = self.dialect().table(table);
        let statement = match privilege {
            Privilege::Select => format!("SELECT * FROM {name} WHERE 1 = 0"),
            Privilege::Delete => format!("DELETE FROM {name} WHERE 1 = 0"),
            Privilege::Lock(_) => format!("SELECT 1 FROM {name} WHERE 1 = 0 FOR UPDATE"),
            Privilege::Update(columns) => {
                let set = columns.iter().map(|it| format!("{} = NULL", self.dialect().name(it)));
                format!("UPDATE {name} SET {} WHERE 1 = 0", set.collect::<Vec<_>>().join(", "))
            }
            Privilege::Trigger => {
                return Ok(self.triggers(table, TriggerEvent::Delete).await?.complete);
            }
        };
        let mut held = self.execute(&format!("EXPLAIN {statement}")).await.map(|_| true);
        if held.is_ok() && *privilege == Privilege::Select {
            held = self.sees_every_column(table).await;
        }
        match held {
            Err(error) if error.kind == Kind::Denied => Ok(false),
            held => held,
        }
    }
}

/// Has the server plan each statement, so that roles count.
pub async fn denied_writes(
    driver: &mut (impl Client + ?Sized),
    name: &TableName,
    columns: &str,
    deletes: bool,
) -> Result<Vec<&'static str>> {
    let dialect = driver.dialect();
    let (table, overriding) = (dialect.table(name), dialect.syntax().insert_override);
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
pub async fn is_denied(driver: &mut (impl Client + ?Sized), sql: &str) -> Result<bool> {
    match driver.execute(sql).await {
        Err(error) if error.kind == Kind::Disconnected => Err(error),
        outcome => Ok(outcome.is_err_and(|error| error.kind == Kind::Denied)),
    }
}

//! What an account needs to be granted, how to tell whether it has that, and how to grant it.

use super::catalog::{cell, first_row};
use super::{Dialect, Driver, advice};
use crate::error::{Kind, Result};
use crate::schema::{Engine, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Privilege {
    Select,
    Delete,
    /// PostgreSQL locks rows only for an account that may update some column, such as this one.
    Lock(String),
    /// MySQL shows a table's triggers only to an account that may change them.
    Trigger,
}

/// A right that an account needs.
pub struct Need {
    /// What gives it, if that can be done safely.
    pub statements: Option<String>,
    pub is_met: bool,
}

/// The session's account, as GRANT spells it.
pub struct Account {
    pub quoted: String,
    dialect: std::sync::Arc<dyn Dialect>,
}

impl Account {
    /// SQLite has no accounts.
    pub async fn of(driver: &mut dyn Driver) -> Result<Option<Self>> {
        let dialect = driver.dialect();
        if dialect.engine() == Engine::Sqlite {
            return Ok(None);
        }
        let rows = driver.query("SELECT CURRENT_USER").await?;
        let name = cell(first_row(&rows), 0);
        let quoted = match name.rsplit_once('@').filter(|_| dialect.engine().speaks_mysql()) {
            Some((user, host)) => format!("{}@{}", dialect.name(user), dialect.name(host)),
            None => dialect.name(name),
        };
        Ok(Some(Self { quoted, dialect }))
    }

    pub fn grant(&self, privileges: &[Privilege], table: &TableName) -> String {
        let word = |privilege: &Privilege| match privilege {
            Privilege::Select => "SELECT".to_owned(),
            Privilege::Delete => "DELETE".to_owned(),
            Privilege::Lock(column) => format!("UPDATE ({})", self.dialect.name(column)),
            Privilege::Trigger => "TRIGGER".to_owned(),
        };
        let words: Vec<_> = privileges.iter().map(word).collect();
        format!("GRANT {} ON {} TO {};", words.join(", "), self.dialect.table(table), self.quoted)
    }

    pub fn grant_schema(&self, schema: &str) -> String {
        format!("GRANT USAGE ON SCHEMA {} TO {};", self.dialect.name(schema), self.quoted)
    }

    /// The grants with which partitions can be detached and dropped.
    pub async fn for_partitions(
        &self,
        driver: &mut dyn Driver,
        table: &TableName,
    ) -> Result<Vec<Need>> {
        let (schema, account) = (self.dialect.name(&table.schema), &self.quoted);
        if self.dialect.engine().speaks_mysql() {
            // The table that a partition is exchanged with gets its name only then.
            let needed = ["SELECT", "ALTER", "CREATE", "DROP", "INSERT", "LOCK TABLES"];
            let held = super::mysql::catalog::holds_on_database(driver, &needed, table).await?;
            let grant = advice::grant_on_database(driver, &needed, &table.schema, account).await?;
            return Ok(vec![Need { statements: Some(grant), is_met: held }]);
        }
        let sql = format!(
            "SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE'),
               has_schema_privilege(relnamespace, 'CREATE')
             FROM pg_class WHERE oid = {}",
            super::postgres::catalog::oid(table)
        );
        let rows = driver.query(&sql).await?;
        let row = first_row(&rows);
        let create = format!("GRANT CREATE ON SCHEMA {schema} TO {account};");
        let mut needs = vec![Need { statements: Some(create), is_met: cell(row, 2) == "t" }];
        if self.dialect.name(cell(row, 0)) != *account {
            let is_met = cell(row, 1) == "t";
            // An account that has the owner's rights needs no change of owner.
            let statements = advice::share_ownership(driver, table, account)
                .await?
                .filter(|it| !is_met || it.starts_with("GRANT"));
            needs.push(Need { statements, is_met });
        }
        Ok(needs)
    }

    pub fn grant_process(&self) -> String {
        format!("GRANT PROCESS ON *.* TO {};", self.quoted)
    }
}

/// Asks the server by planning a statement that needs the privilege, so that roles count.
pub async fn holds(
    driver: &mut dyn Driver,
    privilege: &Privilege,
    table: &TableName,
) -> Result<bool> {
    let name = driver.dialect().table(table);
    let statement = match privilege {
        Privilege::Select => format!("SELECT * FROM {name} WHERE 1 = 0"),
        Privilege::Delete => format!("DELETE FROM {name} WHERE 1 = 0"),
        Privilege::Lock(_) => format!("SELECT 1 FROM {name} WHERE 1 = 0 FOR UPDATE"),
        Privilege::Trigger => {
            let seen =
                super::catalog::triggers(driver, table, super::catalog::Event::Delete).await?;
            return Ok(seen.complete);
        }
    };
    let mut held = driver.execute(&format!("EXPLAIN {statement}")).await.map(|_| true);
    if held.is_ok() && *privilege == Privilege::Select && driver.dialect().engine().speaks_mysql() {
        held = super::mysql::catalog::shows_every_column(driver, table).await;
    }
    match held {
        Err(error) if error.kind == Kind::Denied => Ok(false),
        held => held,
    }
}

/// The database that a MySQL URL names.
pub async fn current_database(driver: &mut dyn Driver) -> Result<String> {
    Ok(cell(first_row(&driver.query("SELECT DATABASE()").await?), 0).to_owned())
}

/// Whether the account may name things in a PostgreSQL schema.
pub async fn may_use_schema(driver: &mut dyn Driver, schema: &str) -> Result<bool> {
    let sql = format!("SELECT has_schema_privilege({}, 'USAGE')", driver.dialect().text(schema));
    Ok(cell(first_row(&driver.query(&sql).await?), 0) == "t")
}

//! Which database a connection reached. Logs and the hold index store it as this text.

use std::fmt;
use std::ops::Deref;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The address that we dialled, with the server's own ids. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ServerId(String);

impl ServerId {
    pub(in crate::db) fn postgres(
        address: &str,
        (database, oid): (&str, &str),
        system: &str,
        timeline: &str,
    ) -> Self {
        Self(format!(
            "postgres://{address}/{database} system {system} timeline {timeline} database {oid}"
        ))
    }

    pub(in crate::db) fn mysql(address: &str, database: &str, ids: &str) -> Self {
        Self(format!("mysql://{address}/{database} server {ids}"))
    }

    pub(in crate::db) fn sqlite(path: &Path, host: &str, inode: u64) -> Self {
        Self(format!("sqlite:{} on {host} inode {inode}", path.display()))
    }

    /// Whether this is the same database at any address, or on PostgreSQL a failover or a clone.
    pub fn may_be_copy_of(&self, other: &Self) -> bool {
        self.lineage() == other.lineage()
    }

    /// Whether both are on one MySQL server, where a connection to one database reaches them all.
    pub fn shares_tables_with(&self, other: &Self) -> bool {
        self.mysql_server().is_some_and(|ids| Some(ids) == other.mysql_server())
    }

    fn lineage(&self) -> &str {
        let own = self.0.rsplit_once('/').map_or(&*self.0, |(_, own)| own);
        own.rsplit_once(" timeline ").map_or(own, |(own, _)| own)
    }

    fn mysql_server(&self) -> Option<&str> {
        Some(self.0.strip_prefix("mysql://")?.rsplit_once(" server ")?.1)
    }
}

impl Deref for ServerId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
impl From<&str> for ServerId {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failover_is_a_copy_and_is_stored_as_text() {
        let first = ServerId::postgres("a:5432", ("shop", "16384"), "77", "00000001");
        let stored = "\"postgres://a:5432/shop system 77 timeline 00000001 database 16384\"";
        assert_eq!(serde_json::to_string(&first).unwrap(), stored);
        assert!(first.may_be_copy_of(&ServerId::postgres("b:1", ("shop", "16384"), "77", "2")));
        assert!(!first.may_be_copy_of(&ServerId::postgres("a:5432", ("shop", "16384"), "78", "1")));
        assert!(!first.shares_tables_with(&first));
    }

    #[test]
    fn databases_of_one_server_share_tables() {
        let shop = ServerId::mysql("a:3306", "shop", "u1");
        assert!(shop.shares_tables_with(&ServerId::mysql("b:3306", "blog", "u1")));
        assert!(!shop.shares_tables_with(&ServerId::mysql("a:3306", "shop", "u2")));
    }
}

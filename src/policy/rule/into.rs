//! Which tables a policy's `into` fills.

use crate::model::schema::Table;
use crate::policy::Policy;

impl Policy {
    /// Takes a table of the `into` database, and gives the spelling of the one whose rows go there.
    pub fn source_of(&self, history: &Table) -> Option<&String> {
        let into = &self.into.as_ref()?.table;
        if history.may_be_called(into) {
            return Some(&self.table);
        }
        let schema = into.rsplit_once('.').map(|(schema, _)| format!("{schema}."));
        self.tables().skip(1).find(|child| {
            let name = Self::history_name(&bare(&self.table), &bare(into), &bare(child));
            history.may_be_called(&format!("{}{name}", schema.as_deref().unwrap_or_default()))
        })
    }

    pub fn has_table_of(&self, other: &Self) -> bool {
        self.database.name == other.database.name && bare(&self.table) == bare(&other.table)
    }
}

/// Without its schema, its quotes and its capitals.
fn bare(spelling: &str) -> String {
    spelling.rsplit('.').next().unwrap_or(spelling).replace(['"', '`'], "").to_lowercase()
}

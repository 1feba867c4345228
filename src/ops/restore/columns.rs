//! The columns that `--skip-column` and `--rename-column` name, and those that need no flag.

use std::borrow::Cow;

use crate::archive::Segment;
use crate::db::history::{self, HistoryConnection};
use crate::model::error::Result;
use crate::model::schema::{Member, Table};

/// In place, a bare name means only the tables that have lost that column, if any has. Another
/// table's column of the same name would otherwise be left out too.
pub(super) async fn qualify(
    skipped: &mut Vec<String>,
    renamed: &mut Vec<(String, String)>,
    writer: &mut HistoryConnection,
    segments: &[Segment],
) -> Result<()> {
    if skipped.is_empty() && renamed.is_empty() {
        return Ok(());
    }
    let mut tables: Vec<(&Table, Option<Table>)> = Vec::new();
    for table in segments.iter().flat_map(|segment| segment.info.family.tables()) {
        if tables.iter().all(|(known, _)| *known != table) {
            let name = history::name_for_restore(writer.driver(), table, "").await?;
            tables.push((table, writer.driver().describe(&name).await?));
        }
    }
    let qualified = |name: &String| {
        let lacks =
            |real: &Option<Table>| real.as_ref().is_some_and(|real| real.find(name).is_none());
        let lost = tables.iter().filter(|(table, real)| table.find(name).is_some() && lacks(real));
        let names: Vec<String> = lost.map(|(table, _)| format!("{}.{name}", table.label)).collect();
        if names.is_empty() { vec![name.clone()] } else { names }
    };
    *skipped = skipped.iter().flat_map(qualified).collect();
    let each = |(old, new): &(String, String)| {
        qualified(old).into_iter().map(|old| (old, new.clone())).collect::<Vec<_>>()
    };
    *renamed = renamed.iter().flat_map(each).collect();
    Ok(())
}

/// SQLite soon gives a child's rowid to another row, and VACUUM changes it. So a child with no other
/// key returns to its table as a row with no key, under a new rowid.
pub(super) fn without_rowid<'a>(member: &'a Member, real: &Table) -> Cow<'a, Member> {
    let has_rowid = |table: &Table| table.columns.last().is_some_and(|last| last.implicit);
    let mut member = Cow::Borrowed(member);
    if member.parent.is_some()
        && has_rowid(&member.table)
        && has_rowid(real)
        && real.name == member.table.name
    {
        let table = &mut member.to_mut().table;
        table.columns.pop();
        table.key.clear();
    }
    member
}

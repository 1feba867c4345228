//! The columns that `--skip-column` and `--rename-column` name, and those that need no flag.

use std::borrow::Cow;

use crate::archive::Segment;
use crate::db::Driver;
use crate::db::history::{self, HistoryConnection};
use crate::model::error::Result;
use crate::model::schema::{Family, Keyless, Member, Table};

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

/// SQLite soon gives a rowid to another row, and VACUUM changes it. So a row with no other key
/// returns to its table as a row with no key, unless its pointers must find it afterwards. A root
/// is looked up by `lookup`, and has none if a child is joined to its rowid.
pub(super) fn without_rowid<'a>(
    member: &'a Member,
    real: &Table,
    lookup: Option<&String>,
) -> Cow<'a, Member> {
    let lookup =
        lookup.and_then(|name| member.table.find(name)).filter(|_| member.parent.is_none());
    let mut member = Cow::Borrowed(member);
    if (member.parent.is_some() || lookup.is_some())
        && member.pointers.is_empty()
        && has_rowid(&member.table)
        && has_rowid(real)
        && real.name == member.table.name
    {
        let member = member.to_mut();
        member.table.columns.pop();
        member.table.key.clear();
        member.keyless = lookup.map(|column| Keyless {
            walk: Vec::new(),
            in_history: Vec::new(),
            in_restore: vec![column],
            spans_tables: false,
        });
    }
    member
}

pub(super) fn has_rowid(table: &Table) -> bool {
    table.columns.last().is_some_and(|last| last.implicit)
}

/// The column by which [`without_rowid`] looks for roots: one that starts an index, or the age.
pub(super) async fn root_lookup(
    driver: &mut dyn Driver,
    segments: &[Segment],
    real: &Table,
    skipped: &[String],
) -> Result<Option<String>> {
    let joins_rowid = |family: &Family| {
        let children = family.members.iter().filter(|member| member.parent == Some(0));
        let mut joined =
            children.flat_map(|child| &child.join).filter_map(|(_, to)| family.root().find(to));
        joined.any(|column| family.root().columns[column].implicit)
    };
    if !has_rowid(real) || segments.iter().any(|segment| joins_rowid(&segment.info.family)) {
        return Ok(None);
    }
    let mut shared = real.clone();
    shared.columns.retain(|column| {
        segments.iter().map(|segment| segment.info.family.root()).all(|root| {
            let own = root.find(&column.name);
            own.is_some() && skipped.iter().all(|name| root.find_qualified(name) != own)
        })
    });
    let mut indexes = driver.indexes(&real.name).await?;
    indexes.sort_by_key(|index| !index.unique);
    let leading = indexes.iter().filter_map(|index| Some(&index.columns.first()?.0));
    let ages = segments.iter().filter_map(|segment| Some(&segment.info.age.as_ref()?.column));
    let preferred = leading.chain(ages).filter_map(|name| shared.find(name));
    Ok(history::lookup_column(&shared, preferred).map(|at| shared.columns[at].name.clone()))
}

//! A foreign key compares in its own way. Where `=` may not agree, a cascade could take a row that
//! we never read, or we could take a child of a parent that stays.

use super::{Checks, Finding};
use crate::db::catalog::ForeignKey;
use crate::error::{Kind, Result};
use crate::schema::{Column, Engine, Table, Type};

pub async fn check(checks: &mut Checks<'_>, parent: &Table, key: &ForeignKey) -> Result<()> {
    let child = match checks.driver.describe(&key.from).await {
        // The grants check names a table that this account cannot see.
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => None,
        child => child?,
    };
    let Some(child) = child else { return Ok(()) };
    for (from, to) in &key.join {
        let (Some(from), Some(to)) = (child.find(from), parent.find(to)) else { continue };
        let (from, to) = (&child.columns[from], &parent.columns[to]);
        if !compare_alike(parent.engine, from, to) {
            let message = format!(
                "{}.{} ({}) and {}.{} ({}) differ in type or collation, so a query cannot tell which rows {} joins",
                child.label, from.name, from.declared, parent.label, to.name, to.declared, key.name
            );
            checks.add(
                Finding::refusal("join", message)
                    .remedy("Give both columns the same type and collation."),
            );
        }
    }
    Ok(())
}

fn compare_alike(engine: Engine, child: &Column, parent: &Column) -> bool {
    let is = |column: &Column, names: &[&str]| {
        names.iter().any(|name| column.declared.to_lowercase().contains(name))
    };
    let both_or_neither = |names: &[&str]| is(child, names) == is(parent, names);
    match engine {
        Engine::Postgres => {
            child.collation == parent.collation
                && both_or_neither(&["character(", "bpchar"])
                && both_or_neither(&["citext"])
        }
        // InnoDB matches labels by their position.
        Engine::Mysql | Engine::Mariadb => {
            child.declared == parent.declared
                || ![child, parent].iter().any(|column| is(column, &["enum(", "set("]))
        }
        // The query would turn the parent's '007' into a number, where the key turns the child's 7 into text.
        Engine::Sqlite => {
            !(parent.kind == Type::Text
                && is(parent, &["char", "text", "clob"])
                && child.kind.is_number())
        }
    }
}

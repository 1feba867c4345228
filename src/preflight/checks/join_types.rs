//! A foreign key compares in its own way. Where `=` may not agree, a cascade could take a row that
//! we never read, or we could take a child of a parent that stays.

use crate::db::driver::ForeignKey;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Engine, Table, Type};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

pub async fn check(checks: &mut Checks<'_>, parent: &Table, key: &ForeignKey) -> Result<()> {
    let child = match checks.driver.describe(&key.from).await {
        // The grants check names a table that this account cannot see.
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => None,
        child => child?,
    };
    let Some(child) = child else { return Ok(()) };
    for (position, (from, to)) in key.join.iter().enumerate() {
        let (Some(from), Some(to)) = (child.find(from), parent.find(to)) else { continue };
        let (from, to) = (&child.columns[from], &parent.columns[to]);
        // Joins use the equality of the parent's type. An index with another operator class has its own.
        let ours = (to.operator_schema.as_deref().unwrap_or("pg_catalog"), "=");
        let theirs = key.operators.get(position).map(|(schema, name)| (&**schema, &**name));
        if theirs.is_some_and(|theirs| theirs != ours) || !compare_alike(parent.engine, from, to) {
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
    let both_or_neither = |names: &[&str]| {
        child.declared_type().mentions(names) == parent.declared_type().mentions(names)
    };
    match engine {
        Engine::Postgres => {
            child.collation == parent.collation
                && both_or_neither(&["character(", "bpchar"])
                && child.operator_schema == parent.operator_schema
        }
        Engine::Mysql | Engine::Mariadb => innodb_agrees(child, parent),
        // The query would turn the parent's '007' into a number, where the key turns the child's 7 into text.
        Engine::Sqlite => {
            !(parent.kind == Type::Text
                && parent.declared_type().mentions(&["char", "text", "clob"])
                && child.kind.is_number())
        }
    }
}

/// InnoDB compares stored bytes: a label by its position, and a CHAR with its padding.
fn innodb_agrees(child: &Column, parent: &Column) -> bool {
    let counts_spaces =
        |collation: &str| collation.contains("_0900_") || collation.contains("nopad");
    let (child_type, parent_type) =
        (child.declared_type().first_word(), parent.declared_type().first_word());
    child.collation == parent.collation
        && match (child_type, parent_type) {
            _ if child.declared == parent.declared => true,
            ("varchar", "varchar") => true,
            ("char" | "varchar", "char" | "varchar") => {
                !parent.collation.as_deref().is_some_and(counts_spaces)
            }
            ("binary" | "varbinary", "binary" | "varbinary") => true,
            // Only the display width differs.
            _ => child_type == parent_type && child.kind == parent.kind && parent.kind.is_integer(),
        }
}

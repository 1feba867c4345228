//! The policy's `where`: one expression, by our reading and by the server's.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::db::Driver;
use crate::db::driver::Privilege;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Table, TableName};
use crate::policy;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// Gives whether the clause is safe to put in a statement.
pub async fn check(checks: &mut Checks<'_>, root: &Table) -> Result<bool> {
    let Some(clause) = &checks.policy.clause else { return Ok(true) };
    let quoting = checks.driver.quoting().await?;
    let lexed =
        policy::clause::check(clause, root.engine, quoting.backslash_escapes, quoting.ansi_quotes);
    if checks.unless_refused("where", lexed)?.is_none() {
        return Ok(false);
    }
    let may_delete = checks.deletes()
        && checks.can_plan_writes()
        && checks.findings.iter().all(|finding| finding.check != "grants");
    match rehearse(checks.driver, &root.name, clause, may_delete).await {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(
                error.kind,
                Kind::Failed | Kind::SchemaChanged | Kind::Denied | Kind::Constraint
            ) =>
        {
            let message =
                format!("{} rejects the policy's `where`: {}", root.engine, error.message);
            let remedy = remedy(checks, root, clause, &error).await?;
            checks.add(Finding::refusal("where", message).remedy(remedy));
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Has the server plan the clause. Only one whole expression parses both with brackets and without.
async fn rehearse(
    driver: &mut dyn Driver,
    table: &TableName,
    clause: &str,
    deleting: bool,
) -> Result<()> {
    let table = driver.dialect().table(table);
    driver.rehearse(&format!("SELECT 1 FROM {table} WHERE {clause}")).await?;
    let verb = if deleting { "DELETE" } else { "SELECT 1" };
    driver.rehearse(&format!("{verb} FROM {table} WHERE ({clause})")).await
}

async fn remedy(
    checks: &mut Checks<'_>,
    root: &Table,
    clause: &str,
    error: &Error,
) -> Result<String> {
    if error.kind == Kind::Denied {
        return Ok(match missing_grants(checks, clause).await?.as_slice() {
            [] => "Let this account read each table, and call each function, that `where` names."
                .to_owned(),
            grants => format!("Run: {}", grants.join(" ")),
        });
    }
    let label = &root.label;
    if root.engine.speaks_mysql()
        && rehearse(checks.driver, &root.name, clause, false).await.is_ok()
    {
        return Ok(format!(
            "A DELETE from {label} cannot read {label} in a subquery. Keep the keys in another table and \
             read that, or nest the subquery in a derived table, which each batch then computes anew: \
             id IN (SELECT id FROM (SELECT DISTINCT id FROM {label} WHERE …) AS own)"
        ));
    }
    // Only MySQL reads double quotes as a string.
    let quotes = match clause.contains('"') && !root.engine.speaks_mysql() {
        true => " Strings go in single quotes.",
        false => "",
    };
    if error.kind == Kind::SchemaChanged {
        let columns: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
        return Ok(format!(
            "Check its names. The columns of {label} are: {}.{quotes}",
            columns.join(", ")
        ));
    }
    Ok(format!(
        "Write one condition that the server accepts after `SELECT * FROM {label} WHERE`.{quotes}"
    ))
}

/// The grants that the account lacks on the tables that the clause reads.
async fn missing_grants(checks: &mut Checks<'_>, clause: &str) -> Result<Vec<String>> {
    let Some(account) = checks.driver.account().await? else { return Ok(Vec::new()) };
    let rules = checks.driver.grant_rules();
    let mut grants = Vec::new();
    for (schema, name) in tables_in(clause) {
        let table = match (schema, rules.hides_ungranted) {
            (schema, false) => {
                let spelling = schema.map_or(name.clone(), |schema| format!("{schema}.{name}"));
                let Ok(Some(table)) = checks.driver.find_table(&spelling).await else { continue };
                table.name
            }
            // MySQL hides a table from an account that has no grant on it.
            (Some(schema), true) => TableName { schema, name },
            (None, true) => TableName {
                schema: checks.driver.current_schema().await?.unwrap_or_default(),
                name,
            },
        };
        if matches!(checks.driver.has_privilege(&Privilege::Select, &table).await, Ok(false)) {
            grants.extend(rules.needs_schema_usage.then(|| account.grant_schema(&table.schema)));
            grants.push(account.grant(&[Privilege::Select], &table));
        }
    }
    Ok(grants)
}

/// Each name that follows a subquery's FROM or JOIN, with its schema if it has one.
fn tables_in(clause: &str) -> Vec<(Option<String>, String)> {
    let mut tokens = Tokenizer::new(&GenericDialect, clause).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    // For each open bracket, whether it holds a SELECT: EXTRACT and its like have a FROM too.
    let (mut selects, mut tables) = (Vec::new(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let is = |keyword: &str| token.to_string().eq_ignore_ascii_case(keyword);
        match (selects.last_mut(), &tokens[at + 1..]) {
            _ if is("(") => selects.push(false),
            _ if is(")") => _ = selects.pop(),
            (Some(has_select), _) if is("select") => *has_select = true,
            (Some(true), [Token::Word(first), rest @ ..]) if is("from") || is("join") => {
                tables.push(match rest {
                    [Token::Period, Token::Word(name), ..] => {
                        (Some(first.value.clone()), name.value.clone())
                    }
                    _ => (None, first.value.clone()),
                });
            }
            _ => {}
        }
    }
    tables.sort();
    tables.dedup();
    tables
}

//! What SQLite's schema says about updating a table.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use crate::db::driver::{
    Driver, PendingIndex, TriggerEvent, UniqueIndex, UpdateFacts, cell, first_cells,
    pending_index_name,
};
use crate::db::sqlite::dialect::tokens;
use crate::model::error::{Kind, Result};
use crate::model::schema::TableName;

pub async fn facts(driver: &mut dyn Driver, table: &TableName) -> Result<UpdateFacts> {
    let dialect = driver.dialect();
    let text = dialect.text(&table.name);
    let sql = format!(
        "SELECT l.name, c.name, s.sql FROM pragma_index_list({text}) l, pragma_index_info(l.name) c
        LEFT JOIN sqlite_schema s ON s.name = l.name WHERE l.`unique` ORDER BY l.name, c.seqno"
    );
    let index = |parts: &[Vec<Option<String>>]| {
        let (listed, condition) = split_definition(cell(&parts[0], 2));
        let expression = |at: usize| listed.get(at).map(|it| spelt(it)).unwrap_or_default();
        let named = parts
            .iter()
            .enumerate()
            .map(|(at, it)| it[1].clone().unwrap_or_else(|| expression(at)));
        let name = cell(&parts[0], 0).to_owned();
        UniqueIndex { name, parts: named.collect(), condition, nulls_collide: false }
    };
    let unique =
        driver.query(&sql).await?.chunk_by(|left, right| left[0] == right[0]).map(index).collect();
    let sql = format!("SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = {text}");
    let (columns, _) = split_definition(&driver.first_cell(&sql).await?);
    let sql = format!("SELECT name, cid FROM pragma_table_xinfo({text}) WHERE hidden > 1");
    let generated = |row: &Vec<_>| {
        let own = cell(row, 1).parse().ok().and_then(|at: usize| columns.get(at));
        let is_start =
            |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::AS);
        let expression = own.and_then(|own| Some(&own[own.iter().position(is_start)?..]));
        (cell(row, 0).to_owned(), spelt(expression.unwrap_or_default()))
    };
    let generated = driver.query(&sql).await?.iter().map(generated).collect();
    let sql = format!("SELECT `from` FROM pragma_foreign_key_list({text})");
    let referencing = first_cells(&driver.query(&sql).await?);
    let mut trigger_code = String::new();
    for name in driver.triggers(table, TriggerEvent::Update).await?.items {
        let sql = format!(
            "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name = {}",
            dialect.text(&name)
        );
        trigger_code += &(driver.first_cell(&sql).await? + "\n");
    }
    Ok(UpdateFacts { unique, generated, referencing, trigger_code, ..UpdateFacts::default() })
}

/// The items in a CREATE statement's brackets, and the text after them.
fn split_definition(sql: &str) -> (Vec<Vec<Token>>, String) {
    let mut tokens = tokens(sql).unwrap_or_default().into_iter();
    tokens.find(|token| *token == Token::LParen);
    let (mut items, mut item, mut depth) = (Vec::new(), Vec::new(), 0);
    for token in tokens.by_ref() {
        match token {
            Token::RParen if depth == 0 => break,
            Token::Comma if depth == 0 => items.push(std::mem::take(&mut item)),
            token => {
                depth += i32::from(token == Token::LParen) - i32::from(token == Token::RParen);
                item.push(token);
            }
        }
    }
    items.push(item);
    (items, spelt(tokens.as_slice()))
}

fn spelt(tokens: &[Token]) -> String {
    tokens.iter().map(Token::to_string).collect()
}

/// SQLite itself says whether a partial index serves a condition: `INDEXED BY` fails otherwise.
pub async fn pending_index(
    driver: &mut dyn Driver,
    table: &TableName,
    age: &str,
    pending: &str,
) -> Result<PendingIndex> {
    let dialect = driver.dialect();
    let (quoted, column) = (dialect.table(table), dialect.name(age));
    let sql = format!(
        "SELECT l.name FROM pragma_index_list({}) l, pragma_index_info(l.name) c
        WHERE l.partial AND c.seqno = 0 AND c.name = {}",
        dialect.text(&table.name),
        dialect.text(age)
    );
    for name in first_cells(&driver.query(&sql).await?) {
        let sql = format!(
            "EXPLAIN QUERY PLAN SELECT 1 FROM {quoted} INDEXED BY {} WHERE {pending} ORDER BY {column}",
            dialect.name(&name)
        );
        match driver.query(&sql).await {
            Ok(steps) if !steps.iter().any(|step| cell(step, 3).starts_with("USE TEMP B-TREE")) => {
                return Ok(PendingIndex::Found { name, condition: pending.to_owned() });
            }
            Err(error) if error.kind != Kind::Failed => return Err(error),
            _ => {}
        }
    }
    let remedy = format!(
        "Run: CREATE INDEX {} ON {quoted} ({column}) WHERE {pending}; \
         Other writers wait while SQLite builds it, so choose a quiet time.",
        pending_index_name(table, age, pending)
    );
    Ok(PendingIndex::Missing { remedy })
}

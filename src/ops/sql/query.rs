//! The user's SQL, read only as far as its statements and the tables that they name.
//!
//! A table that is missed here gets no view, so DuckDB fails and never answers wrongly.

use std::collections::HashSet;

use sqlparser::dialect::DuckDbDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::model::error::{Context, Error, Kind, Result};

const BEFORE_A_TABLE: [&str; 8] =
    ["join", "describe", "summarize", "show", "pivot", "unpivot", "table", "copy"];
const AFTER_FROM: [&str; 13] = [
    "select",
    "where",
    "group",
    "having",
    "order",
    "limit",
    "qualify",
    "window",
    "union",
    "except",
    "intersect",
    "values",
    "with",
];
const FUNCTIONS_WITH_FROM: [&str; 4] = ["extract", "substring", "trim", "overlay"];
/// DuckDB's shell prints these in a layout of their own, unless they are a subquery.
const DESCRIPTIONS: [&str; 4] = ["describe", "desc", "show", "summarize"];

pub struct QueryText {
    pub statements: Vec<String>,
    /// Each table as the query spells it, in its parts.
    pub tables: Vec<Vec<String>>,
    /// In lower case.
    words: HashSet<String>,
    has_wildcard: bool,
}

impl QueryText {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let tokens = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location();
        let mut tokens = tokens.or_kind(Kind::Refused, "cannot read the query")?;
        tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        let (mut statements, mut tables) = (Vec::new(), Vec::new());
        for statement in tokens.split(|it| it.token == Token::SemiColon) {
            let (Some(first), Some(last)) = (statement.first(), statement.last()) else { continue };
            let own = &text[offset(text, first.span.start)..offset(text, last.span.end)];
            if own.starts_with(['.', '#']) {
                return Err(Error::refused("the query is not SQL")
                    .advise("The commands of DuckDB's shell, such as .tables, do not work here."));
            }
            statements.push(match is_one_of(&first.token, &DESCRIPTIONS) {
                true => format!("SELECT * FROM ({own})"),
                false => own.to_owned(),
            });
            add_tables(statement, &mut tables);
        }
        if statements.is_empty() {
            return Err(Error::refused("the query is empty")
                .advise("Give one in quotes, such as: ebbtide sql \"SHOW TABLES\""));
        }
        let words = tokens.iter().filter_map(|it| Some(name_in(&it.token)?.to_lowercase()));
        let is_wildcard =
            |pair: &[TokenWithSpan]| pair[1].token == Token::Mul && pair[0].token != Token::LParen;
        let has_wildcard = tokens.windows(2).any(is_wildcard);
        Ok(Self { statements, tables, words: words.collect(), has_wildcard })
    }

    /// Whether it asks which tables or columns there are.
    pub fn reads_the_catalog(&self) -> bool {
        self.has_any(&["show", "pragma", "information_schema", "pg_catalog", "sqlite_master"])
            || self.words.iter().any(|word| word.starts_with("duckdb_"))
    }

    /// False where it probably has no use for the column.
    pub fn may_use(&self, column: &str) -> bool {
        self.has_wildcard
            || self.words.contains(&column.to_lowercase())
            || self.has_any(&["describe", "summarize", "columns", "typeof"])
            || self.statements.iter().any(|it| it.starts_with("SELECT * FROM ("))
            || self.reads_the_catalog()
            || !self.is_repeatable()
    }

    /// False where a second try could write the same rows to a file or a database again.
    pub fn is_repeatable(&self) -> bool {
        !self.has_any(&["attach", "append"])
    }

    fn has_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.words.contains(*word))
    }
}

/// What is inside one pair of brackets.
#[derive(Default)]
struct Bracket {
    is_in_from: bool,
    /// FROM is part of the function's syntax.
    is_arguments: bool,
    /// The name that `WITH` gives it.
    defines: Option<String>,
}

fn add_tables(statement: &[TokenWithSpan], tables: &mut Vec<Vec<String>>) {
    let token = |at: usize| statement.get(at).map_or(&Token::EOF, |it| &it.token);
    let (mut outer, mut here, mut defined) = (Vec::new(), Bracket::default(), HashSet::new());
    let mut expects_table = false;
    for at in 0..statement.len() {
        let back = |steps: usize| token(at.wrapping_sub(steps));
        let expected = std::mem::take(&mut expects_table);
        match token(at) {
            Token::LParen | Token::LBracket | Token::LBrace => {
                let defines = is_one_of(back(1), &["as"]).then(|| name_in(back(2))).flatten();
                let inner = Bracket {
                    is_in_from: expected,
                    is_arguments: is_one_of(back(1), &FUNCTIONS_WITH_FROM),
                    defines: defines.map(str::to_lowercase),
                };
                outer.push(std::mem::replace(&mut here, inner));
                expects_table = expected;
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = std::mem::replace(&mut here, outer.pop().unwrap_or_default());
                defined.extend(inner.defines);
            }
            Token::Comma => expects_table = here.is_in_from,
            Token::Colon => expects_table = expected,
            _ if *back(1) == Token::Period => {}
            word if is_one_of(word, &["from"]) => {
                let compares = is_one_of(back(1), &["distinct"]);
                expects_table = !here.is_arguments && !compares;
                here.is_in_from |= expects_table;
            }
            word if is_one_of(word, &BEFORE_A_TABLE) || at == 0 && is_one_of(word, &["desc"]) => {
                expects_table = !is_one_of(back(1), &["create", "temp", "temporary", "replace"]);
            }
            word if is_one_of(word, &AFTER_FROM) => here.is_in_from = false,
            // `FROM alias: table`
            _ if *token(at + 1) == Token::Colon => expects_table = expected,
            first if expected => {
                let (mut parts, mut next) = (Vec::from_iter(name_in(first)), at + 1);
                while let (Token::Period, Some(part)) = (token(next), name_in(token(next + 1))) {
                    parts.push(part);
                    next += 2;
                }
                let is_defined =
                    matches!(parts[..], [name] if defined.contains(&name.to_lowercase()));
                let parts: Vec<_> = parts.into_iter().map(str::to_owned).collect();
                if !parts.is_empty() && !is_defined && !tables.contains(&parts) {
                    let is_function = *token(next) == Token::LParen;
                    tables.extend((!is_function).then_some(parts));
                }
            }
            _ => {}
        }
    }
}

fn name_in(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) => Some(&word.value),
        _ => None,
    }
}

fn is_one_of(token: &Token, keywords: &[&str]) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none()
        && keywords.iter().any(|keyword| word.value.eq_ignore_ascii_case(keyword)))
}

/// Lines and columns count from 1, and columns count characters.
fn offset(text: &str, Location { line, column }: Location) -> usize {
    let lines = text.split_inclusive('\n').take(line.saturating_sub(1) as usize);
    let start: usize = lines.map(str::len).sum();
    let letters = text[start..].chars().take(column.saturating_sub(1) as usize);
    start + letters.map(char::len_utf8).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tables_are_taken_for_tables() {
        for (query, tables) in [
            (
                "select customers, x from Orders o, sales.\"Order Items\" where y in (a, b)",
                "Orders|sales.Order Items",
            ),
            ("FROM a JOIN b ON a.x = f(b.x, c), d ORDER BY e, f", "a|b|d"),
            ("SELECT extract(year FROM a), x IS DISTINCT FROM b, t.from c FROM d", "d"),
            ("SELECT (SELECT max(x), y FROM a), z FROM (b JOIN c USING (k, l)), range(3)", "a|b|c"),
            ("WITH a AS (SELECT * FROM a), b AS (FROM c) SELECT * FROM a, b", "a|c"),
            ("-- FROM a\nSELECT 'FROM b', $$FROM c$$ /* FROM d */ FROM o: e", "e"),
            ("DESCRIBE a; CREATE TABLE b AS FROM c; COPY d TO 'e.csv'; PIVOT f ON g, h", "a|c|d|f"),
        ] {
            let found = QueryText::parse(query).unwrap().tables;
            let found: Vec<_> = found.iter().map(|parts| parts.join(".")).collect();
            assert_eq!(found.join("|"), tables, "{query}");
        }
    }

    #[test]
    fn statements_keep_their_text() {
        let query =
            QueryText::parse("\u{feff}SELECT 'é;''' ;;\r\n-- one\r\nSELECT\r\n 2 -- two").unwrap();
        assert_eq!(query.statements, ["SELECT 'é;'''", "SELECT\r\n 2"]);
    }
}

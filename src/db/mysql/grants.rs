//! Reads SHOW GRANTS, the one place that shows what the session's roles add.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::db::driver::{Driver, cell, first_cells, first_row};
use crate::model::error::Result;
use crate::model::schema::TableName;

pub struct Grants {
    lines: Vec<GrantLine>,
    /// Under `partial_revokes`, `%` and `_` in a database's name stand for themselves.
    has_wildcards: bool,
}

struct GrantLine {
    is_revoke: bool,
    privileges: Vec<String>,
    /// `None` stands for `*`.
    schema: Option<String>,
    table: Option<String>,
    grantee: String,
}

impl Grants {
    pub async fn read(driver: &mut dyn Driver) -> Result<Self> {
        let setting = driver.query("SHOW GLOBAL VARIABLES LIKE 'partial_revokes'").await?;
        let lines = first_cells(&driver.query("SHOW GRANTS").await?);
        Ok(Self::parse(&lines, cell(first_row(&setting), 1) != "ON"))
    }

    fn parse(lines: &[String], has_wildcards: bool) -> Self {
        Self {
            lines: lines.iter().filter_map(|line| GrantLine::parse(line)).collect(),
            has_wildcards,
        }
    }

    /// Whether the account is sure to have the privilege on the table.
    pub fn allow(&self, privilege: &str, table: &TableName) -> bool {
        let names_schema = |line: &&GrantLine| line.schema.as_ref() == Some(&table.schema);
        let naming = self.lines.iter().filter(|line| line.names(privilege));
        let is_revoked = naming.clone().filter(names_schema).any(|line| line.is_revoke);
        naming.filter(|line| !line.is_revoke).any(|line| match (&line.schema, &line.table) {
            (None, _) => !is_revoked,
            (Some(schema), Some(name)) => *schema == table.schema && *name == table.name,
            (Some(_), None) => {
                let deciding = self.on_database(&line.grantee, &table.schema);
                !deciding.is_empty() && deciding.iter().all(|line| line.names(privilege))
            }
        })
    }

    /// Of a grantee's grants on a database, the server uses only the first that matches. One with
    /// no wildcard comes first. The order of the others depends on the version, so any may decide.
    fn on_database(&self, grantee: &str, schema: &str) -> Vec<&GrantLine> {
        let exact = schema.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
        let matching = |test: &dyn Fn(&str) -> bool| -> Vec<&GrantLine> {
            let own = self.lines.iter().filter(|line| !line.is_revoke && line.grantee == grantee);
            own.filter(|line| line.table.is_none() && line.schema.as_deref().is_some_and(test))
                .collect()
        };
        if !self.has_wildcards {
            return matching(&|name| name == schema);
        }
        Some(matching(&|pattern| pattern == exact))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| {
                matching(&|pattern| is_like(&pattern.chars().collect::<Vec<_>>(), schema))
            })
    }
}

impl GrantLine {
    fn parse(line: &str) -> Option<Self> {
        let mut tokens = Tokenizer::new(&GenericDialect, line).tokenize().ok()?;
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let on = tokens.iter().position(|token| token.to_string() == "ON")?;
        let (verb, list) = tokens[..on].split_first()?;
        let [schema, Token::Period, table, _to, grantee, ..] = &tokens[on + 1..] else {
            return None;
        };
        let name = |token: &Token| match token {
            Token::Word(word) => Some(Some(word.value.clone())),
            Token::Mul => Some(None),
            _ => None,
        };
        let words =
            |tokens: &[Token]| tokens.iter().map(Token::to_string).collect::<Vec<_>>().join(" ");
        Some(Self {
            is_revoke: verb.to_string() == "REVOKE",
            privileges: list.split(|token| *token == Token::Comma).map(words).collect(),
            schema: name(schema)?,
            table: name(table)?,
            grantee: grantee.to_string(),
        })
    }

    fn names(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|name| name == privilege || name == "ALL PRIVILEGES")
    }
}

/// A grant on a database names it by a LIKE pattern.
fn is_like(pattern: &[char], name: &str) -> bool {
    let mut letters = name.chars();
    match pattern {
        [] => name.is_empty(),
        ['%', rest @ ..] => {
            is_like(rest, name) || (letters.next().is_some() && is_like(pattern, letters.as_str()))
        }
        ['_', rest @ ..] => letters.next().is_some() && is_like(rest, letters.as_str()),
        ['\\', wanted, rest @ ..] | [wanted, rest @ ..] => {
            letters.next() == Some(*wanted) && is_like(rest, letters.as_str())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_privilege_counts_at_any_level_that_reaches_the_table() {
        let table = TableName { schema: "my_shop".into(), name: "orders".into() };
        let allows = |text: &str| {
            let lines: Vec<String> = text.lines().map(str::to_owned).collect();
            Grants::parse(&lines, true).allow("TRIGGER", &table)
        };
        let pattern = "GRANT TRIGGER ON `my%`.* TO `me`@`%`";
        assert!(!allows(&format!("{pattern}\nGRANT SELECT ON `my_shop`.* TO `me`@`%`")));
        assert!(allows(&format!("{pattern}\nGRANT SELECT ON `my_shop`.* TO `a_role`")));
        assert!(allows("GRANT SELECT ON `my%`.* TO `me`\nGRANT TRIGGER ON `my\\_shop`.* TO `me`"));
        assert!(!Grants::parse(&[pattern.to_owned()], false).allow("TRIGGER", &table));
        assert!(allows("GRANT ALL PRIVILEGES ON *.* TO `root`@`%` WITH GRANT OPTION"));
        assert!(allows(r"GRANT SELECT, TRIGGER ON `my\_s%`.* TO `me`@`%`"));
        assert!(allows(r#"GRANT TRIGGER ON "my_shop"."orders" TO "me"@"%""#));
        assert!(!allows("GRANT TRIGGER ON `my_shop`.`items` TO `me`@`%`"));
        assert!(!allows("GRANT SELECT (`TRIGGER`) ON `my_shop`.`orders` TO `me`@`%`"));
        assert!(!allows(
            "GRANT TRIGGER ON *.* TO `me`@`%`\nREVOKE TRIGGER ON `my_shop`.* FROM `me`@`%`"
        ));
    }
}

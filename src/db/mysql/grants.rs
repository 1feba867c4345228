//! Reads SHOW GRANTS, the one place that shows what the session's roles add.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::schema::TableName;

/// Whether the lines give the privilege on the table.
pub fn allow(lines: &[String], privilege: &str, table: &TableName) -> bool {
    let says = |verb| lines.iter().filter(move |line| covers(line, verb, privilege, table));
    says("GRANT").next().is_some() && says("REVOKE").next().is_none()
}

fn covers(line: &str, verb: &str, privilege: &str, table: &TableName) -> bool {
    let Ok(mut tokens) = Tokenizer::new(&GenericDialect, line).tokenize() else { return false };
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let is = |token: &Token, keyword: &str| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value == keyword);
    let Some(on) = tokens.iter().position(|token| is(token, "ON")) else { return false };
    let reaches = match &tokens[on + 1..] {
        [Token::Mul, Token::Period, Token::Mul, ..] => true,
        [Token::Word(schema), Token::Period, Token::Mul, ..] => {
            is_like(&schema.value.chars().collect::<Vec<_>>(), &table.schema)
        }
        [Token::Word(schema), Token::Period, Token::Word(name), ..] => {
            schema.value == table.schema && name.value == table.name
        }
        _ => false,
    };
    let Some((first, list)) = tokens[..on].split_first() else { return false };
    let listed = list.split(|token| *token == Token::Comma).any(|words| {
        let name = words.iter().map(Token::to_string).collect::<Vec<_>>().join(" ");
        name == privilege || name == "ALL PRIVILEGES"
    });
    reaches && listed && is(first, verb)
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
            allow(&text.lines().map(str::to_owned).collect::<Vec<_>>(), "TRIGGER", &table)
        };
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

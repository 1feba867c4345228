//! Checks that the user's SQL stays inside the brackets that we put around it.
//!
//! Only quoting matters for that, and it is read as each engine reads it. The server judges the rest.

use crate::model::error::{Error, Result};
use crate::model::schema::Engine;

const MAX_KIB: usize = 64;
const MAX_DEPTH: usize = 64;

/// `backslash_escapes` and `ansi_quotes` are the session's modes. An engine without one ignores it.
pub fn check(text: &str, engine: Engine, backslash_escapes: bool, ansi_quotes: bool) -> Result<()> {
    tokens(text, engine, backslash_escapes, ansi_quotes).map(drop)
}

/// Makes the same check, and cuts the text into words, quoted runs and single characters.
pub fn tokens(
    text: &str,
    engine: Engine,
    backslash_escapes: bool,
    ansi_quotes: bool,
) -> Result<Vec<&str>> {
    let fault = if text.len() > MAX_KIB * 1024 {
        format!("is longer than the limit of {MAX_KIB} KiB")
    } else if text.contains('\0') {
        "holds a NUL character".to_owned()
    } else if text.trim().is_empty() {
        "is empty".to_owned()
    } else {
        let backslash_escapes = backslash_escapes && engine != Engine::Sqlite;
        match (QuoteScanner { rest: text, engine, backslash_escapes, ansi_quotes }).scan() {
            Ok(tokens) => return Ok(tokens),
            Err(fault) => fault,
        }
    };
    Err(Error::refused(format!("the SQL {fault}")))
}

/// Refuses only what is wrong under every engine and mode that the server may turn out to have.
pub(super) fn check_offline(text: &str, engines: &[Engine]) -> Result<String> {
    let modes = [(false, false), (true, false), (true, true)];
    let verdicts = engines.iter().flat_map(|engine| {
        modes.map(|(backslashes, ansi_quotes)| check(text, *engine, backslashes, ansi_quotes))
    });
    verdicts.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).transpose()?;
    Ok(text.to_owned())
}

struct QuoteScanner<'a> {
    rest: &'a str,
    engine: Engine,
    backslash_escapes: bool,
    ansi_quotes: bool,
}

fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_' || !(c.is_ascii() || c == '\u{a0}')
}

impl<'a> QuoteScanner<'a> {
    fn scan(mut self) -> Result<Vec<&'a str>, String> {
        let mysql = self.engine.speaks_mysql();
        let (postgres, sqlite) = (self.engine == Engine::Postgres, self.engine == Engine::Sqlite);
        let (mut depth, mut tokens, mut before) = (0_usize, Vec::new(), self.rest);
        while let Some(c) = self.next() {
            match c {
                '\'' => self.quoted('\'', self.backslash_escapes)?,
                '"' => self.quoted('"', mysql && self.backslash_escapes && !self.ansi_quotes)?,
                '`' if !postgres => self.quoted('`', false)?,
                '[' if sqlite => self.past("]")?,
                'e' | 'E' if postgres && self.rest.starts_with('\'') => self.escape_string()?,
                '$' if postgres => self.dollar_quoted()?,
                '?' if !postgres => return Err("has a parameter, which nothing fills in".into()),
                '$' | ':' | '@' | '#' if sqlite => {
                    return Err("has a parameter, which nothing fills in".into());
                }
                '-' | '/' | '#' if self.starts_comment(c) => {
                    return Err("has a comment, which could hide what follows it".into());
                }
                ';' => return Err("has a `;`, and must be one expression".into()),
                // Servers read it as part of a name.
                '\u{a0}' => return Err("has a no-break space outside quotes".into()),
                '(' if depth == MAX_DEPTH => {
                    return Err(format!("nests brackets deeper than the limit of {MAX_DEPTH}"));
                }
                '(' => depth += 1,
                ')' => {
                    depth = depth.checked_sub(1).ok_or("closes a bracket that it did not open")?
                }
                c if starts_word(c) => {
                    let in_word = |c: char| starts_word(c) || c.is_ascii_digit() || c == '$';
                    self.rest = self.rest.trim_start_matches(in_word);
                }
                _ => {}
            }
            tokens.push(&before[..before.len() - self.rest.len()]);
            before = self.rest;
        }
        if depth == 0 { Ok(tokens) } else { Err("leaves a bracket open".into()) }
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn starts_comment(&self, first: char) -> bool {
        let mysql = self.engine.speaks_mysql();
        match (first, self.rest.as_bytes()) {
            // MySQL reads `1--1` as a subtraction.
            ('-', [b'-', after, ..]) if mysql => !after.is_ascii_graphic(),
            ('-', [b'-', ..]) | ('/', [b'*', ..]) => true,
            (first, _) => first == '#' && mysql,
        }
    }

    fn quoted(&mut self, quote: char, backslash_escapes: bool) -> Result<(), &'static str> {
        loop {
            match self.next().ok_or("leaves a quote open")? {
                '\\' if backslash_escapes => _ = self.next(),
                c if c == quote => return Ok(()),
                _ => {}
            }
        }
    }

    /// PostgreSQL's `E'…'`, whose escapes go on after a doubled quote and in a continuation.
    fn escape_string(&mut self) -> Result<(), &'static str> {
        while let Some(body) =
            self.rest.trim_start_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c']).strip_prefix('\'')
        {
            self.rest = body;
            self.quoted('\'', true)?;
        }
        Ok(())
    }

    fn dollar_quoted(&mut self) -> Result<(), &'static str> {
        let after_tag =
            self.rest.trim_start_matches(|c: char| starts_word(c) || c.is_ascii_digit());
        let tag = &self.rest[..self.rest.len() - after_tag.len()];
        let body =
            after_tag.strip_prefix('$').filter(|_| !tag.starts_with(|c: char| c.is_ascii_digit()));
        self.rest = body.ok_or("has a parameter, which nothing fills in")?;
        self.past(&format!("${tag}$"))
    }

    fn past(&mut self, end: &str) -> Result<(), &'static str> {
        self.rest = self.rest.split_once(end).ok_or("leaves a quote open")?.1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
    use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

    use super::*;
    use crate::model::schema::Engine::{Mariadb, Mysql, Postgres, Sqlite};
    use crate::policy::tests::seeded;

    fn by_default(text: &str, engine: Engine) -> Result<()> {
        check(text, engine, engine.speaks_mysql(), false)
    }

    #[test]
    fn marks_inside_quotes_are_text() {
        for engine in [Postgres, Mysql, Mariadb, Sqlite] {
            by_default("a = 'x;--/*?%)''#' OR (\"b)\" LIKE '%') || c", engine).unwrap();
        }
        by_default("tags ? 'x' AND a # 1 = b$c$ AND d = $q$ ');$$ $q$ AND e = E'\\')'", Postgres)
            .unwrap();
        by_default("a = 1--1 AND `b;` = 'it\\'s'", Mysql).unwrap();
        by_default("[a)] = '\\'", Sqlite).unwrap();
    }

    #[test]
    fn whatever_could_leave_its_brackets_is_refused() {
        for engine in [Postgres, Mysql, Mariadb, Sqlite] {
            for text in
                ["a; DROP TABLE t", "a -- b", "a --", "a /* b */", "a) OR (1", "(a", "'a", " "]
            {
                assert!(by_default(text, engine).is_err(), "{text} on {engine}");
            }
        }
        for (text, engine) in [
            ("a # b", Mysql),
            ("a = ?", Mysql),
            ("a = $1", Postgres),
            ("a = E'x'\n'\\'') OR (b = '", Postgres),
            ("a = $x(') OR (')", Sqlite),
        ] {
            assert!(by_default(text, engine).is_err(), "{text} on {engine}");
        }
    }

    #[test]
    fn the_sessions_modes_decide_where_a_string_ends() {
        let text = r"a = 'x\') OR (b = \''";
        assert!(check(text, Mysql, true, false).is_ok());
        assert!(check(text, Mysql, false, false).is_err());
        assert!(check(r#""a\" = 1"#, Mysql, true, true).is_ok());
        assert!(check(r#""a\" = 1"#, Mysql, true, false).is_err());
    }

    #[test]
    fn length_and_nesting_are_limited() {
        let nested = |depth| format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
        by_default(&nested(MAX_DEPTH), Postgres).unwrap();
        assert!(
            by_default(&nested(MAX_DEPTH + 1), Postgres).unwrap_err().message.contains("deeper")
        );
        assert!(by_default(&"a".repeat(65_537), Postgres).unwrap_err().message.contains("64 KiB"));
    }

    /// By another lexer's reading, our own bracket is the first to close at the outer level.
    fn stays_inside(text: &str, dialect: &dyn Dialect) -> bool {
        let Ok(tokens) = Tokenizer::new(dialect, &format!("({text})")).tokenize() else {
            return false;
        };
        let mut depth = 0;
        let end = tokens.iter().position(|token| {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            use Whitespace::{MultiLineComment, SingleLineComment};
            let comment =
                matches!(token, Token::Whitespace(SingleLineComment { .. } | MultiLineComment(_)));
            depth == 0 || comment || *token == Token::SemiColon
        });
        end == Some(tokens.len() - 1) && depth == 0
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_accepted_stays_inside_its_brackets(text in r#"(a|é| |'|'|"|\(|\)|;|-- |/\*|\\| = ){1,7}"#) {
            let dialects: [(Engine, &dyn Dialect); 3] =
                [(Postgres, &PostgreSqlDialect {}), (Mysql, &MySqlDialect {}), (Sqlite, &SQLiteDialect {})];
            for (engine, dialect) in dialects {
                prop_assert!(by_default(&text, engine).is_err() || stays_inside(&text, dialect), "{engine}");
            }
        }

        #[test]
        fn any_text_is_accepted_once_quoted_and_never_before_a_semicolon(text in r"[ -~é☃\n]{0,24}") {
            for engine in [Postgres, Mysql, Sqlite] {
                let quoted = format!("a = '{}'", text.replace('\'', "''"));
                prop_assert!(check(&quoted, engine, false, false).is_ok());
                let ended = format!("{text};");
                prop_assert!(by_default(&ended, engine).is_err());
            }
        }
    }
}

//! Reading what DuckDB's shell printed in its `quote` mode.
//!
//! That mode is the one that tells NULL, numbers and text apart. A result is a line of quoted
//! names and then its rows, and an empty line follows each statement.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::model::error::{Context, Error, Kind, Result};

#[derive(Debug, PartialEq, Eq)]
pub enum AnswerValue {
    Null,
    /// A number or a truth value, with all its digits and as JSON spells it.
    Bare(String),
    Text(String),
}

pub enum AnswerLine {
    Header(Vec<String>),
    Row(Vec<AnswerValue>),
    /// A line that is no table, as from EXPLAIN.
    Remark(String),
}

pub struct Answer {
    printed: BufReader<File>,
    is_in_result: bool,
}

impl Answer {
    pub(super) fn new(printed: File) -> Self {
        Self { printed: BufReader::with_capacity(1 << 16, printed), is_in_result: false }
    }

    pub fn next_line(&mut self) -> Result<Option<AnswerLine>> {
        loop {
            let mut line = String::new();
            if !self.read_into(&mut line)? {
                return Ok(None);
            }
            if line == "\n" {
                self.is_in_result = false;
                continue;
            }
            if !self.is_in_result && !line.starts_with('\'') {
                return Ok(Some(AnswerLine::Remark(line.trim_end().to_owned())));
            }
            // A text may have line feeds in it.
            let (mut counted, mut quotes) = (0, 0);
            loop {
                quotes += line.bytes().skip(counted).filter(|byte| *byte == b'\'').count();
                counted = line.len();
                if quotes % 2 == 0 {
                    break;
                }
                if !self.read_into(&mut line)? {
                    return Err(Error::failed("DuckDB's answer ends in the middle of a value"));
                }
            }
            let values = values(line.strip_suffix('\n').unwrap_or(&line));
            if std::mem::replace(&mut self.is_in_result, true) {
                return Ok(Some(AnswerLine::Row(values)));
            }
            let names = values.iter().map(|name| name.text().unwrap_or_default().to_owned());
            return Ok(Some(AnswerLine::Header(names.collect())));
        }
    }

    fn read_into(&mut self, line: &mut String) -> Result<bool> {
        Ok(self.printed.read_line(line).or_kind(Kind::Failed, "cannot read DuckDB's answer")? > 0)
    }
}

impl AnswerValue {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bare(text) | Self::Text(text) => Some(text),
        }
    }
}

fn values(line: &str) -> Vec<AnswerValue> {
    let mut is_quoted = false;
    let is_separator = |letter| {
        is_quoted ^= letter == '\'';
        letter == ',' && !is_quoted
    };
    line.split(is_separator).map(value).collect()
}

fn value(field: &str) -> AnswerValue {
    if let Some(quoted) = field.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return AnswerValue::Text(quoted.replace("''", "'"));
    }
    let (sign, size) = field.split_at(usize::from(field.starts_with('-')));
    match size {
        "NULL" => AnswerValue::Null,
        "true" | "false" => AnswerValue::Bare(field.to_owned()),
        "nan" => AnswerValue::Text("NaN".to_owned()),
        "inf" => AnswerValue::Text(format!("{sign}Infinity")),
        _ if size.parse::<f64>().is_err() => AnswerValue::Text(field.to_owned()),
        _ if size.starts_with('.') => AnswerValue::Bare(format!("{sign}0{size}")),
        _ => AnswerValue::Bare(field.to_owned()),
    }
}

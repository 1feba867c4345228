//! Converting whole rows.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::json;
use super::obstacle::{Misfit, Obstacle};
use super::value::{Crossing, TypedColumn};
use crate::db::driver::Driver;
use crate::model::error::{Kind, Result};
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::Table;

/// The most texts that the server is asked about at once, and their bytes.
const TEXTS_AT_ONCE: (usize, usize) = (500, 256 << 10);

#[derive(Clone, Debug)]
pub struct Conversion {
    /// The archived table.
    pub source: Table,
    /// `None` for a column whose values stay as they are.
    pairs: Vec<Option<(TypedColumn, TypedColumn)>>,
    /// A value must come back as it was spelt, and not only as an equal one.
    is_exact: bool,
}

#[derive(Default)]
pub struct Converted {
    /// One for each row. That of a misfit is not to be used.
    pub rows: Rows,
    /// By position.
    pub misfits: BTreeMap<usize, Misfit>,
}

impl Conversion {
    /// `target` has the archived columns first. Only those that `converts` picks are looked at.
    pub fn new(source: &Table, target: &Table, converts: impl Fn(usize) -> bool) -> Self {
        let pair = |position: usize| {
            let typed = |table: &Table| TypedColumn::new(table.engine, &table.columns[position]);
            converts(position).then(|| (typed(source), typed(target)))
        };
        let pairs = (0..source.columns.len()).map(pair).collect();
        Self { source: source.clone(), pairs, is_exact: false }
    }

    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub fn changes_nothing(&self) -> bool {
        self.pairs.iter().all(Option::is_none)
    }

    /// Converts values that belong to these columns.
    pub fn forward(
        &self,
        row: Row<'_>,
        columns: impl Iterator<Item = usize>,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let mut returned = Vec::new();
        for (cell, position) in row.cells().zip(columns) {
            let (Some((from, to)), Some(value)) = (&self.pairs[position], Row(cell).get(0)) else {
                out.extend_from_slice(cell);
                continue;
            };
            let (start, misfit) =
                (out.len(), |reason| Misfit { column: to.column.name.clone(), reason });
            Crossing { from, to, is_return: false }.convert(value, out).map_err(misfit)?;
            if self.is_exact {
                returned.clear();
                self.cell_back(position, &out[start..], &mut returned);
                if returned != cell {
                    return Err(misfit(Obstacle::Respelt));
                }
            }
        }
        Ok(())
    }

    /// Appends a stored row in its archived form.
    pub fn back(&self, stored: Row<'_>, out: &mut Vec<u8>) {
        stored.cells().enumerate().for_each(|(position, cell)| self.cell_back(position, cell, out));
    }

    /// What does not convert was archived as text, like a zero date, or is not from the archive.
    fn cell_back(&self, position: usize, cell: &[u8], out: &mut Vec<u8>) {
        let pair = self.pairs.get(position).and_then(Option::as_ref).zip(Row(cell).get(0));
        let is_converted = pair.is_some_and(|((to, from), value)| {
            Crossing { from, to, is_return: true }.convert(value, out).is_ok()
        });
        if !is_converted {
            out.extend_from_slice(cell);
        }
    }

    /// Asks the server about the types that only it can read. No transaction may be open.
    pub async fn apply(&self, driver: &mut dyn Driver, rows: &Rows) -> Result<Converted> {
        let mut converted = Converted::default();
        for (position, row) in rows.iter().enumerate() {
            converted.rows.push_with(|out| {
                let outcome = self.forward(row, 0..self.pairs.len(), out);
                converted.misfits.extend(outcome.err().map(|misfit| (position, misfit)));
            });
        }
        for (column, pair) in self.pairs.iter().enumerate() {
            if let Some((_, to)) = pair.as_ref().filter(|(_, to)| to.needs_server_for("é")) {
                self.ask_server(driver, column, to, &mut converted).await?;
            }
        }
        Ok(converted)
    }

    async fn ask_server(
        &self,
        driver: &mut dyn Driver,
        column: usize,
        to: &TypedColumn,
        Converted { rows, misfits }: &mut Converted,
    ) -> Result<()> {
        let doubted = |position: usize| match rows.row(position).get(column) {
            Some(Value::Text(text)) if to.needs_server_for(text) => Some(text),
            _ => None,
        };
        let texts: HashSet<&str> = (0..rows.len()).filter_map(doubted).collect();
        let stored = as_stored(driver, to, &Vec::from_iter(texts)).await?;
        let is_json = to.column.declared_type().is_exactly(&["json", "jsonb"]) && !self.is_exact;
        let mut respelt = Rows::default();
        for (position, row) in rows.iter().enumerate() {
            let reason = match doubted(position).map(|text| (text, stored.get(text))) {
                None => None,
                Some((text, Some(own))) if text == own => None,
                Some((text, Some(own))) if is_json && json::is_same(text, own) => {
                    respelt.push_with(|out| {
                        out.extend_from_slice(row.split(column).0.0);
                        Value::Text(own).encode(out);
                        out.extend_from_slice(row.split(column + 1).1.0);
                    });
                    continue;
                }
                Some((_, None)) => Some(Obstacle::WrongType),
                Some(_) if to.column.charset.is_some() => Some(Obstacle::Encoding),
                Some(_) => Some(Obstacle::Respelt),
            };
            if let Some(reason) = reason {
                misfits
                    .entry(position)
                    .or_insert(Misfit { column: to.column.name.clone(), reason });
            }
            respelt.push(row);
        }
        *rows = respelt;
        Ok(())
    }
}

/// What the column would give back for each text that it takes.
async fn as_stored<'a>(
    driver: &mut dyn Driver,
    to: &TypedColumn,
    texts: &[&'a str],
) -> Result<HashMap<&'a str, String>> {
    let (mut stored, mut left) = (HashMap::new(), vec![texts]);
    while let Some(some) = left.pop() {
        let bytes = || some.iter().map(|text| text.len()).sum::<usize>();
        let is_large = some.len() > TEXTS_AT_ONCE.0 || some.len() > 1 && bytes() > TEXTS_AT_ONCE.1;
        if !is_large && !some.is_empty() {
            match driver.as_stored(&to.column, some).await {
                Ok(answers) => {
                    stored.extend(
                        some.iter().zip(answers).filter_map(|(text, own)| Some((*text, own?))),
                    );
                    continue;
                }
                Err(error) if error.kind == Kind::Constraint => {}
                Err(error) => return Err(error),
            }
        }
        if some.len() > 1 {
            left.extend(<[_; 2]>::from(some.split_at(some.len() / 2)));
        }
    }
    Ok(stored)
}

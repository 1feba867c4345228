//! A view's files and columns, before they are spelt for any engine.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::types::{Loss, StoredColumn, common_type, is_wide_decimal};
use crate::archive::files::columnar::{FileLayout, Observed, survey};
use crate::archive::files::reader::FileBytes;
use crate::model::error::{Context, Kind, Result};
use crate::model::schema::{Column, Table, Type};
use crate::ops::sql::file::ViewFile;
use crate::ops::sql::names::{Relation, free_name};

const FILES_AT_ONCE: usize = 8;

pub struct ViewPlan {
    pub name: Vec<String>,
    pub columns: Vec<ViewColumn>,
    pub groups: Vec<FileGroup>,
    /// What the user should know of the values.
    pub notes: Vec<String>,
}

pub struct ViewColumn {
    pub name: String,
    pub kind: Type,
    pub content: ViewContent,
}

/// A number is a position among all the columns that the table has had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewContent {
    Value(usize),
    /// Each value in full, beside a column that cannot hold them all.
    Text(usize),
    /// A decimal whose digits were not measured, because the query seemed to have no use for it.
    Unmeasured,
    /// Which shard the row is from.
    Database,
}

/// The files of one database that have the same columns and the same encryption key.
pub struct FileGroup {
    pub database: String,
    pub layout: Arc<FileLayout>,
    pub parts: Vec<ViewFile>,
    /// For each column that the table has had, its position in these files.
    pub places: Vec<Option<usize>>,
    pub observed: Vec<Observed>,
    /// The positions of the text columns that are read as numbers.
    numbers: Vec<usize>,
}

impl ViewPlan {
    /// `parts` come oldest first.
    pub async fn make(
        relation: &Relation,
        parts: Vec<ViewFile>,
        may_use: &dyn Fn(&str) -> bool,
        has_infinite_dates: bool,
    ) -> Result<Self> {
        let mut groups = grouped(parts);
        let newest = relation.tables.iter().map(|known| &*known.table);
        let older = groups.iter().rev().map(|group| &group.layout.table);
        let all = all_columns(newest.chain(older));
        for group in &mut groups {
            let table = &group.layout.table;
            group.places = (0..all.len()).map(|at| place(&all, at, table)).collect();
            for (newest, place) in all.iter().zip(&group.places) {
                let Some(place) = place.filter(|_| may_use(&newest.name)) else { continue };
                let column = &table.columns[place];
                let became_number = newest.kind.is_number() || is_wide_decimal(newest);
                if is_wide_decimal(column) || column.kind == Type::Text && became_number {
                    group.numbers.push(place);
                }
            }
            group.observed = observe(group).await?;
        }
        let mut plan =
            Self { name: relation.name.clone(), columns: Vec::new(), groups, notes: Vec::new() };
        plan.add_columns(&all, may_use, has_infinite_dates);
        if relation.tables.len() > 1 {
            plan.add("_database", Type::Text, ViewContent::Database);
        }
        Ok(plan)
    }

    pub fn has_unmeasured(&self) -> bool {
        self.columns.iter().any(|column| column.content == ViewContent::Unmeasured)
    }

    fn add_columns(&mut self, all: &[Column], may_use: &dyn Fn(&str) -> bool, infinite: bool) {
        let mut losses = Vec::new();
        for (at, newest) in all.iter().enumerate() {
            let stored: Vec<_> = self.groups.iter().filter_map(|group| group.stored(at)).collect();
            let wants_numbers = newest.kind.is_number() || is_wide_decimal(newest);
            let is_unmeasured = !may_use(&newest.name)
                && stored.iter().any(|it| {
                    is_wide_decimal(it.column) || it.column.kind == Type::Text && wants_numbers
                });
            let declared = match is_wide_decimal(newest) {
                true => Type::Decimal { precision: 38, scale: 0 },
                false => newest.kind,
            };
            let kind = common_type(&stored).unwrap_or(declared);
            let loss = stored.iter().find_map(|it| it.loss(kind, infinite));
            let gains_zone =
                kind == Type::TimestampUtc && stored.iter().any(|it| it.column.kind != kind);
            if is_unmeasured {
                self.add(&newest.name, declared, ViewContent::Unmeasured);
                continue;
            }
            let name = self.add(&newest.name, kind, ViewContent::Value(at));
            if gains_zone && may_use(&name) {
                self.note(&name, "had no time zone in some rows, and those are taken as UTC");
            }
            losses.extend(loss.map(|loss| (at, name, loss)));
        }
        for (at, name, loss) in losses {
            let text = self.add(&format!("{name}_text"), Type::Text, ViewContent::Text(at));
            let problem = match loss {
                Loss::Rounded => {
                    "is a DOUBLE, which rounds, because no exact type holds all its values"
                }
                Loss::Nulled => "has values that do not fit its type, and is NULL for those",
                Loss::Garbled => "has values that are not UTF-8, and shows them only in part",
            };
            if may_use(&name) {
                self.note(&name, &format!("{problem}. The column {text} has each value in full"));
            }
        }
    }

    /// Returns the name that the column got.
    fn add(&mut self, name: &str, kind: Type, content: ViewContent) -> String {
        let is_taken = |name: &str| {
            self.columns.iter().any(|column| column.name.to_lowercase() == name.to_lowercase())
        };
        let name = free_name(name, is_taken);
        self.columns.push(ViewColumn { name: name.clone(), kind, content });
        name
    }

    fn note(&mut self, column: &str, text: &str) {
        self.notes.push(format!("{}.{column} {text}", self.name.join(".")));
    }
}

impl FileGroup {
    fn stored(&self, at: usize) -> Option<StoredColumn<'_>> {
        let (place, table) = (self.places[at]?, &self.layout.table);
        Some(StoredColumn {
            column: &table.columns[place],
            engine: table.engine,
            observed: self.observed[place],
            is_measured: self.numbers.contains(&place),
        })
    }

    /// Whether two columns differ only in letter case, which neither engine tells apart by itself.
    pub fn has_twin_names(&self) -> bool {
        let mut names = HashSet::new();
        !self.layout.columns.iter().all(|(name, _)| names.insert(name.to_lowercase()))
    }
}

fn grouped(parts: Vec<ViewFile>) -> Vec<FileGroup> {
    let mut groups: Vec<FileGroup> = Vec::new();
    for part in parts.into_iter().filter(ViewFile::has_rows) {
        let (layout, table) = (&part.layout, &part.layout.table);
        let is_alike = |group: &&mut FileGroup| {
            let own = &group.layout;
            group.database == part.database
                && group.parts[0].file.encryption_key == part.file.encryption_key
                && (Arc::ptr_eq(own, layout)
                    || own.columns == layout.columns
                        && (own.table.engine, &own.table.columns) == (table.engine, &table.columns))
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.parts.push(part),
            None => {
                let (places, observed, numbers) = Default::default();
                let (database, layout) = (part.database.clone(), layout.clone());
                groups.push(FileGroup {
                    database,
                    layout,
                    parts: vec![part],
                    places,
                    observed,
                    numbers,
                });
            }
        }
    }
    groups
}

/// Every column that the table has had, as the newest definition with that column has it.
fn all_columns<'a>(newest_first: impl Iterator<Item = &'a Table>) -> Vec<Column> {
    let mut all: Vec<Column> = Vec::new();
    for table in newest_first {
        let known: Vec<_> = (0..all.len()).filter_map(|at| place(&all, at, table)).collect();
        let columns = table.columns.iter().enumerate();
        let new = columns.filter(|(at, column)| !known.contains(at) && !column.is_bookkeeping());
        all.extend(new.map(|(_, column)| column.clone()));
    }
    all
}

/// Where a definition has a column: under its name, or else in a letter case that no other claims.
fn place(all: &[Column], at: usize, table: &Table) -> Option<usize> {
    let found = table.find(&all[at].name)?;
    let own = &table.columns[found];
    let lower = own.name.to_lowercase();
    let claimant = all.iter().position(|it| it.name == own.name);
    let claimant = claimant.or_else(|| all.iter().position(|it| it.name.to_lowercase() == lower));
    (claimant == Some(at) && !own.is_bookkeeping()).then_some(found)
}

/// Also checks each file's size and footer against the log.
async fn observe(group: &FileGroup) -> Result<Vec<Observed>> {
    let look = |part: &ViewFile| {
        let (store, file) = (part.store.clone(), part.file.clone());
        let (layout, numbers) = (group.layout.clone(), group.numbers.clone());
        let task = tokio::spawn(async move {
            let key = store.key_of(&file)?;
            let footer = FileBytes::find(&store, &file).await?.footer().await?;
            survey(&store, &file.path, (&footer, key.as_deref()), &layout, &numbers).await
        });
        let activity = format!("{} cannot be decoded", part.location());
        async move { task.await.or_kind(Kind::Damage, activity)? }
    };
    let mut total = vec![Observed::default(); group.layout.columns.len()];
    let mut files = stream::iter(&group.parts).map(look).buffer_unordered(FILES_AT_ONCE);
    while let Some(observed) = files.try_next().await? {
        total.iter_mut().zip(observed).for_each(|(total, more)| *total += more);
    }
    Ok(total)
}

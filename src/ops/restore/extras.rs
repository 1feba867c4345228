//! What some rows need besides an INSERT: pointers that are filled in last, the heir that stored
//! them, and their large objects.

use std::borrow::Cow;
use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::db::Driver;
use crate::db::history::objects::{self, ObjectState};
use crate::model::error::Result;
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::{Column, Derived, Member, TableName};

#[derive(Clone)]
pub(super) struct Extras {
    /// Positions among the restored columns.
    pub(super) pointers: Vec<usize>,
    /// Equal rows are twins, whichever segments they are in.
    pub(super) has_twins: bool,
    /// The position of an archived rowid that a row gets back only if it is free, and its column.
    pub(super) rowid: Option<(usize, Column)>,
    /// A large object whose number is taken gets a new one.
    renumbers: bool,
    /// The position of the archived column that names each row's heir.
    heir: Option<usize>,
    objects: Vec<ObjectColumns>,
}

/// The positions of the archived columns with an object's number and with its bytes.
#[derive(Clone, Copy)]
struct ObjectColumns {
    oid: usize,
    bytes: usize,
    /// The position of the number among the restored columns.
    restored: usize,
}

/// The large objects of a block of rows.
#[derive(Default)]
pub(super) struct BlockObjects {
    /// The rows that name a number which another object has now, each with the position of that
    /// column among the restored ones, and the number.
    pub(super) conflicts: BTreeMap<usize, (usize, u32)>,
    /// By a row's position and an archived column's, the new number of an object.
    renumbered: BTreeMap<(usize, usize), u32>,
    /// The objects that were just created, each with the rows that name it.
    created: BTreeMap<u32, Vec<usize>>,
}

impl Extras {
    /// `restored` has the positions of the archived columns that are restored.
    pub(super) fn of(member: &Member, restored: &[usize], in_place: bool) -> Self {
        let table = &member.table;
        let place = |name: &String| restored.binary_search(&table.find(name)?).ok();
        let objects =
            table.columns.iter().enumerate().filter_map(|(bytes, column)| match &column.derived {
                Some(Derived::LargeObject(name)) => {
                    place(name).map(|at| ObjectColumns { oid: restored[at], bytes, restored: at })
                }
                _ => None,
            });
        let heir = table.columns.iter().position(|column| column.derived == Some(Derived::Heir));
        Self {
            // A table that a restore creates has no foreign keys and no heirs.
            pointers: member.pointers.iter().filter(|_| in_place).filter_map(place).collect(),
            has_twins: member.keyless.is_some(),
            rowid: None,
            renumbers: !in_place,
            heir: heir.filter(|_| in_place),
            objects: objects.collect(),
        }
    }

    pub(super) fn has_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    pub(super) fn needs_sorting(&self) -> bool {
        self.heir.is_some() || self.has_objects()
    }

    /// Takes restored columns, and sets the pointers among them to NULL.
    pub(super) fn without_pointers<'a>(&self, rows: &'a Rows) -> Cow<'a, Rows> {
        if self.pointers.is_empty() {
            return Cow::Borrowed(rows);
        }
        let mut blanked = Rows::default();
        for row in rows.iter() {
            blanked.push_with(|out| {
                for (column, cell) in row.cells().enumerate() {
                    match self.pointers.contains(&column) {
                        true => Value::Null.encode(out),
                        false => out.extend_from_slice(cell),
                    }
                }
            });
        }
        Cow::Owned(blanked)
    }

    /// The positions of archived rows, by the table that each goes to. That is `parent`, unless
    /// the row's own heir is still there.
    pub(super) async fn by_table(
        &self,
        driver: &mut dyn Driver,
        parent: &TableName,
        rows: &Rows,
    ) -> Result<Vec<(TableName, Vec<usize>)>> {
        let Some(column) = self.heir else {
            return Ok(vec![(parent.clone(), (0..rows.len()).collect())]);
        };
        let mut by_heir: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, row) in rows.iter().enumerate() {
            let heir = if let Some(Value::Text(heir)) = row.get(column) { heir } else { "" };
            by_heir.entry(heir).or_default().push(position);
        }
        let heirs = driver.with_descendants(parent).await?;
        let table = |heir: &str| {
            let name =
                serde_json::from_str(heir).ok().map(|(schema, name)| TableName { schema, name });
            name.filter(|name| heirs.contains(name)).unwrap_or_else(|| parent.clone())
        };
        Ok(by_heir.into_iter().map(|(heir, positions)| (table(heir), positions)).collect())
    }

    /// Creates the objects that archived rows lack, so that no row is ever seen without its own.
    pub(super) async fn create_objects(
        &self,
        driver: &mut dyn Driver,
        rows: &Rows,
        is_dry: bool,
    ) -> Result<BlockObjects> {
        let mut left: Vec<_> = (rows.iter().enumerate())
            .flat_map(|(owner, row)| self.objects_of(row).map(move |it| (owner, it)))
            .collect();
        let (mut found, mut missing) = (BlockObjects::default(), BTreeMap::new());
        while !left.is_empty() {
            let wanted: Vec<_> = left.iter().map(|(_, (_, oid, bytes))| (*oid, *bytes)).collect();
            let states = objects::look_up(driver, &wanted).await?;
            for ((owner, (column, oid, bytes)), state) in
                std::mem::take(&mut left).into_iter().zip(states)
            {
                match state {
                    ObjectState::Same => {}
                    ObjectState::Missing if *missing.entry(oid).or_insert(bytes) == bytes => {
                        found.created.entry(oid).or_default().push(owner);
                    }
                    _ if self.renumbers => {
                        // It follows from the bytes, so a repeated restore finds the same object.
                        let other = xxh3_64_with_seed(bytes, oid.into()) as u32 | 1 << 30;
                        let other = if other == oid { oid ^ 1 } else { other };
                        found.renumbered.insert((owner, column.oid), other);
                        left.push((owner, (column, other, bytes)));
                    }
                    _ => _ = found.conflicts.insert(owner, (column.restored, oid)),
                }
            }
        }
        match is_dry {
            true => found.created.clear(),
            false => objects::create(driver, &Vec::from_iter(missing)).await?,
        }
        Ok(found)
    }

    fn objects_of<'a>(&self, row: Row<'a>) -> impl Iterator<Item = (ObjectColumns, u32, &'a [u8])> {
        self.objects.iter().filter_map(move |columns| {
            match (row.get(columns.oid)?, row.get(columns.bytes)?) {
                (Value::Text(oid), Value::Bytes(bytes)) => {
                    Some((*columns, oid.parse().ok()?, bytes))
                }
                _ => None,
            }
        })
    }
}

impl BlockObjects {
    /// The archived rows at these positions, with the numbers that their objects have now.
    pub(super) fn rows(&self, archived: &Rows, positions: &[usize]) -> Rows {
        let mut rows = Rows::default();
        for position in positions {
            rows.push_with(|out| {
                for (column, cell) in archived.row(*position).cells().enumerate() {
                    match self.renumbered.get(&(*position, column)) {
                        Some(oid) => Value::Text(&oid.to_string()).encode(out),
                        None => out.extend_from_slice(cell),
                    }
                }
            });
        }
        rows
    }
    /// Unlinks the new objects whose rows were all left out. `rejected` is in order.
    pub(super) async fn drop_unused(
        self,
        driver: &mut dyn Driver,
        rejected: &[usize],
    ) -> Result<()> {
        let is_unused =
            |owners: &[usize]| owners.iter().all(|owner| rejected.binary_search(owner).is_ok());
        let unused = self.created.into_iter().filter(|(_, owners)| is_unused(owners));
        objects::unlink(driver, &unused.map(|(oid, _)| oid).collect::<Vec<_>>()).await
    }
}

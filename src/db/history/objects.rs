//! Creating PostgreSQL's large objects again, under their old numbers.

use sha2::{Digest, Sha256};

use crate::db::driver::{Driver, cell};
use crate::model::error::Result;

/// How many objects one statement takes. Unlinking takes a lock for each.
const AT_ONCE: usize = 250;
const STATEMENT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectState {
    Missing,
    Same,
    /// Its number belongs to an object with other bytes.
    Taken,
}

/// Takes each object as its number and its bytes.
pub async fn look_up(
    driver: &mut dyn Driver,
    objects: &[(u32, &[u8])],
) -> Result<Vec<ObjectState>> {
    let mut states = Vec::new();
    for objects in objects.chunks(AT_ONCE) {
        let sql = format!(
            "SELECT oid, encode(sha256(lo_get(oid)), 'hex') FROM pg_largeobject_metadata WHERE oid = ANY ({})",
            array(objects.iter().map(|(oid, _)| *oid))
        );
        let found = driver.query(&sql).await?;
        states.extend(objects.iter().map(|(oid, bytes)| {
            match found.iter().find(|row| cell(row, 0).parse() == Ok(*oid)) {
                None => ObjectState::Missing,
                Some(row) if cell(row, 1) == hex::encode(Sha256::digest(bytes)) => {
                    ObjectState::Same
                }
                Some(_) => ObjectState::Taken,
            }
        }));
    }
    Ok(states)
}

pub async fn create(driver: &mut dyn Driver, objects: &[(u32, &[u8])]) -> Result<()> {
    let mut calls = Vec::new();
    for (position, (oid, bytes)) in objects.iter().enumerate() {
        calls.push(format!("lo_from_bytea('{oid}', decode('{}', 'hex'))", hex::encode(bytes)));
        let is_full = calls.len() == AT_ONCE
            || calls.iter().map(String::len).sum::<usize>() > STATEMENT_BYTES;
        if is_full || position + 1 == objects.len() {
            driver.execute(&format!("SELECT {}", std::mem::take(&mut calls).join(", "))).await?;
        }
    }
    Ok(())
}

pub async fn unlink(driver: &mut dyn Driver, oids: &[u32]) -> Result<()> {
    for oids in oids.chunks(AT_ONCE) {
        driver
            .execute(&format!("SELECT lo_unlink(unnest({}))", array(oids.iter().copied())))
            .await?;
    }
    Ok(())
}

fn array(oids: impl Iterator<Item = u32>) -> String {
    format!("'{{{}}}'::oid[]", oids.map(|oid| oid.to_string()).collect::<Vec<_>>().join(","))
}

//! Ids with a time in them, spelt without Ebbtide's help.

use crate::support::Engine;

pub fn uuid7(millis: i64, random: u64) -> String {
    let (high, low) = (millis >> 16, millis & 0xffff);
    let (middle, variant, end) =
        (random >> 52, 0x8000 | random & 0x3fff, random >> 4 & 0xffff_ffff_ffff);
    format!("{high:08x}-{low:04x}-7{middle:03x}-{variant:04x}-{end:012x}")
}

pub fn ulid(millis: i64, random: u64) -> String {
    let id = (millis as u128) << 80 | u128::from(random);
    let letter =
        |place| b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"[(id >> (5 * place)) as usize % 32] as char;
    (0..26).rev().map(letter).collect()
}

pub fn bytes_literal(engine: Engine, hex: &str) -> String {
    if engine == Engine::Postgres { format!("decode('{hex}', 'hex')") } else { format!("X'{hex}'") }
}

//! Names of databases and tables as parts of a path.

use std::fmt::Write;

use crate::archive::sha256;

/// File systems stop at 255 bytes.
const LONGEST: usize = 200;

/// One path segment that no shell glob, query engine or file system reads as anything but a name.
pub fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for (at, letter) in name.char_indices() {
        let inside = at > 0 && at + 1 < name.len();
        let plain = letter.is_alphanumeric() || matches!(letter, '_' | '-');
        if plain || inside && matches!(letter, '.' | ' ') {
            escaped.push(letter);
        } else {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(escaped, "%{byte:02X}");
            }
        }
    }
    if escaped.len() > LONGEST || escaped.is_empty() {
        escaped.truncate(escaped.floor_char_boundary(LONGEST - 17));
        let _ = write!(escaped, "~{}", &sha256(name.as_bytes())[..16]);
    }
    escaped
}

/// `None` for a name that was cut short, and for a folder that `escape` did not name.
pub fn unescape(segment: &str) -> Option<String> {
    let name = percent_encoding::percent_decode_str(segment).decode_utf8().ok()?;
    (escape(&name) == segment).then(|| name.into_owned())
}

/// Where a folder holds a table's data file or export until it is whole. `None` for other files.
pub fn staging_path(path: &str) -> Option<String> {
    let (table, rest) = path.split_once('/')?;
    let (folders, name) = rest.rsplit_once('/')?;
    let is_rows = matches!(folders.split('/').next(), Some("data" | "copies"));
    is_rows.then(|| format!("{table}/control/staging/{name}.part"))
}

/// The hash in the name keeps a runner that lost the table from overwriting its successor's.
pub fn receipt_name(segment: &str, sha256: &str) -> String {
    format!("receipts/{segment}-{sha256:.8}")
}

/// A record of rows that a restore put back in their table.
pub fn returned_name(sha256: &str) -> String {
    format!("returned/{sha256:.64}.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_one_segment_and_come_back() {
        for (name, segment) in [
            ("sales.Order Items", "sales.Order Items"),
            ("订单", "订单"),
            ("..", "%2E%2E"),
            ("../a/*=%", "%2E.%2Fa%2F%2A%3D%25"),
        ] {
            assert_eq!(escape(name), segment);
            assert_eq!(unescape(segment).as_deref(), Some(name));
        }
    }

    #[test]
    fn long_names_are_cut_and_stay_distinct() {
        let (one, other) = (escape(&"订".repeat(90)), escape(&"订".repeat(91)));
        assert!(one.len() <= LONGEST && one != other);
        assert_eq!(unescape(&one), None);
    }
}

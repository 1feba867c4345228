//! The statements that make a view, in what DuckDB and Spark have in common.

use std::ops::Range;

use super::plan::{FileGroup, ViewColumn, ViewContent, ViewPlan};
use crate::model::schema::Type;
use crate::ops::sql::file::ViewFile;

/// More ranges of rows than this are left out by a bitmap.
const FEW_RANGES: usize = 8;
/// A longer chain of UNION ALL is nested, since both engines limit its depth.
const LONGEST_UNION: usize = 32;
const EXACT_KINDS: [&str; 5] = ["text", "int", "uint", "float", "decimal"];

/// How some files are read.
pub struct FileScan {
    /// Statements that must come before the view.
    pub before: Vec<String>,
    pub from: String,
    /// An expression for each column of the files, with the exact column last.
    pub columns: Vec<String>,
    /// An expression for a row's position, if there is one file and it has rows to leave out.
    pub position: String,
    pub condition: Option<String>,
}

/// One engine's way to write a view.
pub trait ViewDialect {
    fn has_infinite_dates(&self) -> bool;

    fn reads_encrypted_files(&self) -> bool {
        true
    }

    /// The settings that a script needs before these statements.
    fn preamble(&self, _statements: &str) -> &'static str {
        ""
    }

    fn name(&self, name: &str) -> String;

    fn text(&self, text: &str) -> String;

    fn type_name(&self, kind: Type) -> String;

    /// `id` is different for each scan of a script.
    fn scan(&self, id: &str, group: &FileGroup, parts: &[&ViewFile]) -> FileScan;

    /// The statements that end with the view's definition.
    fn create(&self, name: &[String], select: &str) -> Vec<String>;

    /// What the exact column has for a column under a JSON key, or NULL.
    fn exact(&self, exact_column: &str, column: &str, key: &str) -> String;

    /// Whether a bit is clear. The first byte's highest bit is number 0.
    fn bit_is_clear(&self, bitmap: &[u8], position: &str) -> String;

    /// A time with no zone as an instant, taking it as UTC.
    fn in_utc(&self, timestamp: &str) -> String;

    fn to_text(&self, value: &str, kind: Type) -> String;

    fn to_bytes(&self, text: &str) -> String;

    /// Fails the query if it is evaluated.
    fn failure(&self, message: &str) -> String;
}

/// `refusal` makes a view that has its columns, and fails if it is read.
pub fn statements(
    dialect: &dyn ViewDialect,
    plan: &ViewPlan,
    refusal: Option<&str>,
) -> Vec<String> {
    let (mut statements, mut selects) = (Vec::new(), Vec::new());
    let list = |value: &dyn Fn(&ViewColumn) -> String| {
        let named = |column| match (value(column), dialect.name(&column.name)) {
            (value, name) if value == name => name,
            (value, name) => format!("{value} AS {name}"),
        };
        plan.columns.iter().map(named).collect::<Vec<_>>().join(", ")
    };
    for group in &plan.groups {
        let (whole, partial): (Vec<_>, Vec<_>) =
            group.parts.iter().partition(|part| part.left_out.is_empty());
        for parts in partial.chunks(1).chain([&whole[..]]).filter(|parts| !parts.is_empty()) {
            let id = format!("{}_{}", plan.name.join("."), selects.len() + 1);
            let scan = dialect.scan(&id, group, parts);
            let kept = kept_rows(dialect, &parts[0].left_out, parts[0].file.rows, &scan.position);
            let conditions: Vec<_> = scan.condition.iter().cloned().chain(kept).collect();
            let values = list(&|column| value(dialect, column, group, &scan));
            let mut select = format!("SELECT {values}\nFROM {}", scan.from);
            if !conditions.is_empty() {
                select = format!("{select}\nWHERE {}", conditions.join("\n  AND "));
            }
            selects.push(select);
            statements.extend(scan.before);
        }
    }
    if selects.is_empty() {
        let nulls = list(&|column| cast(dialect, "NULL", column.kind));
        let never = refusal.map_or("false".to_owned(), |message| dialect.failure(message));
        selects.push(format!("SELECT {nulls}\nWHERE {never}"));
    }
    while selects.len() > LONGEST_UNION {
        let nested =
            |some: &[String]| format!("SELECT * FROM ({}) AS t", some.join("\nUNION ALL\n"));
        selects = selects.chunks(LONGEST_UNION).map(nested).collect();
    }
    statements.extend(dialect.create(&plan.name, &selects.join("\nUNION ALL\n")));
    statements
}

fn kept_rows(
    dialect: &dyn ViewDialect,
    left_out: &[Range<u64>],
    rows: u64,
    position: &str,
) -> Option<String> {
    if left_out.len() <= FEW_RANGES {
        let outside =
            |it: &Range<u64>| format!("{position} NOT BETWEEN {} AND {}", it.start, it.end - 1);
        return left_out.iter().map(outside).reduce(|all, one| format!("{all} AND {one}"));
    }
    let mut bitmap = vec![0u8; rows.div_ceil(8) as usize];
    for row in left_out.iter().cloned().flatten().filter(|row| *row < rows) {
        bitmap[(row / 8) as usize] |= 0x80 >> (row % 8);
    }
    Some(dialect.bit_is_clear(&bitmap, position))
}

fn cast(dialect: &dyn ViewDialect, value: &str, kind: Type) -> String {
    format!("CAST({value} AS {})", dialect.type_name(kind))
}

fn value(
    dialect: &dyn ViewDialect,
    column: &ViewColumn,
    group: &FileGroup,
    scan: &FileScan,
) -> String {
    let target = column.kind;
    let place = match column.content {
        ViewContent::Database => return dialect.text(&group.database),
        ViewContent::Unmeasured => return cast(dialect, &dialect.failure("not measured"), target),
        ViewContent::Value(at) | ViewContent::Text(at) => group.places[at],
    };
    let Some(place) = place else { return cast(dialect, "NULL", target) };
    let ((name, kind), seen) = (&group.layout.columns[place], &group.observed[place]);
    let (stored, kind) = (&scan.columns[place], *kind);
    let exact = |key| dialect.exact(&scan.columns[group.layout.columns.len()], name, key);
    let text = || {
        let typed = if kind == Type::Text { stored.clone() } else { dialect.to_text(stored, kind) };
        if seen.misfits == 0 || kind == Type::Bytes {
            return typed;
        }
        let bytes = format!("{} || {}", dialect.text("\\x"), exact("bytes"));
        format!("coalesce({}, {bytes}, {typed})", EXACT_KINDS.map(exact).join(", "))
    };
    let typed = match (kind, target) {
        _ if matches!(column.content, ViewContent::Text(_)) => return text(),
        _ if kind == target => stored.clone(),
        (_, Type::Text) => return text(),
        (_, Type::Bytes) => return dialect.to_bytes(&text()),
        (Type::Date | Type::Timestamp, Type::TimestampUtc) => {
            dialect.in_utc(&cast(dialect, stored, Type::Timestamp))
        }
        _ => cast(dialect, stored, target),
    };
    let is_moment = matches!(kind, Type::Date | Type::Timestamp | Type::TimestampUtc);
    let truer = match kind {
        Type::Decimal { .. } if seen.non_finite > 0 => exact("text"),
        _ if kind.is_integer() && seen.floats > 0 => exact("float"),
        _ if is_moment && seen.endless > 0 && dialect.has_infinite_dates() => {
            format!("CASE WHEN {0} IN ('infinity', '-infinity') THEN {0} END", exact("text"))
        }
        _ => return typed,
    };
    format!("coalesce({}, {typed})", cast(dialect, &truer, target))
}

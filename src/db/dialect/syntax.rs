//! The forms that the shared statements take on one engine.

/// Each engine's dialect fills in every field. `tests/snapshots` shows the statements that result.
pub struct Syntax {
    pub schemas: Schemas,
    /// The most bytes in the name of a table that we create.
    pub longest_name: usize,
    /// A column holds only values of its declared type.
    pub has_typed_columns: bool,
    /// The planner says how many rows it expects.
    pub has_estimates: bool,
    /// It takes `FORCE INDEX`.
    pub has_index_hints: bool,
    /// The join that reads its left side first.
    pub ordered_join: &'static str,
    /// `(a, b) > (1, 2)` can use an index.
    pub has_row_ranges: bool,
    pub key_list: KeyListSyntax,
    pub row_lock: RowLock,
    /// A statement locks each row that it scans, so it needs an ORDER BY and a LIMIT.
    pub locks_scanned_rows: bool,
    /// It takes `DELETE … RETURNING`.
    pub has_returning: bool,
    /// A subquery of a DELETE may read the table that rows are deleted from.
    pub delete_may_read_itself: bool,
    pub child_delete: ChildDelete,
    /// Foreign keys are checked and cascaded after each row, and not after the statement.
    pub checks_keys_row_by_row: bool,
    /// What lets an INSERT give values to identity columns.
    pub insert_override: &'static str,
}

/// What the first part of `a.b` names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schemas {
    InDatabase,
    /// A database of the same server. The URL chooses the default one.
    AreDatabases,
    None,
}

/// How to list keys of several columns so that the server uses their index.
#[derive(Clone, Copy)]
pub enum KeyListSyntax {
    /// `(a, b) IN (VALUES …)`
    Values,
    /// `(a, b) IN (SELECT * FROM (VALUES …))`
    SelectValues,
    /// `(a = 1 AND b = 2) OR …`
    Alternatives,
}

/// How a SELECT locks rows. We must never wait long for a row, or the application could be the
/// victim of a deadlock with us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowLock {
    /// `FOR UPDATE OF alias`, under the session's lock timeout.
    OfTable,
    /// `FOR UPDATE`, under the session's lock timeout.
    Plain,
    /// `FOR UPDATE NOWAIT`, where that timeout cannot be short enough. A DELETE has no such option,
    /// so its rows are locked first.
    NoWait,
    /// A transaction locks the whole database.
    None,
}

/// How to delete the rows of a child table that belong to some roots.
#[derive(Clone, Copy)]
pub enum ChildDelete {
    /// `DELETE child FROM root JOIN child …`
    Join,
    /// `DELETE FROM child WHERE EXISTS (…)`
    Exists,
    /// `DELETE FROM child WHERE (key) IN (SELECT …)`
    In,
}

//! A folder for an outside auditor: the logs, the keys, the heads and the report, and no rows.

mod check;
mod manifest;
mod write;

pub use check::check;
pub use write::EvidenceWriter;

//! What an auditor asks for, and the approvals that the log records.

pub mod approve;
pub mod coverage;
pub mod endorse;
pub mod evidence;
pub mod report;
pub mod verify;

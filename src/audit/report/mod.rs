//! The auditor's report.

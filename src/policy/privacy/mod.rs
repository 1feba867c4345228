//! The keys of the policy file that are about personal values.

pub mod redact;
pub mod subject;

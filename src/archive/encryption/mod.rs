//! The keys of an encrypted archive, and the envelope of its small files.
//!
//! Data files use Parquet's own encryption, in `files/columnar`.

mod envelope;
mod key;

pub use envelope::SideContent;
pub use key::{EncryptionKey, Keyring, PARQUET_LABEL};

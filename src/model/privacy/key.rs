//! The secret behind keyed hashes. It never leaves this process.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::error::{Context, Error, Kind, Result};

/// Marks a value as a hash, so that it is never hashed again.
pub const HASH_PREFIX: &str = "h1:";
pub const HASH_DIGITS: usize = 32;
pub const HASH_LENGTH: usize = HASH_PREFIX.len() + HASH_DIGITS;

const LEAST_BYTES: usize = 32;
const MOST_BYTES: usize = 64 << 10;
const HOW_TO_MAKE: &str = "Make one with: ebbtide keygen --secret FILE";

#[derive(Clone)]
pub struct PrivacyKey(Hmac<Sha256>);

impl PrivacyKey {
    /// Errors leave out the path, in case somebody put the secret itself in its place.
    pub fn load(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
            .or_kind(Kind::Refused, "cannot read the file that privacy_key names")
            .map_err(|error| {
                error.advise(format!("If it was ever used, put it back. Otherwise: {HOW_TO_MAKE}"))
            })?;
        Self::new(&bytes)
    }

    /// A secret in text is the same key whatever an editor has put around it.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}').trim());
        let secret = text.map_or(bytes, str::as_bytes);
        if secret.len() < LEAST_BYTES || bytes.len() > MOST_BYTES {
            let message = format!(
                "the file that privacy_key names must hold from {LEAST_BYTES} to {MOST_BYTES} bytes"
            );
            return Err(Error::refused(message).advise(HOW_TO_MAKE));
        }
        Hmac::new_from_slice(secret).map(Self).or_kind(Kind::Failed, "privacy_key")
    }

    /// Writes a new secret that only its owner can read. Never overwrites.
    pub fn generate(path: &Path) -> Result<Self> {
        let mut random = [0; LEAST_BYTES];
        getrandom::fill(&mut random)
            .map_err(|cause| Error::failed(format!("no random bytes: {cause}")))?;
        let (text, name) = (format!("{}\n", hex::encode(random)), path.display());
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::refused(format!("{name} exists")).advise(
                    "Nothing was changed. Give a new name: old hashes need the old secret.",
                ));
            }
            file => file
                .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
                .or_kind(Kind::Failed, format!("cannot write {name}"))?,
        }
        Self::new(text.as_bytes())
    }

    /// HMAC-SHA-256 of the domain and the parts, each after its length as 8 big-endian bytes.
    /// Each use has a domain of its own, so that its hashes say nothing about another's.
    pub fn mac(&self, domain: &str, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        for part in [domain.as_bytes()].iter().chain(parts) {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }

    /// Tells one key from another, and may be stored.
    pub fn id(&self) -> String {
        hex::encode(&self.mac("key id", &[])[..8])
    }

    /// What the rule `"hash"` puts in a value's place.
    pub fn pseudonym(&self, value: &[u8]) -> String {
        format!("{HASH_PREFIX}{}", hex::encode(&self.mac("redact", &[value])[..HASH_DIGITS / 2]))
    }
}

impl std::fmt::Debug for PrivacyKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PrivacyKey")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    /// The expected value is from Python's `hmac`. Stored hashes depend on it.
    #[test]
    fn a_pseudonym_is_the_same_in_every_release_and_after_any_editor() {
        for file in [SECRET.to_owned(), format!("\u{feff}{SECRET}\r\n")] {
            let key = PrivacyKey::new(file.as_bytes()).unwrap();
            assert_eq!(key.pseudonym(b"ada@example.com"), "h1:4fa45f31687f6557115cc24ab619a988");
        }
    }

    #[test]
    fn domains_and_the_bounds_of_parts_are_kept_apart() {
        let key = PrivacyKey::new(SECRET.as_bytes()).unwrap();
        assert_ne!(key.mac("a", &[b"bc"]), key.mac("ab", &[b"c"]));
        assert_ne!(key.mac("a", &[b"b", b"c"]), key.mac("a", &[b"bc"]));
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(PrivacyKey::new(format!("{}\n", &SECRET[1..]).as_bytes()).is_err());
    }
}

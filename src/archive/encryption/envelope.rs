//! AES-256-GCM around a small file that has values, keys or digests of rows.
//!
//! The log knows such a file by the hash of what is inside, so a change of key needs no new entry.

use bytes::Bytes;
use ring::aead::{Aad, NONCE_LEN, Nonce};
use sha2::{Digest, Sha256};

use super::key::{EncryptionKey, Keyring};
use crate::archive::random_bytes;
use crate::model::error::{Error, Result};

const START: &str = "ebbtide encrypted ";
const VERSION: &str = "1";

/// What a side file holds, whether or not it is stored encrypted.
pub struct SideContent {
    pub bytes: Bytes,
    /// The id of the key under which it was found.
    pub key: Option<String>,
    /// Keeps the hash from confirming a guess at a row. Empty if it was first stored in the clear.
    salt: Vec<u8>,
}

impl SideContent {
    pub fn new(bytes: Bytes, key: Option<&EncryptionKey>) -> Result<Self> {
        let salt = if key.is_some() { random_bytes::<16>()?.to_vec() } else { Vec::new() };
        Ok(Self { bytes, key: None, salt })
    }

    /// As the log has it.
    pub fn hash(&self) -> String {
        hex::encode(Sha256::new().chain_update(&self.salt).chain_update(&self.bytes).finalize())
    }

    /// The bytes to store at `path`. They open only under the same file name.
    pub fn wrap(&self, key: Option<&EncryptionKey>, path: &str) -> Result<Bytes> {
        let Some(key) = key else { return Ok(self.bytes.clone()) };
        let nonce = random_bytes::<NONCE_LEN>()?;
        let mut file = format!("{START}{VERSION} {}\n", key.id).into_bytes();
        file.extend(nonce);
        let start = file.len();
        file.push(self.salt.len() as u8);
        file.extend_from_slice(&self.salt);
        file.extend_from_slice(&self.bytes);
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from(file_name(path)));
        let tag = key.envelope.seal_in_place_separate_tag(nonce, aad, &mut file[start..]);
        let tag = tag.map_err(|_| Error::failed(format!("cannot encrypt {path}")))?;
        file.extend_from_slice(tag.as_ref());
        file.extend(checksum(&file, path));
        Ok(file.into())
    }

    /// A file that is not encrypted comes back as it is. The checksum is tested before the key is
    /// looked for, so `Kind::Refused` means a whole file whose key is missing.
    pub fn open(file: Bytes, keys: &Keyring, path: &str) -> Result<Self> {
        if !file.starts_with(START.as_bytes()) {
            return Ok(Self { bytes: file, key: None, salt: Vec::new() });
        }
        let damage = || Error::damage(format!("{path} was changed, or is from a later release"));
        let (id, nonce, sealed) = parts(&file, path).ok_or_else(damage)?;
        let (key, mut plain) = (keys.get(id, path)?, sealed.to_vec());
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from(file_name(path)));
        let plain = key.envelope.open_in_place(nonce, aad, &mut plain).map_err(|_| damage())?;
        let (length, rest) = plain.split_first().ok_or_else(damage)?;
        let (salt, bytes) = rest.split_at_checked(usize::from(*length)).ok_or_else(damage)?;
        let (bytes, salt) = (Bytes::copy_from_slice(bytes), salt.to_vec());
        Ok(Self { bytes, key: Some(key.id.clone()), salt })
    }
}

/// The key's id, the nonce, and the ciphertext with its tag.
fn parts<'a>(file: &'a [u8], path: &str) -> Option<(&'a str, [u8; NONCE_LEN], &'a [u8])> {
    let (body, sum) = file.split_last_chunk()?;
    let rest = body.strip_prefix(format!("{START}{VERSION} ").as_bytes())?;
    let (id, rest) = rest.split_at_checked(16)?;
    let (nonce, sealed) = rest.strip_prefix(b"\n")?.split_first_chunk()?;
    (checksum(body, path) == *sum).then_some((str::from_utf8(id).ok()?, *nonce, sealed))
}

/// Lets `verify` find damage with no key.
fn checksum(body: &[u8], path: &str) -> [u8; 32] {
    Sha256::new().chain_update(file_name(path)).chain_update(body).finalize().into()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::error::Kind;

    fn ring(secret: u8) -> Keyring {
        let mut ring = Keyring::default();
        ring.all.push(Arc::new(EncryptionKey::new(&[secret; 32], "".into()).unwrap()));
        ring
    }

    #[test]
    fn only_the_whole_file_opens_under_its_name_and_key() {
        let (keys, other) = (ring(1), ring(2));
        let key = Some(&*keys.all[0]);
        let content = SideContent::new("ann@example.org".into(), key).unwrap();
        let file = content.wrap(key, "holds/a").unwrap();
        let open = |file: &[u8], keys, path| SideContent::open(file.to_vec().into(), keys, path);

        let opened = open(&file, &keys, "elsewhere/a").unwrap();
        assert_eq!((opened.hash(), &opened.bytes), (content.hash(), &content.bytes));
        assert_ne!(content.hash(), crate::archive::sha256(&content.bytes));
        assert_eq!(open(&file, &other, "a").err().unwrap().kind, Kind::Refused);
        assert_eq!(open(&file, &keys, "b").err().unwrap().kind, Kind::Damage);
        for index in START.len()..file.len() {
            assert_eq!(open(&file[..index], &other, "a").err().unwrap().kind, Kind::Damage);
        }
        // A forger can mend the checksum, and not the tag.
        for index in START.len()..file.len() - 32 {
            let mut forged = file[..file.len() - 32].to_vec();
            forged[index] ^= 1;
            forged.extend(checksum(&forged, "a"));
            assert!(open(&forged, &keys, "a").is_err());
        }
    }
}

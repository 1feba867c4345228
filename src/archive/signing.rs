//! Ed25519 keys, in the PEM files that OpenSSL reads and writes.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};

use super::random_bytes;
use crate::model::error::{Context, Error, Kind, Result};

const LARGEST_FILE: u64 = 1 << 20;

pub struct Signer {
    key: SigningKey,
    public: PublicKey,
}

impl Signer {
    pub(super) fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let key = pem_blocks(path, "PRIVATE KEY")?.into_iter().next();
        let key = key.and_then(|der| SigningKey::from_pkcs8_der(&der).ok()).ok_or_else(|| {
            Error::refused(format!("{} holds no Ed25519 private key in PEM form", path.display()))
                .advise("Make one with: ebbtide keygen FILE")
        })?;
        Ok(Self { public: PublicKey::new(key.verifying_key())?, key })
    }

    /// Writes a new key to `path` and its public half beside it. Overwrites neither.
    pub fn generate(path: &Path) -> Result<(Self, PathBuf)> {
        let mut public_path = path.as_os_str().to_owned();
        public_path.push(".pub");
        let public_path = PathBuf::from(public_path);
        if let Some(taken) = [path, &public_path].into_iter().find(|path| path.exists()) {
            return Err(Error::refused(format!("{} exists", taken.display())).advise(
                "Nothing was changed. Give a new name: old entries need the old public key.",
            ));
        }
        let key = SigningKey::from_bytes(&random_bytes()?);
        // OpenSSL 3.0 cannot read the form that embeds the public half.
        let private = KeypairBytes { secret_key: key.to_bytes(), public_key: None };
        let private = private.to_pkcs8_pem(LineEnding::LF).or_kind(Kind::Failed, "key")?;
        let public = key.verifying_key().to_public_key_pem(LineEnding::LF);
        create(path, &private, 0o600)?;
        create(&public_path, &public.or_kind(Kind::Failed, "key")?, 0o644)?;
        Ok((Self { public: PublicKey::new(key.verifying_key())?, key }, public_path))
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn sign(&self, bytes: &[u8]) -> String {
        BASE64_STANDARD.encode(self.key.sign(bytes).to_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    key: VerifyingKey,
    text: String,
}

impl PublicKey {
    fn new(key: VerifyingKey) -> Result<Self> {
        let der = key.to_public_key_der().or_kind(Kind::Failed, "key")?;
        Ok(Self { key, text: BASE64_STANDARD.encode(der.as_bytes()) })
    }

    /// Reads every key of a PEM file.
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        let key = |der: &Vec<u8>| Self::new(VerifyingKey::from_public_key_der(der).ok()?).ok();
        let keys: Option<Vec<_>> = pem_blocks(path, "PUBLIC KEY")?.iter().map(key).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            Error::refused(format!("{} holds no Ed25519 public key in PEM form", path.display()))
                .advise("Give the .pub file that `ebbtide keygen` wrote.")
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::new(VerifyingKey::from_public_key_der(&BASE64_STANDARD.decode(text).ok()?).ok()?).ok()
    }

    /// The line between the markers of its PEM file, which is how entries name it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn signed(&self, bytes: &[u8], signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        Signature::from_slice(&signature)
            .is_ok_and(|signature| self.key.verify_strict(bytes, &signature).is_ok())
    }
}

/// Keys travel by mail and through editors, so only the markers and the Base64 between count.
fn pem_blocks(path: &Path, label: &str) -> Result<Vec<Vec<u8>>> {
    let read = fs::File::open(path)
        .and_then(|file| std::io::read_to_string(std::io::Read::take(file, LARGEST_FILE)));
    let text = read.or_kind(Kind::Refused, format!("cannot read the key {}", path.display()))?;
    let block = |rest: &str| {
        let body: String = rest.split("-----").next()?.split_whitespace().collect();
        Some(BASE64_STANDARD.decode(body).unwrap_or_default())
    };
    Ok(text.split(&format!("-----BEGIN {label}-----")).skip(1).filter_map(block).collect())
}

fn create(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .or_kind(Kind::Failed, format!("cannot write {}", path.display()))
}

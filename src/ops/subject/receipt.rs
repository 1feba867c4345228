//! The receipt of an erasure: its report, signed as a log entry is.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::outcome::SubjectReport;
use crate::archive::{Archive, Author, PublicKey, Store, THIS_PROCESS, unwrap_signed};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::{disk, failpoint};
use crate::policy::Config;

const VERSION: u32 = 1;
const FORMAT: &str = "ebbtide erasure receipt";

#[derive(Serialize)]
struct ErasureReceipt<'a> {
    format: &'static str,
    version: u32,
    #[serde(flatten)]
    author: &'a Author,
    #[serde(flatten)]
    report: &'a SubjectReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
}

/// Comes before any row goes. An earlier receipt may be replaced, and no other file.
pub(super) fn check_path(path: &Path) -> Result<()> {
    let is_ours = |bytes: Vec<u8>| {
        bytes.is_empty() || bytes.starts_with(format!("{{\"format\":\"{FORMAT}\"").as_bytes())
    };
    let path = std::path::absolute(path).or_kind(Kind::Refused, "--receipt")?;
    let fault = match disk::check_writable(&path) {
        Err(fault) => fault,
        Ok(()) if !path.parent().is_some_and(Path::is_dir) => {
            "its folder does not exist".to_owned()
        }
        Ok(()) if path.exists() && !std::fs::read(&path).is_ok_and(is_ours) => {
            "it exists, and is no receipt".to_owned()
        }
        Ok(()) => return Ok(()),
    };
    Err(Error::refused(format!("--receipt cannot be written: {fault}"))
        .advise("Nothing was changed."))
}

/// The archive always gets a copy.
pub(super) async fn write(
    config: &Config,
    store: &Store,
    report: &mut SubjectReport,
    path: Option<&Path>,
) -> Result<()> {
    let archive = Archive::for_writing(config)?;
    let key = archive.public_key().map(PublicKey::text);
    if key.is_none() {
        report
            .notes
            .push("the receipt is not signed, since the policy file has no signing_key".to_owned());
    }
    let receipt =
        ErasureReceipt { format: FORMAT, version: VERSION, author: &THIS_PROCESS, report, key };
    let bytes = archive.sign(&receipt)?;
    store
        .put(
            &format!(".receipts/{}-{}.json", report.at.strftime("%Y%m%dT%H%M%SZ"), report.id),
            bytes.clone(),
        )
        .await?;
    if let Some(path) = path {
        let written = std::fs::File::create(path).and_then(|mut file| {
            std::io::Write::write_all(&mut file, &bytes).and_then(|()| file.sync_all())
        });
        written.or_kind(
            Kind::Failed,
            "the rows are erased, but the receipt is only in the archive's .receipts/",
        )?;
    }
    failpoint::reach("subject-receipt").await;
    Ok(())
}

/// Returns the receipt if it is whole, and signed by one of the keys. With none, any signer will do.
pub fn verify(path: &Path, keys: &[PublicKey]) -> Result<Value> {
    let text = std::fs::read_to_string(path)
        .or_kind(Kind::Refused, format!("cannot read {}", path.display()))?;
    // Mail and editors change line ends, and the signature is about the first line's content.
    let text =
        format!("{}\n", text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end());
    let damage = |problem: &str| Error::damage(format!("{} {problem}", path.display()));
    let receipt: Value =
        serde_json::from_str(&text).map_err(|_| damage("is not a receipt, or was changed"))?;
    if receipt["format"] != FORMAT || receipt["version"] != VERSION {
        return Err(Error::refused(format!(
            "{} is no receipt that this release can read",
            path.display()
        )));
    }
    let (body, signature) = unwrap_signed(text.as_bytes())
        .ok_or_else(|| damage("was changed: it does not match its checksum"))?;
    let (key, signature) = receipt["key"]
        .as_str()
        .and_then(PublicKey::parse)
        .zip(signature)
        .ok_or_else(|| damage("is not signed"))?;
    match key.signed(body, signature) {
        true if keys.is_empty() || keys.contains(&key) => Ok(receipt),
        true => Err(damage("is signed by another key")),
        false => Err(damage("was changed: its signature is wrong")),
    }
}

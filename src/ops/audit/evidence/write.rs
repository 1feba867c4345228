//! Writing a folder of evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::manifest::{LOGS, ListedLog, MANIFEST, Manifest, SIGNATURE, VERSION};
use crate::archive::{Archive, Examined, sha256};
use crate::model::error::{Context, Error, Kind, Result};
use crate::ops::audit::report::AuditReport;
use crate::policy::Config;

const LARGEST_ENTRY: u64 = 16 << 20;
const READS_IN_FLIGHT: usize = 8;

pub struct EvidenceWriter {
    archive: Archive,
    out: PathBuf,
}

#[derive(Serialize)]
pub struct WrittenEvidence {
    pub out: String,
    /// Of the archive.
    pub intact: bool,
    pub signed: bool,
    pub entries: u64,
    /// By `DATABASE/TABLE`.
    pub heads: BTreeMap<String, String>,
}

impl EvidenceWriter {
    /// Refuses a folder that is in use, before the archive is verified at length.
    pub fn new(config: &Config, out: &Path) -> Result<Self> {
        let (archive, shown) = (Archive::for_writing(config)?, out.display());
        let is_free = fs::read_dir(out).map_or(!out.exists(), |mut names| names.next().is_none());
        if !is_free {
            return Err(Error::refused(format!("{shown} exists, and is not an empty folder"))
                .advise("Nothing was changed. Give a new name."));
        }
        let absolute = std::path::absolute(out).or_kind(Kind::Refused, "--out")?;
        let real = absolute.ancestors().find_map(|folder| folder.canonicalize().ok());
        let root = Path::new(&archive.location).canonicalize().ok();
        if real.zip(root).is_some_and(|(real, root)| real.starts_with(root)) {
            return Err(Error::refused(format!("{shown} is inside the archive"))
                .advise("Nothing was changed. `verify` would take it for damage there."));
        }
        Ok(Self { archive, out: out.to_owned() })
    }

    /// Copies each log as far as the report verified it. The manifest comes last.
    pub async fn write(&self, report: &AuditReport) -> Result<WrittenEvidence> {
        let (tables, signer) = (&report.verification.tables, self.archive.signer());
        let key = signer.map(|signer| signer.public().text().to_owned());
        let used = tables.iter().flat_map(|table| &table.keys).map(|used| &used.key);
        let keys: BTreeSet<&String> = used.chain(&key).collect();
        if key.is_none() && !keys.is_empty() {
            return Err(Error::refused("the logs are signed, and no signing_key is set").advise(
                "Nothing was written. Set signing_key, so that the evidence is signed too.",
            ));
        }
        let listed = |table: &Examined| ListedLog {
            database: table.database.clone(),
            table: table.table.clone(),
            entries: table.entries,
            head: table.head.clone(),
        };
        let (logs, mut heads): (Vec<_>, _) = (tables.iter().map(listed).collect(), BTreeMap::new());
        for log in &logs {
            self.copy(log).await?;
            heads.extend(
                log.head.clone().map(|head| (format!("{}/{}", log.database, log.table), head)),
            );
        }
        let pem = |key: &&String| {
            format!("-----BEGIN PUBLIC KEY-----\n{key}\n-----END PUBLIC KEY-----\n")
        };
        let head_line =
            |(log, head): (&String, &String)| format!("{head} {}\n", log.escape_debug());
        let mut files = BTreeMap::new();
        for (name, text) in [
            ("README.txt", include_str!("readme.txt").to_owned()),
            ("report.html", report.html()?),
            ("report.json", pretty(report)?),
            ("heads.txt", heads.iter().map(head_line).collect()),
            ("keys.pub", keys.iter().map(pem).collect()),
        ] {
            self.put(name, text.as_bytes())?;
            files.insert(name.to_owned(), sha256(text.as_bytes()));
        }
        let (entries, intact) =
            (logs.iter().map(|log| log.entries).sum(), report.verification.intact);
        let (made, signed) = (report.generated, key.is_some());
        let manifest =
            pretty(&Manifest { version: VERSION, made, archive_intact: intact, logs, files, key })?;
        if let Some(signer) = signer {
            self.put(SIGNATURE, signer.sign(manifest.as_bytes()).as_bytes())?;
        }
        self.put(MANIFEST, manifest.as_bytes())?;
        Ok(WrittenEvidence { out: self.out.display().to_string(), intact, signed, entries, heads })
    }

    /// A damaged log is copied as it is.
    async fn copy(&self, log: &ListedLog) -> Result<()> {
        let store = &self.archive.store;
        let paths = store.list(&log.folder()).await?.into_iter().filter(|path| log.has(path));
        let read = |path: String| async move {
            match store.get(&path, LARGEST_ENTRY).await {
                Err(error) if error.kind == Kind::Damage => Ok((path, None)),
                bytes => bytes.map(|bytes| (path, bytes)),
            }
        };
        let mut entries = stream::iter(paths).map(read).buffered(READS_IN_FLIGHT);
        while let Some((path, bytes)) = entries.try_next().await? {
            bytes.map(|bytes| self.put(&format!("{LOGS}/{path}"), &bytes)).transpose()?;
        }
        Ok(())
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.out.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(&self.out))
            .and_then(|()| fs::write(&path, bytes));
        written.or_kind(Kind::Failed, format!("cannot write {}", path.display()))
    }
}

fn pretty(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").or_kind(Kind::Failed, "evidence")
}

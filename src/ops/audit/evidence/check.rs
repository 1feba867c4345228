//! Checking a folder of evidence, with no archive, policy file or database.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::manifest::{LOGS, MANIFEST, Manifest, SIGNATURE, VERSION};
use crate::archive::{Archive, Examined, Examiner, Findings, PublicKey, Store, Trust, sha256};
use crate::model::error::{Context, Error, Kind, Result};
use crate::ops::audit::verify::{Verdict, check_trust};

const LARGEST: u64 = 1 << 30;

pub async fn check(folder: &Path, trust: Trust) -> Result<Verdict> {
    if !folder.join(MANIFEST).is_file() && !folder.join(LOGS).is_dir() {
        return Err(Error::refused(format!("{} holds no evidence", folder.display()))
            .advise("Give the folder that `ebbtide evidence --out` wrote."));
    }
    let folder = std::path::absolute(folder).or_kind(Kind::Refused, "--evidence")?;
    let (store, mut findings) =
        (Archive::at(&folder.to_string_lossy(), &[])?.store, Findings::default());
    let mut examiner = Examiner {
        trust: &trust,
        findings: &mut findings,
        progress: &|_, _| {},
        reads_files: false,
    };
    let mut tables = examiner.examine(&store.within(LOGS), None).await?;
    check_trust(&trust, &mut tables, &mut findings);
    let mut not_covered = vec!["the archived rows, which the evidence does not hold".to_owned()];
    if let Some((manifest, bytes)) = read_manifest(&store, &mut findings).await? {
        check_signature(&store, (&manifest, &bytes), (&trust, &tables), &mut findings).await?;
        check_contents(&store, &manifest, &tables, &mut findings).await?;
        if manifest.key.is_none() {
            not_covered.push("who made the evidence, since it is not signed".to_owned());
        }
        if !manifest.archive_intact {
            findings
                .damage("the archive", "was damaged when this evidence was made: see the report");
        }
    }
    Ok(Verdict {
        archive: store.describe(""),
        intact: findings.damage.is_empty(),
        signatures_checked: !trust.keys.is_empty(),
        heads_checked: trust.heads.len(),
        tables,
        findings,
        not_covered,
    })
}

async fn read_manifest(
    store: &Store,
    findings: &mut Findings,
) -> Result<Option<(Manifest, Vec<u8>)>> {
    let Some(bytes) = store.get(MANIFEST, LARGEST).await? else {
        findings.damage(store.describe(MANIFEST), "is missing, or was never written");
        return Ok(None);
    };
    let version = serde_json::from_slice(&bytes)
        .ok()
        .and_then(|it: serde_json::Value| it["version"].as_u64());
    if version.is_some_and(|version| version > VERSION.into()) {
        return Err(
            Error::refused("this evidence is from a later release").advise("Upgrade Ebbtide.")
        );
    }
    let manifest =
        serde_json::from_slice::<Manifest>(&bytes).ok().filter(|it| it.version == VERSION);
    if manifest.is_none() {
        findings.damage(store.describe(MANIFEST), "was changed: it cannot be read");
    }
    Ok(manifest.map(|manifest| (manifest, bytes.to_vec())))
}

/// Where a log is signed, the manifest must be. Only a key from elsewhere shows by whom.
async fn check_signature(
    store: &Store,
    (manifest, bytes): (&Manifest, &[u8]),
    (trust, tables): (&Trust, &[Examined]),
    findings: &mut Findings,
) -> Result<()> {
    let signature = store.get(SIGNATURE, LARGEST).await?.unwrap_or_default();
    let is_signed = |key: PublicKey| key.signed(bytes, String::from_utf8_lossy(&signature).trim());
    let problem = match &manifest.key {
        None if trust.keys.is_empty() && tables.iter().all(|it| it.keys.is_empty()) => {
            return Ok(());
        }
        None => "is unsigned".to_owned(),
        Some(key) if !PublicKey::parse(key).is_some_and(is_signed) => {
            "was changed: its signature does not fit".to_owned()
        }
        Some(key) if !trust.keys.is_empty() && trust.keys.iter().all(|it| it.text() != key) => {
            format!("is signed by another key, {key}")
        }
        Some(_) => return Ok(()),
    };
    findings.damage(store.describe(MANIFEST), problem);
    Ok(())
}

async fn check_contents(
    store: &Store,
    manifest: &Manifest,
    tables: &[Examined],
    findings: &mut Findings,
) -> Result<()> {
    for log in &manifest.logs {
        let found =
            tables.iter().find(|it| (&it.database, &it.table) == (&log.database, &log.table));
        if found.is_none_or(|it| (it.entries, &it.head) != (log.entries, &log.head)) {
            let place = store.describe(&format!("{LOGS}/{}", log.folder()));
            findings.damage(
                place,
                format!("does not end with entry {}, as the manifest has it", log.entries),
            );
        }
    }
    let present = BTreeSet::from_iter(store.list("").await?);
    for (name, hash) in &manifest.files {
        let bytes = if present.contains(name) { store.get(name, LARGEST).await? } else { None };
        match bytes {
            None => findings.damage(store.describe(name), "is missing"),
            Some(bytes) if sha256(&bytes) != *hash => {
                findings
                    .damage(store.describe(name), "was changed: its SHA-256 is not the manifest's");
            }
            Some(_) => {}
        }
    }
    let logs: HashMap<_, _> = manifest.logs.iter().map(|log| (log.folder(), log)).collect();
    for path in &present {
        let in_logs = path.strip_prefix(LOGS).and_then(|rest| rest.strip_prefix('/'));
        let log = in_logs.and_then(|path| logs.get(path.rsplit_once('/')?.0));
        let is_listed = manifest.files.contains_key(path)
            || path == MANIFEST
            || path == SIGNATURE && manifest.key.is_some()
            || log.zip(in_logs).is_some_and(|(log, path)| log.has(path));
        let place = store.describe(path);
        if !is_listed && findings.damage.iter().all(|known| known.place != place) {
            findings.damage(place, "was added: the manifest does not list it");
        }
    }
    Ok(())
}

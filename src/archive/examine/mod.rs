//! Checking logs, and the files against them, with no trust in either and no lock.

mod chain;
pub mod findings;

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use self::chain::Chain;
use self::findings::{Findings, KeyUse, Trust};
use super::files::reader::FileBytes;
use super::log::holds::side_file_name;
use super::store::names::{receipt_name, returned_name};
use super::store::unescape;
use super::{FileRecord, Segment, Store, escape, is_cold};
use crate::model::error::{Kind, Result};

#[derive(Clone, Default, Serialize)]
pub struct Examined {
    pub database: String,
    pub table: String,
    pub entries: u64,
    pub head: Option<String>,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    /// Rows of this table that went into a destination table, and so are in no file.
    pub rows_in_tables: u64,
    pub keys: Vec<KeyUse>,
    pub unsigned: u64,
    /// The unsigned entries that a later, signed one accepts.
    pub endorsed: Vec<u64>,
    /// Work that was under way, or that a crash left for the next run.
    pub unfinished: Vec<String>,
    /// The ids of the keys that reading it may need. New files get the last.
    pub encryption_keys: Vec<String>,
    /// How many of `files` are encrypted.
    pub encrypted_files: u64,
    #[serde(flatten)]
    pub unread: Unread,
    #[serde(skip)]
    pub heads_met: BTreeSet<String>,
    /// Sealed segments whose rows are in a table, with sound receipts.
    #[serde(skip)]
    pub in_tables: Vec<Segment>,
    /// Whether damage was found in its log, its files or its destination table.
    #[serde(skip)]
    pub is_damaged: bool,
    /// The ids of the holds in force.
    #[serde(skip)]
    pub holds: Vec<String>,
    /// The database that the newest entry names.
    #[serde(skip)]
    written_for: String,
}

/// The files that could be checked only in part.
#[derive(Clone, Default, Serialize)]
pub struct Unread {
    /// Data files whose key is missing. Their hashes were checked.
    pub files_without_key: u64,
    /// Side files whose key is missing. Their own checksums were checked.
    pub side_files_without_key: u64,
    /// Data files in cold storage. Their sizes were checked.
    pub cold: Vec<String>,
}

pub struct Examiner<'a> {
    pub trust: &'a Trust,
    pub findings: &'a mut Findings,
    /// False for a copy of the logs alone.
    pub reads_files: bool,
    /// Told of rows that were checked, and of rows that were found to be waiting.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

impl Examiner<'_> {
    /// Examines the named logs and their families' folders, or with `None` the whole archive.
    pub async fn examine(
        &mut self,
        store: &Store,
        only: Option<&[(String, String)]>,
    ) -> Result<Vec<Examined>> {
        let mut examined = Vec::new();
        for database in store.children("").await?.0 {
            let wanted = only.map(|only| {
                let here = only.iter().filter(|(name, _)| escape(name) == database);
                here.map(|(_, table)| escape(table)).collect::<BTreeSet<_>>()
            });
            let is_foreign = database.starts_with('.') || database == "lost+found";
            if !is_foreign && wanted.as_ref().is_none_or(|wanted| !wanted.is_empty()) {
                examined.extend(self.database(&store.within(&database), &database, wanted).await?);
            }
        }
        // A folder may follow its database to a new name, but then the old one is gone.
        for Examined { database, table, written_for, .. } in &examined {
            let log = |database: &str| format!("{}/{}/log", escape(database), escape(table));
            let is_foreign = !written_for.is_empty() && written_for != database;
            if is_foreign && store.has_files(&log(written_for)).await? {
                let problem = format!("was written for another database, {written_for}");
                self.findings.damage(store.describe(&log(database)), problem);
            }
        }
        Ok(examined)
    }

    async fn database(
        &mut self,
        store: &Store,
        name: &str,
        wanted: Option<BTreeSet<String>>,
    ) -> Result<Vec<Examined>> {
        let (all, loose) = store.children("").await?;
        let all: BTreeSet<_> = all.into_iter().collect();
        let mut folders = wanted.unwrap_or_else(|| all.clone());
        let (mut chains, mut examined) = (Vec::new(), Vec::new());
        for folder in folders.clone() {
            let (mut chain, found) = (Chain::new(store, &folder), self.findings.count());
            chain.walk(self.trust, self.findings).await?;
            if chain.head.is_some() {
                let table = self.table(&mut chain, name).await?;
                examined.push(Examined { is_damaged: self.findings.count() > found, ..table });
            }
            let tables = chain.inventory.all().flat_map(|segment| segment.info.family.tables());
            folders.extend(tables.map(|table| escape(&table.label)));
            chains.push(chain);
        }

        let mut strays = loose;
        for folder in &folders {
            let (subfolders, files) = store.children(folder).await?;
            strays.extend(files.iter().map(|file| format!("{folder}/{file}")));
            for part in subfolders.iter().filter(|part| !matches!(part.as_str(), "log" | "control"))
            {
                strays.extend(store.list(&format!("{folder}/{part}")).await?);
            }
        }
        // A file is announced before it is written, so logs that are read after the listing name it.
        for chain in &mut chains {
            strike_out(&mut strays, chain);
            chain.catch_up(self.trust, self.findings).await?;
            strike_out(&mut strays, chain);
        }
        for chain in chains.iter().filter(|chain| chain.head.is_none()) {
            if store.has_files(&format!("{}/control/holds", chain.folder)).await? {
                let log = store.describe(&format!("{}/log", chain.folder));
                self.findings.damage(log, "was removed: the values of its holds are still there");
            }
        }
        // A child's files are named by its parent's log, which may not be among those wanted.
        for folder in
            all.iter().filter(|folder| !chains.iter().any(|chain| chain.folder == **folder))
        {
            if !strays.is_empty() {
                let mut chain = Chain::new(store, folder);
                chain.walk(self.trust, self.findings).await?;
                strike_out(&mut strays, &chain);
            }
        }
        for path in strays {
            if store.size(&path).await?.is_some() {
                self.findings.damage(store.describe(&path), "was added: no log names it");
            }
        }
        Ok(examined)
    }

    async fn table(&mut self, chain: &mut Chain, database: &str) -> Result<Examined> {
        let (mut checked, mut unread) = (HashSet::new(), Unread::default());
        let mut faults: Vec<(String, String)> = Vec::new();
        // A run may replace a file while we read. The log then says so, and we check the new one.
        loop {
            let before = faults.len();
            if self.reads_files {
                self.files(chain, &mut checked, &mut faults, &mut unread).await?;
            }
            if faults.len() == before || !chain.catch_up(self.trust, self.findings).await? {
                break;
            }
        }
        let (inventory, state) = (&chain.inventory, &chain.inventory.state);
        let files = || inventory.all().flat_map(|segment| &segment.files);
        let named: HashSet<_> = files()
            .map(|file| file.path.clone())
            .chain(side_files(chain).map(|(path, _)| path))
            .collect();
        for (path, problem) in faults.iter().filter(|(path, _)| named.contains(path)) {
            self.findings.damage(chain.database.describe(path), problem);
        }

        let open =
            state.unsealed.iter().map(|open| format!("segment {} is not sealed", open.segment));
        let drafts =
            state.announced.keys().map(|draft| format!("the files of {draft} are not finished"));
        let detached = state.detached.keys().map(|name| format!("partition {name} is detached"));
        let mut unfinished: Vec<_> = open.chain(drafts).chain(detached).collect();
        for path in state.retired.iter().chain(&state.abandoned).collect::<BTreeSet<_>>() {
            if chain.database.size(path).await?.is_some() {
                unfinished.push(format!("{path} no longer counts, and is not yet removed"));
            }
        }
        let has_receipt = |segment: &&Segment| {
            let path = receipt_path(&chain.folder, segment);
            path.is_some_and(|path| !faults.iter().any(|(faulty, _)| *faulty == path))
        };
        let in_tables: Vec<Segment> = inventory.segments().filter(has_receipt).cloned().collect();
        let holds = state.holds.iter().filter(|hold| hold.in_force(Timestamp::now()));
        let (written_for, table) = chain.names.clone().unwrap_or_default();
        Ok(Examined {
            database: unescape(database).unwrap_or_else(|| written_for.clone()),
            table: unescape(&chain.folder).unwrap_or(table),
            entries: chain.last(),
            head: chain.head.clone().map(|head| head.hash),
            files: files().count() as u64,
            rows: files().map(|file| file.rows).fold(0, u64::saturating_add),
            bytes: files().map(|file| file.bytes).fold(0, u64::saturating_add),
            rows_in_tables: in_tables.iter().map(|one| one.taken).fold(0, u64::saturating_add),
            keys: chain.keys.clone(),
            unsigned: chain.unsigned,
            endorsed: chain.endorsed.clone(),
            unfinished,
            encryption_keys: state.encryption_keys.clone(),
            encrypted_files: files().filter(|file| file.encryption_key.is_some()).count() as u64,
            unread,
            heads_met: chain.met.clone(),
            in_tables,
            is_damaged: false,
            holds: holds.map(|hold| hold.hold.clone()).collect(),
            written_for,
        })
    }

    async fn files(
        &self,
        chain: &Chain,
        checked: &mut HashSet<String>,
        faults: &mut Vec<(String, String)>,
        unread: &mut Unread,
    ) -> Result<()> {
        let store = &chain.database;
        let mut waiting = Vec::new();
        for segment in chain.inventory.all() {
            let new = segment.files.iter().filter(|file| checked.insert(file.path.clone()));
            waiting.extend(new.map(|file| (segment, file)));
        }
        (self.progress)(0, waiting.iter().map(|(_, file)| file.rows).fold(0, u64::saturating_add));
        for (segment, file) in waiting {
            let has_key = store.key_of(file).is_ok();
            let Err(error) = self.file(store, segment, file, has_key).await else {
                unread.files_without_key += u64::from(!has_key);
                continue;
            };
            if is_cold(&error) {
                unread.cold.push(store.describe(&file.path));
                continue;
            }
            if error.kind != Kind::Damage && store.size(&file.path).await?.is_some() {
                return Err(error);
            }
            let problem = error.message.trim_start_matches(&store.describe(&file.path)).trim();
            faults.push((file.path.clone(), problem.to_owned()));
        }
        let side_files: Vec<_> =
            side_files(chain).filter(|(path, _)| checked.insert(path.clone())).collect();
        for (path, hash) in side_files {
            let problem = match store.get_side(&path, 128 << 20).await {
                Ok(Some(content)) if content.hash() == hash => continue,
                // Only an encrypted log has such files, so elsewhere this one was put in its place.
                Err(error) if error.kind == Kind::Refused => {
                    let keys = &chain.inventory.state.encryption_keys;
                    if keys.iter().any(|id| !store.keys().has(id)) {
                        unread.side_files_without_key += 1;
                        continue;
                    }
                    "is encrypted with a key that the log does not list"
                }
                Ok(None) => "is missing",
                Err(error) if error.kind != Kind::Damage => return Err(error),
                _ => "was changed: its SHA-256 is not the one in the log",
            };
            faults.push((path, problem.to_owned()));
        }
        Ok(())
    }

    async fn file(
        &self,
        store: &Store,
        segment: &Segment,
        file: &FileRecord,
        has_key: bool,
    ) -> Result<()> {
        if !segment.is_parquet() || !has_key {
            FileBytes::find(store, file).await?.check_hash().await?;
            (self.progress)(file.rows, 0);
            return Ok(());
        }
        let mut reader = segment.open(file, None).await?;
        while let Some(rows) = reader.next().await? {
            (self.progress)(rows.len() as u64, 0);
        }
        Ok(())
    }
}

/// The files in `control/` that the log vouches for, with their hashes.
fn side_files(chain: &Chain) -> impl Iterator<Item = (String, String)> {
    let holds = chain.inventory.state.holds.iter().map(|hold| {
        (format!("{}/control/{}", chain.folder, side_file_name(hold)), hold.sha256.clone())
    });
    let receipts = chain.inventory.segments();
    let returned =
        chain.inventory.returned.iter().map(|hash| {
            (format!("{}/control/{}", chain.folder, returned_name(hash)), hash.clone())
        });
    holds
        .chain(returned)
        .chain(receipts.filter_map(|one| receipt_path(&chain.folder, one).zip(one.receipt.clone())))
}

fn receipt_path(folder: &str, segment: &Segment) -> Option<String> {
    Some(format!("{folder}/control/{}", receipt_name(&segment.id, segment.receipt.as_ref()?)))
}

fn strike_out(strays: &mut Vec<String>, chain: &Chain) {
    let named = chain.inventory.known_paths();
    strays.retain(|path| !named.contains(path));
}

//! Walking one log from its first entry, and going on past whatever is wrong.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use super::findings::{Findings, KeyUse, Trust};
use crate::archive::log::HINT;
use crate::archive::log::entry::unwrap_signed;
use crate::archive::log::shelf::{Shelf, file_name, sequence_of};
use crate::archive::{Entry, Event, Head, Inventory, PublicKey, Store, escape, sha256};
use crate::model::error::{Kind, Result};

/// A listing can miss entries that are created while it is made, so a short gap is read anyway.
const SHORT_GAP: u64 = 16;

pub struct Chain {
    /// The table's folder, within `database`.
    pub folder: String,
    pub database: Store,
    pub inventory: Inventory,
    /// The names in the newest entry.
    pub names: Option<(String, String)>,
    pub head: Option<Head>,
    pub keys: Vec<KeyUse>,
    pub unsigned: u64,
    pub endorsed: Vec<u64>,
    /// Unsigned entries after a signed one, which a later entry may yet endorse.
    unendorsed: BTreeSet<u64>,
    /// The expected hashes that were met.
    pub met: BTreeSet<String>,
    shelf: Shelf,
    /// Whether the newest entry was sound, and whether all were. One fault is named once.
    head_is_sound: bool,
    all_sound: bool,
}

impl Chain {
    pub fn new(database: &Store, folder: &str) -> Self {
        Self {
            folder: folder.to_owned(),
            database: database.clone(),
            inventory: Inventory::empty(database),
            names: None,
            head: None,
            keys: Vec::new(),
            unsigned: 0,
            endorsed: Vec::new(),
            unendorsed: BTreeSet::new(),
            met: BTreeSet::new(),
            shelf: Shelf(database.within(&format!("{folder}/log"))),
            head_is_sound: true,
            all_sound: true,
        }
    }

    pub fn last(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| head.sequence)
    }

    pub async fn walk(&mut self, trust: &Trust, findings: &mut Findings) -> Result<()> {
        let hint =
            match self.database.get(&format!("{}/control/{HINT}", self.folder), 1 << 20).await {
                Err(error) if error.kind == Kind::Damage => None,
                hint => hint?.and_then(|bytes| serde_json::from_slice::<Head>(&bytes).ok()),
            };
        let mut numbers = Vec::new();
        for name in self.shelf.0.list("").await? {
            let Some(sequence) = sequence_of(&name) else {
                findings.damage(self.shelf.0.describe(&name), "was added: it is no log entry");
                continue;
            };
            let next = numbers.last().map_or(1, |last| last + 1);
            numbers.extend(if sequence - next <= SHORT_GAP { next } else { sequence }..=sequence);
        }
        let shelf = self.shelf.clone();
        let read = |sequence| {
            let shelf = shelf.clone();
            async move { (sequence, shelf.bytes(sequence).await) }
        };
        let mut entries = stream::iter(numbers).map(read).buffered(8).boxed();
        while let Some((sequence, bytes)) = entries.next().await {
            match bytes {
                Ok(None) => {}
                Ok(Some(bytes)) => self.take(sequence, Ok(&bytes), trust, findings),
                Err(error) if error.kind == Kind::Damage => {
                    self.take(sequence, Err("is far too large for an entry"), trust, findings);
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(hint) = hint.filter(|hint| hint.sequence > self.last()) {
            let problem = format!("was removed: the log once had {} entries", hint.sequence);
            findings.damage(self.place(self.last() + 1), problem);
        }
        self.report_unendorsed(findings);
        Ok(())
    }

    /// Takes in the entries that were written since the walk. Returns whether there were any.
    pub async fn catch_up(&mut self, trust: &Trust, findings: &mut Findings) -> Result<bool> {
        let before = self.last();
        while let Some(bytes) = self.shelf.bytes(self.last() + 1).await? {
            self.take(self.last() + 1, Ok(&bytes), trust, findings);
        }
        self.report_unendorsed(findings);
        Ok(self.last() > before)
    }

    fn report_unendorsed(&mut self, findings: &mut Findings) {
        for sequence in std::mem::take(&mut self.unendorsed) {
            findings.damage(self.place(sequence), "is unsigned, and follows a signed entry");
            findings.has_unendorsed = true;
        }
    }

    fn take(
        &mut self,
        sequence: u64,
        bytes: Result<&[u8], &str>,
        trust: &Trust,
        findings: &mut Findings,
    ) {
        let expected = self.last() + 1;
        if sequence > expected {
            let problem = match sequence - expected {
                1 => "was removed".to_owned(),
                _ => format!("was removed, with every entry up to {}", file_name(sequence - 1)),
            };
            findings.damage(self.place(expected), problem);
            (self.head_is_sound, self.all_sound) = (false, false);
        }
        let hash = bytes.map(sha256).unwrap_or_default();
        let outcome = bytes.map_err(str::to_owned).and_then(|bytes| {
            let entry =
                Entry::parse(bytes).map_err(|problem| format!("was changed, or {problem}"))?;
            let judged = self.judge(sequence, &entry, bytes, trust, findings);
            let applied = self.inventory.apply(&entry);
            self.names = Some((entry.database, entry.table));
            judged.and(if self.all_sound { applied } else { Ok(()) })
        });
        self.head_is_sound = outcome.is_ok();
        if let Err(problem) = outcome {
            self.all_sound = false;
            findings.damage(self.place(sequence), problem);
        }
        if trust.heads.contains(&hash) {
            self.met.insert(hash.clone());
        }
        self.head = Some(Head { sequence, hash });
    }

    fn judge(
        &mut self,
        sequence: u64,
        entry: &Entry,
        bytes: &[u8],
        trust: &Trust,
        findings: &mut Findings,
    ) -> Result<(), String> {
        let (body, signature) =
            unwrap_signed(bytes).ok_or("was changed: it does not match its checksum")?;
        match (&entry.key, signature) {
            (None, None) => {
                self.unsigned += 1;
                if !self.keys.is_empty() {
                    self.unendorsed.insert(sequence);
                } else if !trust.keys.is_empty() && !trust.unsigned_start {
                    findings.damage(self.place(sequence), "is unsigned");
                    findings.has_unsigned_start |= sequence == 1;
                }
            }
            (Some(_), None) => return Err("is unsigned: its signature was taken off".to_owned()),
            (key, Some(signature)) => {
                let key = key.as_deref().unwrap_or_default();
                let trusted = trust.keys.iter().find(|trusted| trusted.text() == key);
                let signer = trusted.cloned().or_else(|| PublicKey::parse(key));
                if !signer.is_some_and(|signer| signer.signed(body, signature)) {
                    return Err("was changed: its signature does not fit".to_owned());
                }
                if trusted.is_none() && !trust.keys.is_empty() {
                    findings
                        .damage(self.place(sequence), format!("is signed by another key, {key}"));
                } else if let Event::Endorse { entries, .. } = &entry.event {
                    self.endorsed.extend(entries.iter().filter(|one| self.unendorsed.remove(one)));
                }
                match self.keys.iter_mut().find(|used| used.key == key) {
                    Some(used) => used.last = sequence,
                    None => {
                        self.keys.push(KeyUse { key: key.into(), first: sequence, last: sequence })
                    }
                }
            }
        }
        if entry.sequence != sequence {
            return Err(format!("is out of order: it was written as entry {}", entry.sequence));
        }
        if escape(&entry.table) != self.folder {
            return Err(format!("was written for another table, {}", entry.table));
        }
        let previous = self.head.as_ref().map(|head| &head.hash);
        if self.head_is_sound && entry.previous.as_ref() != previous {
            let before = file_name(sequence - 1);
            return Err(format!("does not follow from {before}: one of the two was changed"));
        }
        let summary = entry.state.as_ref().filter(|_| self.all_sound);
        if summary.is_some_and(|summary| !self.inventory.state.agrees_with(summary)) {
            return Err("sums up the entries before it wrongly".to_owned());
        }
        Ok(())
    }

    fn place(&self, sequence: u64) -> String {
        self.shelf.0.describe(&file_name(sequence))
    }
}

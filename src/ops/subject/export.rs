//! Listing one person's rows, and writing them to a folder.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::erase::any_marker;
use super::map;
use super::outcome::distinct;
use super::person::Person;
use super::search::{Quest, Search};
use crate::archive::files::text::{json_row, spell};
use crate::archive::{Archive, SubjectPlace, escape, sha256};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::{Rows, Value};
use crate::model::schema::Type;
use crate::policy::Config;

pub struct Dossier {
    pub parts: Vec<DossierPart>,
    /// The places that could not be searched, and why.
    pub unread: Vec<String>,
}

/// Rows of one place that have the same columns.
pub struct DossierPart {
    pub place: SubjectPlace,
    pub columns: Vec<(String, Type)>,
    pub rows: Rows,
}

#[derive(Serialize)]
pub struct ExportManifest {
    version: u32,
    pub kind: String,
    pub at: Timestamp,
    pub rows: u64,
    pub files: Vec<ExportedFile>,
    pub unread: Vec<String>,
}

#[derive(Serialize)]
pub struct ExportedFile {
    pub path: String,
    #[serde(flatten)]
    pub place: SubjectPlace,
    pub rows: u64,
    pub sha256: String,
}

impl DossierPart {
    /// One object and a line feed for each row.
    pub fn json_lines(&self) -> Vec<u8> {
        let mut lines = Vec::new();
        self.rows.iter().for_each(|row| json_row(&self.columns, row, &mut lines));
        lines
    }

    pub fn cells(&self) -> Vec<Vec<String>> {
        let cell = |(value, (_, kind)): (Value<'_>, &(String, Type))| {
            let mut text = Vec::new();
            spell(value, *kind, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        };
        self.rows.iter().map(|row| row.values().zip(&self.columns).map(cell).collect()).collect()
    }
}

pub async fn find(config: &Config, person: &Person) -> Result<Dossier> {
    Archive::for_reading(config)?.store.check_keys().await?;
    let (maps, marker) =
        (map::resolve(config, &config.blocks_of(&person.kind)?).await?, any_marker(config)?);
    let search = Search {
        config,
        maps: &maps,
        marker: &marker,
        quest: Quest::Person(person),
        judges: false,
    };
    let survey = search.run().await.map_err(|error| person.scrub_error(error))?;
    let mut parts: Vec<DossierPart> = Vec::new();
    for (sight, copies) in distinct(&survey) {
        let own =
            sight.table.columns.iter().enumerate().filter(|(_, column)| !column.is_bookkeeping());
        let columns: Vec<_> =
            own.clone().map(|(_, column)| (column.name.clone(), column.kind)).collect();
        if parts.last().is_none_or(|last| (&last.place, &last.columns) != (&sight.place, &columns))
        {
            parts.push(DossierPart { place: sight.place.clone(), columns, rows: Rows::default() });
        }
        let Some(part) = parts.last_mut() else { continue };
        (0..copies).for_each(|_| {
            part.rows.push_with(|out| sight.row.row().project(own.clone().map(|(at, _)| at), out))
        });
    }
    let unread = std::collections::BTreeSet::from_iter(
        survey.troubles.iter().map(|(place, why)| format!("{place}: {why}")),
    );
    Ok(Dossier { parts, unread: Vec::from_iter(unread) })
}

/// Only the user may read the files. The manifest comes last, and so marks a whole export.
pub async fn export(config: &Config, person: &Person, folder: &Path) -> Result<ExportManifest> {
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::refused(
            "--out must be a new or empty folder, so that no two people's rows mix",
        ));
    }
    let Dossier { parts, unread } = find(config, person).await?;
    let mut files: Vec<ExportedFile> = Vec::new();
    for same in parts.chunk_by(|one, other| one.place == other.place) {
        let place = &same[0].place;
        let stem =
            format!("{}/{}.{}", escape(&place.database), escape(&place.table), place.place.word());
        let path = match files
            .iter()
            .filter(|file| {
                (&file.place.database, &file.place.table, file.place.place)
                    == (&place.database, &place.table, place.place)
            })
            .count()
        {
            0 => format!("{stem}.jsonl"),
            earlier => format!("{stem}-{}.jsonl", earlier + 1),
        };
        let lines: Vec<u8> = same.iter().flat_map(DossierPart::json_lines).collect();
        write(&folder.join(&path), &lines)?;
        files.push(ExportedFile {
            path,
            place: place.clone(),
            rows: same.iter().map(|part| part.rows.len() as u64).sum(),
            sha256: sha256(&lines),
        });
    }
    let rows = files.iter().map(|file| file.rows).sum();
    let manifest = ExportManifest {
        version: 1,
        kind: person.kind.clone(),
        at: Timestamp::now(),
        rows,
        files,
        unread,
    };
    write(
        &folder.join("manifest.json"),
        &serde_json::to_vec_pretty(&manifest).or_kind(Kind::Failed, "the manifest")?,
    )?;
    Ok(manifest)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder =
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path));
    let file = folder
        .and_then(|()| OpenOptions::new().write(true).create_new(true).mode(0o600).open(path));
    file.and_then(|mut file| file.write_all(bytes)).or_kind(Kind::Failed, "cannot write the export")
}

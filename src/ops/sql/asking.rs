//! Answering one query: export, read the logs, make the views, and run DuckDB.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::answer::Answer;
use super::contents::ArchiveContents;
use super::file::{Lifetime, ViewFile};
use super::gather::Gathering;
use super::live::{ExportedTable, LiveExport, discover};
use super::names::{KnownTable, Relation, folded, listed, relations, resolve};
use super::query::QueryText;
use super::scratch::Scratch;
use super::shell::DuckdbShell;
use super::view::{DuckdbViews, ViewPlan, statements};
use crate::archive::Archive;
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::monitor::Progress;
use crate::policy::Config;

const TRIES: usize = 6;
const COPIES_AT_ONCE: usize = 4;
const UNNAMED: &str = "Ebbtide did not see this table in the query. Name it after FROM or JOIN";

pub struct SqlRequest {
    pub archive: Archive,
    /// `None` with `--archive`.
    pub config: Option<Arc<Config>>,
    pub live: bool,
    pub all_versions: bool,
    pub progress: Arc<Progress>,
}

struct Inquiry<'a> {
    request: &'a SqlRequest,
    query: QueryText,
    shell: DuckdbShell,
    scratch: Scratch,
    /// By database and label.
    live: HashMap<(String, String), ExportedTable>,
    /// A segment that was sealed after this may have rows that are in the export too.
    export_began: Timestamp,
    /// Files that last no longer than this are copied before DuckDB reads them.
    copies: Option<Lifetime>,
    measures_all: bool,
    /// Whether the last try left some column unmeasured.
    has_guessed: bool,
}

impl SqlRequest {
    /// Dropping the future ends DuckDB and removes every temporary file.
    pub async fn answer(&self, query: &str) -> Result<Answer> {
        let (query, scratch) = (QueryText::parse(query)?, Scratch::create()?);
        let copies = match self.archive.store.is_folder() {
            true => (!query.is_repeatable()).then_some(Lifetime::Brief),
            // DuckDB would have to download an extension to read a bucket.
            false => Some(Lifetime::Lasting),
        };
        let (shell, live) = (DuckdbShell::find()?, HashMap::new());
        let (export_began, measures_all, has_guessed) = (Timestamp::now(), false, false);
        let mut inquiry = Inquiry {
            request: self,
            query,
            shell,
            scratch,
            live,
            export_began,
            copies,
            measures_all,
            has_guessed,
        };
        inquiry.answer().await
    }

    async fn contents(&self) -> Result<ArchiveContents> {
        ArchiveContents::read(&self.archive, self.config.as_deref()).await
    }
}

impl Inquiry<'_> {
    async fn answer(&mut self) -> Result<Answer> {
        let mut contents = self.request.contents().await?;
        let mut known = contents.tables();
        let config = self.request.config.as_deref().filter(|_| self.request.live);
        if let Some(config) = config {
            known = discover(config, known, &self.query.tables).await?;
        }
        let all = relations(&known);
        let mut named = resolve(&all, &self.query.tables)?;
        if let Some(config) = config {
            contents = self.export(config, &mut named, contents).await?;
        }
        let mut tries = 0;
        loop {
            let error = match self.try_once(&all, &named, &contents).await {
                Err(error) if error.kind != Kind::Refused => error,
                outcome => return outcome,
            };
            let newer = self.request.contents().await?;
            let mut tables = named.iter().flat_map(|relation| &relation.tables);
            tries += 1;
            if tables.any(|known| contents.has_lost_files_by(&newer, known)) {
                if tries == TRIES || !self.query.is_repeatable() {
                    return Err(
                        error.advise("The archive's files changed meanwhile. Run it again.")
                    );
                }
                tracing::info!("a file was replaced while it was being read; starting again");
                let longer =
                    if self.copies.is_none() { Lifetime::Brief } else { Lifetime::Lasting };
                (self.copies, contents) = (Some(longer), newer);
            } else if self.has_guessed && !self.measures_all {
                self.measures_all = true;
            } else {
                return Err(with_known_tables(error, &all, self.request));
            }
        }
    }

    /// Returns the logs as they are after the export. A row that a run deleted before the export
    /// reached it is therefore in them.
    async fn export(
        &mut self,
        config: &Config,
        named: &mut [Relation],
        mut before: ArchiveContents,
    ) -> Result<ArchiveContents> {
        let SqlRequest { archive, progress, .. } = self.request;
        let export = LiveExport { config, archive, scratch: &self.scratch, progress };
        for _ in 0..TRIES {
            let tables = || named.iter().flat_map(|relation| &relation.tables);
            for known in tables() {
                if !self.live.contains_key(&place(known)) {
                    self.live
                        .extend(export.of(known, &before).await?.map(|rows| (place(known), rows)));
                }
            }
            failpoint::reach("sql-exported").await;
            let after = self.request.contents().await?;
            // A runner's clock may be behind ours.
            let first_change = before.first_change_by(&after).await?;
            self.export_began =
                first_change.map_or(self.export_began, |at| at.min(self.export_began));
            for known in tables() {
                let step = |contents: &ArchiveContents| {
                    contents.log_of(known).map_or(0, |it| it.partition_step)
                };
                if step(&before) != step(&after) {
                    self.live.remove(&place(known));
                }
            }
            if tables().all(|known| self.live.contains_key(&place(known))) {
                for known in named.iter_mut().flat_map(|relation| &mut relation.tables) {
                    match &self.live[&place(known)].table {
                        Some(table) => known.table = table.clone(),
                        None => tracing::warn!(
                            "{} has no table {} now, so only its archived rows count",
                            known.database,
                            known.table.label
                        ),
                    }
                }
                return Ok(after);
            }
            tracing::info!("a run moved a partition meanwhile; reading the live rows again");
            before = after;
        }
        let message = "a run keeps dropping partitions, so the live rows cannot be read exactly";
        Err(Error::new(Kind::Busy, message).advise("Try again when it has finished, or pause it."))
    }

    async fn try_once(
        &mut self,
        all: &[Relation],
        named: &[Relation],
        contents: &ArchiveContents,
    ) -> Result<Answer> {
        let (mut views, mut notes) = (Vec::new(), Vec::new());
        self.has_guessed = false;
        for relation in named {
            let mut parts = Vec::new();
            for known in &relation.tables {
                parts.extend(self.files_of(known, contents).await?);
            }
            self.copy(&mut parts).await?;
            let may_use = |column: &str| self.measures_all || self.query.may_use(column);
            let plan = ViewPlan::make(relation, parts, &may_use, true).await?;
            self.has_guessed |= plan.has_unmeasured();
            views.extend(statements(&DuckdbViews, &plan, None));
            notes.extend(plan.notes);
        }
        // The others are only there to be listed.
        let is_named =
            |it: &Relation| named.iter().any(|other| folded(&other.name) == folded(&it.name));
        for relation in all.iter().filter(|it| self.query.reads_the_catalog() && !is_named(it)) {
            let plan = ViewPlan::make(relation, Vec::new(), &|_| true, true).await?;
            views.extend(statements(&DuckdbViews, &plan, Some(UNNAMED)));
        }
        failpoint::reach("sql-planned").await;
        let answer = self.shell.run(&views, &self.query.statements, &self.scratch).await?;
        notes.iter().for_each(|note| tracing::warn!("{note}"));
        Ok(answer)
    }

    async fn files_of(
        &self,
        known: &KnownTable,
        contents: &ArchiveContents,
    ) -> Result<Vec<ViewFile>> {
        let SqlRequest { archive, all_versions, .. } = self.request;
        let mut gathering = Gathering::new(archive, contents, known, *all_versions);
        if !self.live.is_empty() {
            // A parent's live rows can say which of its children came back.
            let exported =
                self.live.iter().filter(|((database, _), _)| *database == known.database);
            let segments: Vec<_> = exported.flat_map(|(_, it)| it.segments.clone()).collect();
            let source = self
                .request
                .config
                .as_ref()
                .and_then(|it| it.databases.get(&known.database))
                .map(|it| &it.url);
            gathering.versions =
                gathering.versions.map(|it| it.with_export(&segments, self.export_began, source));
        }
        let mut files = gathering.files().await?;
        files.extend(gathering.export_history(&self.scratch).await?);
        files.extend(self.live.get(&place(known)).into_iter().flat_map(|it| it.files.clone()));
        Ok(files)
    }

    async fn copy(&self, parts: &mut [ViewFile]) -> Result<()> {
        let is_wanted =
            |part: &&mut ViewFile| Some(part.lifetime) <= self.copies && part.has_rows();
        let wanted: Vec<_> = parts.iter_mut().filter(is_wanted).collect();
        let bytes: u64 = wanted.iter().map(|part| part.file.bytes).sum();
        if bytes > 0 && bytes > self.scratch.free_bytes() {
            let (mebibytes, folder) = (bytes.div_ceil(1 << 20), std::env::temp_dir());
            let message = format!(
                "the query needs a copy of {mebibytes} MiB of files, and {} has no room",
                folder.display()
            );
            return Err(Error::refused(message).advise(
                "Set TMPDIR to a larger volume, or query the files in place with --print duckdb.",
            ));
        }
        let copies = wanted.into_iter().map(|part| part.copy_to(&self.scratch));
        stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect().await
    }
}

fn place(known: &KnownTable) -> (String, String) {
    (known.database.clone(), known.table.label.clone())
}

fn with_known_tables(error: Error, all: &[Relation], request: &SqlRequest) -> Error {
    if !error.message.contains("Catalog Error: Table with name") {
        return error;
    }
    let known = match all {
        [] => format!("{} holds no archived rows.", request.archive.location),
        _ => format!("The tables are: {}.", listed(all)),
    };
    let advice = match request.live {
        true => known,
        false => {
            format!("{known} Purged rows and exports have no view, and live tables need --live.")
        }
    };
    // DuckDB goes on to suggest one of its own tables.
    let message = error.message.lines().next().unwrap_or_default();
    Error::refused(message).advise(advice)
}

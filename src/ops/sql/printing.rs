//! The views as a script, for `--print`.

use jiff::Timestamp;

use super::contents::ArchiveContents;
use super::gather::Gathering;
use super::names::relations;
use super::scratch::Scratch;
use super::view::{DuckdbViews, SparkViews, ViewDialect, ViewPlan, statements};
use crate::archive::Archive;
use crate::model::error::{Error, Result};

const TRIES: usize = 4;

#[derive(Clone, Copy)]
pub enum ViewEngine {
    Duckdb,
    Spark,
}

/// Connects to no database.
pub async fn print_views(
    archive: &Archive,
    engine: ViewEngine,
    all_versions: bool,
) -> Result<String> {
    let dialect: &dyn ViewDialect = match engine {
        ViewEngine::Duckdb => &DuckdbViews,
        ViewEngine::Spark => &SparkViews,
    };
    // This needs no folder, but making one clears away those of killed queries.
    drop(Scratch::create());
    let (mut contents, mut tries) = (ArchiveContents::read(archive, None).await?, 0);
    loop {
        let error = match script(archive, &contents, dialect, all_versions).await {
            Err(error) => error,
            script => return script,
        };
        let newer = ArchiveContents::read(archive, None).await?;
        tries += 1;
        if tries == TRIES
            || !contents.tables().iter().any(|it| contents.has_lost_files_by(&newer, it))
        {
            return Err(error);
        }
        contents = newer;
    }
}

async fn script(
    archive: &Archive,
    contents: &ArchiveContents,
    dialect: &dyn ViewDialect,
    all_versions: bool,
) -> Result<String> {
    let relations = relations(&contents.tables());
    if relations.is_empty() {
        return Err(Error::refused(format!("{} holds no archived rows", archive.location)));
    }
    let (mut views, mut all_notes) = (String::new(), Vec::new());
    for relation in &relations {
        let (mut files, mut notes) = (Vec::new(), Vec::new());
        for known in &relation.tables {
            let mut gathering = Gathering::new(archive, contents, known, all_versions);
            files.extend(gathering.files().await?);
            notes.extend(gathering.in_history().map(|(_, place)| format!("not covered: {place}")));
        }
        if !dialect.reads_encrypted_files()
            && files.iter().any(|it| it.file.encryption_key.is_some())
        {
            return Err(Error::refused(
                "the archive is encrypted, and a Spark view cannot take its key",
            )
            .advise(
                "Use `ebbtide sql` or --print duckdb. Either can COPY rows to files for Spark.",
            ));
        }
        let plan = ViewPlan::make(relation, files, &|_| true, dialect.has_infinite_dates()).await?;
        notes.dedup();
        notes.extend(plan.notes.iter().cloned());
        views.push('\n');
        views.extend(notes.iter().map(|note| comment(note)));
        views.extend(statements(dialect, &plan, None).iter().map(|it| format!("{it};\n")));
        all_notes.append(&mut notes);
    }
    all_notes.iter().for_each(|note| tracing::warn!("{note}"));
    let now = Timestamp::now();
    let heading = comment(&format!(
        "The files of the archive at {now:.0}. Print the views again after each run"
    ));
    Ok(format!("{heading}{}{views}", dialect.preamble(&views)))
}

/// Leaves out whatever could end the comment, or mislead a tool that splits a script.
fn comment(text: &str) -> String {
    format!("-- {}.\n", text.replace(|it: char| it.is_control() || ";'\"`$\\".contains(it), "?"))
}

//! One Parquet file of a view.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use super::scratch::Scratch;
use crate::archive::files::columnar::FileLayout;
use crate::archive::files::reader::FileBytes;
use crate::archive::files::temporary::TemporaryWriter;
use crate::archive::{FileRecord, Store};
use crate::model::error::{Context, Kind, Result};

const PIECE: u64 = 8 << 20;

#[derive(Clone)]
pub struct ViewFile {
    pub database: String,
    pub layout: Arc<FileLayout>,
    pub store: Store,
    pub file: FileRecord,
    /// The positions of the rows that do not count, in order.
    pub left_out: Vec<Range<u64>>,
    pub lifetime: Lifetime,
}

/// How likely a file is to be replaced while a query reads it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// A run may replace it at any time: its segment is open, or small enough to be merged.
    Brief,
    /// Only an erasure or an expiry replaces it.
    Lasting,
    /// It is in our own folder.
    Private,
}

impl ViewFile {
    /// The part that a writer has made in the scratch folder. `None` if it has no rows.
    pub fn written(
        database: &str,
        layout: Arc<FileLayout>,
        writer: TemporaryWriter,
        scratch: &Scratch,
    ) -> Result<Option<Self>> {
        Ok(writer.finish()?.map(|file| Self {
            database: database.to_owned(),
            layout,
            store: scratch.store.clone(),
            file,
            left_out: Vec::new(),
            lifetime: Lifetime::Private,
        }))
    }

    /// An absolute path, or a bucket's URL.
    pub fn location(&self) -> String {
        self.store.describe(&self.file.path)
    }

    pub fn has_rows(&self) -> bool {
        self.left_out.iter().map(|range| range.end - range.start).sum::<u64>() < self.file.rows
    }

    pub async fn copy_to(&mut self, scratch: &Scratch) -> Result<()> {
        let source = FileBytes::find(&self.store, &self.file).await?;
        let name = scratch.name("parquet");
        let path = scratch.path.join(&name);
        let activity = format!("cannot write {}", path.display());
        let mut copy = File::create_new(path).or_kind(Kind::Storage, &activity)?;
        for start in (0..self.file.bytes).step_by(PIECE as usize) {
            let piece = source.range(start..self.file.bytes.min(start + PIECE)).await?;
            copy.write_all(&piece).or_kind(Kind::Storage, &activity)?;
        }
        (self.store, self.file.path) =
            (scratch.store.clone().with_keys(self.store.keys().clone()), name);
        self.lifetime = Lifetime::Private;
        Ok(())
    }
}

//! `include`: the other files that a policy file is made of.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::pattern::TablePattern;
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::endpoint::anchored;

const MAX_FILES: usize = 10_000;

/// One entry of `include`.
#[derive(Clone, Debug)]
pub enum Include {
    File(PathBuf),
    Pattern(String),
}

impl Include {
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let path = anchored(text, base)?;
        if !TablePattern::has_wildcard(text) {
            return Ok(Self::File(path));
        }
        // The folder's own name is no pattern, whatever it contains.
        let base = glob::Pattern::escape(&base.to_string_lossy());
        Ok(Self::Pattern(Path::new(&base).join(text).to_string_lossy().into_owned()))
    }

    /// In alphabetical order. A pattern skips hidden files, which editors leave.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let pattern = match self {
            Self::File(path) => return Ok(vec![path.clone()]),
            Self::Pattern(pattern) => pattern,
        };
        let mut files = Vec::new();
        for path in glob::glob(pattern).or_kind(Kind::Refused, "this is not a pattern")? {
            let path = path.or_kind(Kind::Refused, "cannot list the files")?;
            let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            if !is_hidden && !path.is_dir() {
                files.push(path);
            }
            if files.len() > MAX_FILES {
                return Err(Error::refused(format!("it matches more than {MAX_FILES} files")));
            }
        }
        Ok(files)
    }
}

/// Tells a file that was read already, by whatever path.
#[derive(Default)]
pub struct SeenFiles(HashSet<PathBuf>);

impl SeenFiles {
    pub fn is_new(&mut self, path: &Path) -> bool {
        self.0.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }
}

//! Writing and reading the archive's data files.

pub mod columnar;
pub mod draft;
pub mod reader;
pub mod temporary;
pub mod text;
pub mod text_reader;

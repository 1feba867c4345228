//! `password_file` and `password_command`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use crate::model::error::Result;
use crate::policy::document::{Field, Section};
use crate::policy::units::parse_duration;

pub const PASSWORD_KEYS: [&str; 3] = ["password_file", "password_command", "password_timeout"];
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Where each new connection gets its password.
#[derive(Clone, Debug)]
pub struct Password {
    pub source: Arc<PasswordSource>,
    pub timeout: Duration,
    /// It is the primary's, so a replica's URL may have another.
    pub is_inherited: bool,
}

#[derive(Debug)]
pub enum PasswordSource {
    File(PathBuf),
    /// An argument may be a token for a secret store.
    Command {
        program: PathBuf,
        arguments: Vec<SecretString>,
        folder: PathBuf,
    },
}

/// Makes a path absolute, starting at a folder.
type Anchor = fn(&str, &Path) -> Result<PathBuf>;

impl Password {
    pub(super) fn read(section: &Section<'_>, base: &Path, anchor: Anchor) -> Result<Option<Self>> {
        let source = match section.one_of(&PASSWORD_KEYS[..2])? {
            Some(field) if field.key == "password_file" => {
                PasswordSource::File(field.parsed(|text| anchor(text, base))?)
            }
            Some(field) => read_command(field, base, anchor)?,
            None => {
                let why = "needs `password_file` or `password_command` beside it";
                return section.forbid(&["password_timeout"], why).map(|()| None);
            }
        };
        let timeout = section.read("password_timeout", |field| field.parsed(parse_duration))?;
        let timeout = timeout.unwrap_or(USUAL_TIMEOUT);
        Ok(Some(Self { source: Arc::new(source), timeout, is_inherited: false }))
    }
}

fn read_command(field: Field<'_>, base: &Path, anchor: Anchor) -> Result<PasswordSource> {
    let mistake = || {
        field.must_be(
            "a list of a program and its arguments, such as [\"vault\", \"read\", \"db\"]. No shell runs it",
        )
    };
    let items = field.items();
    let (Some((program, arguments)), Err(_)) = (items.split_first(), field.text()) else {
        return Err(mistake());
    };
    // The line of an item would be shown whole, so the key takes the blame.
    let program = match program.text().map_err(|_| mistake())? {
        name if !name.contains('/') => PathBuf::from(name),
        path => anchor(&path, base).map_err(|error| field.blame(error))?,
    };
    // Errors show the program's name, which must not turn out to be a whole command line.
    if items[0].text()?.contains(' ') && !program.is_file() {
        return Err(mistake());
    }
    let argument =
        |item: &Field<'_>| item.verbatim().map(SecretString::from).map_err(|_| mistake());
    let arguments = arguments.iter().map(argument).collect::<Result<_>>()?;
    Ok(PasswordSource::Command { program, arguments, folder: base.to_owned() })
}

//! The commands that work on an archive.

mod approve;
mod coverage;
mod destroy;
mod encrypt;
mod endorse;
mod evidence;
mod find;
mod hold;
mod report;
mod rows;
mod runs;
mod sql;
mod subject;
mod verify;

use std::path::{Path, PathBuf};

pub use verify::verify_all;

use super::globals::Globals;
use super::output::{json_line, line};
use crate::archive::Signer;
use crate::model::error::Result;
use crate::model::privacy::PrivacyKey;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the logs, their signatures and every archived file
    Verify(verify::Args),
    /// List past runs, newest first
    Runs(runs::Args),
    /// Print archived rows
    Find(find::Args),
    /// Query archived rows with SQL, through DuckDB
    Sql(sql::Args),
    /// Place, list and release legal holds
    #[command(subcommand)]
    Hold(hold::Command),
    /// Find, export, hold or erase one person everywhere
    #[command(subcommand)]
    Subject(subject::Command),
    /// Remove one subject's rows from the archive
    Erase(destroy::EraseArgs),
    /// Destroy archived rows that are older than keep_archive
    Expire(destroy::ExpireArgs),
    /// Accept that a recorded keep_at_least is shortened or removed
    Approve(approve::Args),
    /// Write the auditor's report as one HTML page
    Report(report::Args),
    /// Write the logs, keys, heads and report for an outside auditor, with no row values
    Evidence(evidence::Args),
    /// List the tables that no rule covers, and their columns that look personal
    Coverage(coverage::Args),
    /// Accept, under your signature, the unsigned entries in a signed log
    Endorse(endorse::Args),
    /// Encrypt what the archive already holds, or give it a new encryption_key
    Encrypt(encrypt::Args),
    /// Make an Ed25519 key for signing the log, or a secret for keyed hashes or encryption
    Keygen {
        /// Gets the private key. The public half goes to FILE.pub
        #[arg(value_name = "FILE")]
        file: PathBuf,
        /// Write a secret for privacy_key or encryption_key to FILE instead
        #[arg(long)]
        secret: bool,
    },
}

impl Command {
    /// Returns the exit code.
    pub async fn execute(self, globals: &Globals) -> Result<u8> {
        match self {
            Self::Verify(args) => verify::execute(args, globals).await,
            Self::Runs(args) => runs::execute(args, globals).await,
            Self::Find(args) => find::execute(args, globals).await,
            Self::Sql(args) => sql::execute(args, globals).await,
            Self::Hold(command) => command.execute(globals).await,
            Self::Subject(command) => command.execute(globals).await,
            Self::Erase(args) => destroy::erase(args, globals).await,
            Self::Expire(args) => destroy::expire(args, globals).await,
            Self::Approve(args) => approve::execute(args, globals).await,
            Self::Coverage(args) => coverage::execute(args, globals).await,
            Self::Evidence(args) => evidence::execute(args, globals).await,
            Self::Report(args) => report::execute(args, globals).await,
            Self::Encrypt(args) => encrypt::execute(args, globals).await,
            Self::Endorse(args) => endorse::execute(args, globals).await,
            Self::Keygen { file, secret: false } => keygen(&file, globals.json),
            Self::Keygen { file, secret: true } => keygen_secret(&file, globals.json),
        }
    }
}

fn keygen(file: &Path, json: bool) -> Result<u8> {
    let (signer, public_file) = Signer::generate(file)?;
    let (file, public_file, key) = (file.display(), public_file.display(), signer.public().text());
    if json {
        let (private, public) = (file.to_string(), public_file.to_string());
        json_line(&serde_json::json!({ "private_key": private, "public_key": public, "key": key }));
    } else {
        line(format_args!(
            "Wrote the private key to {file}. Name it as signing_key in the policy file."
        ));
        line(format_args!("Wrote the public key to {public_file}. Give that to whoever verifies."));
    }
    Ok(0)
}

fn keygen_secret(file: &Path, json: bool) -> Result<u8> {
    let (id, file) = (PrivacyKey::generate(file)?.id(), file.display());
    if json {
        json_line(&serde_json::json!({ "secret": file.to_string(), "id": id }));
    } else {
        line(format_args!(
            "Wrote a secret to {file}. Name it as privacy_key or encryption_key in the policy file."
        ));
        line(format_args!("Keep a copy, apart from the database's backups and the archive."));
    }
    Ok(0)
}

//! What kind of server a connection reached: who runs it, its cluster, and whether it is too old.

use std::fmt;

use crate::model::error::{Error, Result};
use crate::model::schema::Engine;

/// Read once, as the connection is made.
#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub service: Option<Service>,
    pub cluster: Option<Cluster>,
    /// The extensions that change what some tables are.
    pub extensions: Vec<Extension>,
    /// The most rows that the cluster takes in one transaction.
    pub max_rows: Option<usize>,
    /// The same in bytes.
    pub max_bytes: Option<usize>,
    /// Percona XtraDB Cluster's strict mode rejects `GET_LOCK`.
    pub forbids_locks: bool,
    pub needs_primary_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Aurora,
    Rds,
    AlloyDb,
    CloudSql,
    Azure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    Galera,
    /// Percona's build of Galera.
    XtraDb,
    GroupReplication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    Citus,
    Timescale,
}

impl Platform {
    pub fn is_aurora(&self) -> bool {
        self.service == Some(Service::Aurora)
    }

    pub fn is_group(&self) -> bool {
        self.cluster == Some(Cluster::GroupReplication)
    }

    /// Whether the server itself tells how far behind its readers or its group's members are.
    pub fn reports_lag(&self) -> bool {
        self.is_aurora() || self.is_group()
    }

    /// Cuts a number of rows and of bytes down to what leaves ample room in one transaction.
    pub fn fitting(&self, rows: usize, bytes: usize) -> (usize, usize) {
        let fit = |wanted: usize, most: Option<usize>| {
            most.map_or(wanted, |it| wanted.min(it / 8).max(1))
        };
        (fit(rows, self.max_rows), fit(bytes, self.max_bytes))
    }

    /// Fails where the locks that keep two writers apart cannot be taken.
    pub fn require_locks(&self) -> Result<()> {
        if !self.forbids_locks {
            return Ok(());
        }
        Err(Error::refused(
            "Percona XtraDB Cluster with pxc_strict_mode = ENFORCING forbids GET_LOCK, which keeps two runs off one table",
        )
        .advise("If one node takes all writes, set pxc_strict_mode = MASTER there. That mode keeps every other check."))
    }
}

/// What follows the engine and its version in a sentence. Empty for a plain server.
impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.service {
            Some(Service::Aurora) => " on Amazon Aurora",
            Some(Service::Rds) => " on Amazon RDS",
            Some(Service::AlloyDb) => " on Google AlloyDB",
            Some(Service::CloudSql) => " on Google Cloud SQL",
            Some(Service::Azure) => " on Azure",
            None => "",
        })?;
        f.write_str(match self.cluster {
            Some(Cluster::Galera) => " in a Galera cluster",
            Some(Cluster::XtraDb) => " in a Percona XtraDB Cluster",
            Some(Cluster::GroupReplication) => " in a Group Replication cluster",
            None => "",
        })?;
        for (position, extension) in self.extensions.iter().enumerate() {
            f.write_str(if position == 0 { " with " } else { " and " })?;
            f.write_str(match extension {
                Extension::Citus => "Citus",
                Extension::Timescale => "TimescaleDB",
            })?;
        }
        Ok(())
    }
}

/// A major and a minor number.
type Release = (u32, u32);

/// The oldest release that has all the SQL that we use, and the oldest that is maintained and tested.
fn oldest(engine: Engine) -> Option<(Release, Release)> {
    match engine {
        Engine::Postgres => Some(((12, 0), (15, 0))),
        Engine::Mysql => Some(((8, 0), (8, 4))),
        Engine::Mariadb => Some(((10, 5), (10, 11))),
        Engine::Sqlite => None,
    }
}

/// Reads `10.11.6` or `19beta2`.
fn release_of(version: &str) -> Option<Release> {
    let end = version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len());
    let mut numbers = version[..end].split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}

/// The oldest maintained release, by name, if this version is older.
pub fn superseded_by(engine: Engine, version: &str) -> Option<String> {
    let (_, maintained @ (major, minor)) = oldest(engine)?;
    (release_of(version)? < maintained).then(|| match engine {
        Engine::Postgres => format!("{engine} {major}"),
        _ => format!("{engine} {major}.{minor}"),
    })
}

/// Refuses a version on which no command could work.
pub fn require_usable(engine: Engine, version: &str) -> Result<()> {
    let is_ancient = oldest(engine).zip(release_of(version)).is_some_and(|(old, own)| own < old.0);
    match superseded_by(engine, version).filter(|_| is_ancient) {
        Some(newer) => Err(Error::refused(format!("{engine} {version} is too old for Ebbtide"))
            .advise(format!("Upgrade the server to {newer} or later."))),
        None => Ok(()),
    }
}

/// A product that only speaks an engine's protocol.
pub struct Lookalike {
    /// What its version has in it, in lower case.
    pub mark: &'static str,
    pub name: &'static str,
    pub obstacle: &'static str,
    pub advice: &'static str,
}

/// `banner` is all that the server says of its version.
pub fn refuse_lookalikes(banner: &str, known: &[Lookalike]) -> Result<()> {
    match known.iter().find(|it| banner.to_lowercase().contains(it.mark)) {
        Some(Lookalike { name, obstacle, advice, .. }) => {
            let message =
                format!("the server is {name}, which Ebbtide does not support: {obstacle}");
            Err(Error::refused(message).advise(*advice))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        let judge = |engine, version| {
            (require_usable(engine, version).is_ok(), superseded_by(engine, version).is_none())
        };
        assert_eq!(judge(Engine::Mariadb, "10.4.34"), (false, false));
        assert_eq!(judge(Engine::Mariadb, "10.6.22"), (true, false));
        assert_eq!(judge(Engine::Mariadb, "10.11.2"), (true, true));
        assert_eq!(judge(Engine::Mysql, "5.7.44"), (false, false));
        assert_eq!(judge(Engine::Mysql, "8.0.46"), (true, false));
        assert_eq!(judge(Engine::Mysql, "26.7.0"), (true, true));
        assert_eq!(judge(Engine::Postgres, "9.6.24"), (false, false));
        assert_eq!(judge(Engine::Postgres, "14.23"), (true, false));
        assert_eq!(judge(Engine::Postgres, "19beta2"), (true, true));
    }
}

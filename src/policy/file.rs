//! Finds the policy file, and reads everything in it but the policies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::{Document, Field, Section};
use super::endpoint::encryption::EncryptionFiles;
use super::endpoint::{PASSWORD_KEYS, URL_KEYS, anchored, read_text};
use super::{Agent, Config, Database, Endpoint, Location, Policy, Throttle, rule};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::Engine;

const MAX_FILE_KIB: u64 = 1024;
/// Each database of a policy counts once.
const MAX_POLICIES: usize = 10_000;
const MAX_NAME_BYTES: usize = 80;
const USUAL_PLACES: [&str; 2] = ["ebbtide.toml", "/etc/ebbtide/ebbtide.toml"];
const KEYS: &[&str] = &[
    "archive",
    "state",
    "signing_key",
    "privacy_key",
    "encryption_key",
    "old_encryption_keys",
    "agent",
    "notify",
    "databases",
    "throttle",
    "policies",
    "subjects",
];

impl Config {
    /// Reads the given file, or else the first that exists in the usual places.
    pub fn load(explicit: Option<&Path>) -> Result<Self> {
        let usual =
            || USUAL_PLACES.iter().map(Path::new).find(|path| path.try_exists().unwrap_or(true));
        let path = explicit.or_else(usual).ok_or_else(|| {
            Error::refused("there is no policy file at ./ebbtide.toml or /etc/ebbtide/ebbtide.toml")
                .advise("Name one with -c FILE, draft one with `ebbtide init URL`, or try `ebbtide demo`.")
        })?;
        Self::parse(&read_text(path, MAX_FILE_KIB)?, path)
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let document = Document { path, text };
        let path =
            std::path::absolute(path).or_kind(Kind::Refused, "cannot resolve the policy file")?;
        let base = path.parent().unwrap_or(&path);
        let parsed = document.parse()?;
        let root = document.root(&parsed).section(KEYS)?;

        let mut databases = BTreeMap::new();
        let mut database_layers = BTreeMap::new();
        for entry in named_entries(&root, "databases")? {
            let section = entry
                .section(&[&URL_KEYS[..], &PASSWORD_KEYS, &["replicas", "throttle"]].concat())?;
            databases.insert(entry.key.to_owned(), Arc::new(read_database(&section, base)?));
            database_layers.insert(entry.key, section.read("throttle", Throttle::layer)?);
        }

        let common_layer = root.read("throttle", Throttle::layer)?;
        let read_path = |key| root.read(key, |field| field.parsed(|text| anchored(text, base)));
        let privacy_key_file = read_path("privacy_key")?;
        let mut policies: Vec<Arc<Policy>> = Vec::new();
        for entry in named_entries(&root, "policies")? {
            let section = entry.section(rule::KEYS)?;
            let own_layer = section.read("throttle", Throttle::layer)?;
            let (mut policy, shards) = rule::read(&section, &databases)?;
            policy.privacy_key_file = privacy_key_file.as_deref().map(Arc::from);
            if policies.len() + shards.len() > MAX_POLICIES {
                let limit = format!("{MAX_POLICIES} policies, counting each database of each");
                return Err(entry.refuse(format!("the file has more than {limit}")));
            }
            // Shards with no section of their own share one throttle for each kind of server.
            let mut shared: Vec<(&[Engine], Arc<Throttle>)> = Vec::new();
            for database in shards {
                let database_layer =
                    database_layers.get(database.name.as_str()).and_then(Option::as_ref);
                let layers = [common_layer.as_ref(), database_layer, own_layer.as_ref()];
                let layers: Vec<&Section<'_>> = layers.into_iter().flatten().collect();
                let (engines, is_plain) = (database.url.engines(), database_layer.is_none());
                let throttle = match shared.iter().find(|(kind, _)| is_plain && *kind == engines) {
                    Some((_, throttle)) => throttle.clone(),
                    None => {
                        let throttle =
                            Arc::new(Throttle::merge(&layers, &database, &databases, base)?);
                        shared.extend(is_plain.then(|| (engines, throttle.clone())));
                        throttle
                    }
                };
                policies.push(Arc::new(Policy { database, throttle, ..policy.clone() }));
            }
        }

        let mut subjects = Vec::new();
        for kind in root.read("subjects", Field::entries)?.unwrap_or_default() {
            for section in super::subject::sections(kind)? {
                let own_layer = section.read("throttle", Throttle::layer)?;
                let (block, shards) = super::subject::read(&section, &databases)?;
                if subjects.len() + shards.len() > MAX_POLICIES {
                    return Err(kind.refuse(format!("the file has more than {MAX_POLICIES} subject blocks, counting each database of each")));
                }
                for database in shards {
                    let database_layer =
                        database_layers.get(database.name.as_str()).and_then(Option::as_ref);
                    let layers = [common_layer.as_ref(), database_layer, own_layer.as_ref()];
                    let layers: Vec<&Section<'_>> = layers.into_iter().flatten().collect();
                    let throttle = Arc::new(Throttle::merge(&layers, &database, &databases, base)?);
                    let policy = Arc::new(Policy { database, throttle, ..(*block.policy).clone() });
                    subjects.push(super::SubjectBlock { policy, ..block.clone() });
                }
            }
        }

        let text_export = policies.iter().find(|policy| policy.format != super::Format::Parquet);
        Ok(Self {
            encryption: EncryptionFiles::read(&root, base, text_export.map(|it| &*it.name))?,
            archive: root.need("archive")?.parsed(|text| Location::parse(text, base))?,
            state: read_path("state")?.unwrap_or_else(|| default_state(base)),
            signing_key: read_path("signing_key")?,
            privacy_key_file,
            agent: read_agent(&root)?,
            notify: root.read("notify", |it| super::Notify::read(it, base))?.unwrap_or_default(),
            databases,
            policies,
            subjects,
            path,
        })
    }
}

fn default_state(base: &Path) -> PathBuf {
    // systemd lists a unit's state folders with colons between them.
    let from_systemd = std::env::var_os("STATE_DIRECTORY").filter(|list| !list.is_empty());
    let first = from_systemd.and_then(|list| std::env::split_paths(&list).next());
    first.unwrap_or_else(|| base.join(".ebbtide"))
}

fn named_entries<'a>(root: &Section<'a>, key: &str) -> Result<Vec<Field<'a>>> {
    let entries = root.read(key, Field::entries)?.unwrap_or_default();
    for entry in &entries {
        let name = entry.key;
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        {
            return Err(
                entry.refuse(format!("a name is 1 to {MAX_NAME_BYTES} bytes of printable text"))
            );
        }
        if !entry.is_table() {
            return Err(
                entry.refuse(format!("this key belongs under a heading such as [{key}.NAME]"))
            );
        }
    }
    Ok(entries)
}

fn read_agent(root: &Section<'_>) -> Result<Agent> {
    let mut agent = Agent { listen: None, max_concurrent: 1 };
    let Some(section) = root.read("agent", |agent| agent.section(&["listen", "max_concurrent"]))?
    else {
        return Ok(agent);
    };
    agent.listen = section.read("listen", |field| {
        let address = field.text()?.to_lowercase().replace("localhost:", "127.0.0.1:").parse();
        address.map_err(|_| field.must_be("an IP address and a port, such as 127.0.0.1:9477"))
    })?;
    if let Some(field) = section.get("max_concurrent") {
        agent.max_concurrent = field.whole(1, 1000)? as usize;
    }
    Ok(agent)
}

fn read_endpoint(section: &Section<'_>, base: &Path) -> Result<Endpoint> {
    let missing = || section.header.refuse("one of `url`, `url_env` and `url_file` is needed");
    Endpoint::read(section.one_of(&URL_KEYS)?.ok_or_else(missing)?, base)?
        .with_password(section, base)
}

fn read_database(section: &Section<'_>, base: &Path) -> Result<Database> {
    let url = read_endpoint(section, base)?;
    let replica = |item: Field<'_>| {
        let replica = match item.is_table() {
            true => read_endpoint(&item.section(&[URL_KEYS, PASSWORD_KEYS].concat())?, base)?,
            false => Endpoint::read(item, base)?,
        };
        let fits = |engine: &Engine| *engine != Engine::Sqlite && url.engines().contains(engine);
        match replica.engines().iter().any(fits) {
            true => Ok(replica.or_password_of(&url)),
            false => Err(item.refuse("a replica must be a server of the same kind as its primary")),
        }
    };
    let replicas = section.get("replicas").map(Field::items).unwrap_or_default();
    let replicas = replicas.into_iter().map(replica).collect::<Result<_>>()?;
    Ok(Database { name: section.header.key.to_owned(), url, replicas })
}

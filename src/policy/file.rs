//! Finds the policy file, and reads everything in it but the policies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::{Document, Field, Section};
use super::endpoint::encryption::EncryptionFiles;
use super::endpoint::{PASSWORD_KEYS, URL_KEYS, anchored, read_text};
use super::fleet::include::{Include, SeenFiles};
use super::fleet::{defaults, set};
use super::subject;
use super::{Agent, Config, Database, Endpoint, Location, Policy, SubjectBlock, Throttle, rule};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::Engine;

const MAX_FILE_KIB: u64 = 1024;
/// All the included files together.
const MAX_INCLUDED_MIB: usize = 16;
/// Each database and each table of a policy counts once.
pub const MAX_POLICIES: usize = 10_000;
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
    "include",
    "defaults",
];
const INCLUDED_KEYS: [&str; 4] = ["databases", "defaults", "policies", "subjects"];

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

    /// The policy file, and the files that `include` matches now.
    pub fn files(&self) -> Vec<PathBuf> {
        let included = self.includes.iter().flat_map(|it| it.files().unwrap_or_default());
        let mut seen = SeenFiles::default();
        [self.path.clone()].into_iter().chain(included).filter(|path| seen.is_new(path)).collect()
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let document = Document { path, text };
        let path =
            std::path::absolute(path).or_kind(Kind::Refused, "cannot resolve the policy file")?;
        let base = path.parent().unwrap_or(&path);
        let parsed = document.parse()?;
        let root = document.root(&parsed).section(KEYS)?;

        let (includes, texts) = read_included(&root, &path)?;
        let documents = texts.iter().map(|(path, text)| Document { path, text });
        let trees: Vec<_> = documents.clone().map(Document::parse).collect::<Result<_>>()?;
        let mut included = Vec::new();
        for (document, tree) in documents.zip(&trees) {
            let file = document.root(tree);
            let is_misplaced =
                |it: &Field<'_>| KEYS.contains(&it.key) && !INCLUDED_KEYS.contains(&it.key);
            if let Some(entry) = file.entries()?.into_iter().find(is_misplaced) {
                return Err(entry.refuse(format!("`{}` belongs in {}", entry.key, path.display())));
            }
            included.push(file.section(&INCLUDED_KEYS)?);
        }
        let files: Vec<&Section<'_>> = [&root].into_iter().chain(&included).collect();

        let mut common = Common {
            databases: BTreeMap::new(),
            database_layers: BTreeMap::new(),
            layer: root.read("throttle", Throttle::layer)?,
        };
        for (_, entry) in named_entries(&files, "databases")? {
            let section = entry
                .section(&[&URL_KEYS[..], &PASSWORD_KEYS, &["replicas", "throttle"]].concat())?;
            let base = entry.folder();
            common.databases.insert(entry.key.to_owned(), Arc::new(read_database(&section, base)?));
            common.database_layers.insert(entry.key, section.read("throttle", Throttle::layer)?);
        }

        let read_path = |key| root.read(key, |field| field.parsed(|text| anchored(text, base)));
        let privacy_key_file = read_path("privacy_key")?;
        let policies = common.read_policies(&files, privacy_key_file.as_deref().map(Arc::from))?;
        let subjects = common.read_subjects(&files)?;
        let databases = common.databases;

        let text_export = policies.iter().find(|policy| policy.format != super::Format::Parquet);
        Ok(Self {
            encryption: EncryptionFiles::read(&root, base, text_export.map(|it| &*it.name))?,
            declared: Arc::new((policies.clone(), subjects.clone())),
            includes,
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

/// What the policies of all the files share.
struct Common<'a> {
    databases: BTreeMap<String, Arc<Database>>,
    database_layers: BTreeMap<&'a str, Option<Section<'a>>>,
    layer: Option<Section<'a>>,
}

impl<'a> Common<'a> {
    /// The main file comes first.
    fn read_policies(
        &self,
        files: &[&Section<'a>],
        privacy_key_file: Option<Arc<Path>>,
    ) -> Result<Vec<Arc<Policy>>> {
        let mut all_defaults = Vec::new();
        for file in files {
            let section = file.read("defaults", |it| defaults::read(it, &self.databases))?;
            section.as_ref().map(|it| it.read("throttle", Throttle::layer)).transpose()?;
            all_defaults.push(section);
        }
        let (entries, mut policies) = (named_entries(files, "policies")?, Vec::new());
        let with_slash: Vec<_> = entries.iter().filter(|(_, it)| it.key.contains('/')).collect();
        for (file, entry) in &entries {
            let own = entry.section(rule::KEYS)?;
            let offered = [Some(0), Some(*file).filter(|file| *file > 0)].into_iter().flatten();
            let offered: Vec<_> = offered.filter_map(|at| all_defaults[at].as_ref()).collect();
            let mut layers = Vec::new();
            for section in offered.iter().copied().chain([&own]) {
                layers.extend(section.read("throttle", Throttle::layer)?);
            }
            let section = defaults::apply(&own, &offered)?;
            let (mut policy, shards) = rule::read(&section, &self.databases)?;
            policy.privacy_key_file = privacy_key_file.clone();
            let (name, prefix) = (entry.key, format!("{}/", entry.key));
            if let Some((_, other)) = with_slash.iter().find(|(_, it)| it.key.starts_with(&prefix))
                && section.get("tables").is_some()
            {
                return Err(other.refuse(format!("such names are for the tables of policy {name}")));
            }
            let room = MAX_POLICIES - policies.len();
            policies.extend(self.spread(&section, policy, shards, &layers, room)?);
        }
        Ok(policies)
    }

    fn read_subjects(&self, files: &[&Section<'a>]) -> Result<Vec<SubjectBlock>> {
        let mut subjects = Vec::new();
        for file in files {
            for kind in file.read("subjects", Field::entries)?.unwrap_or_default() {
                for section in subject::sections(kind)? {
                    let layers = Vec::from_iter(section.read("throttle", Throttle::layer)?);
                    let (block, shards) = subject::read(&section, &self.databases)?;
                    let (policy, room) = ((*block.policy).clone(), MAX_POLICIES - subjects.len());
                    let mut policies = self.spread(&section, policy, shards, &layers, room)?;
                    // The shards of one table stay next to each other.
                    policies.sort_by(|one, other| one.table.cmp(&other.table));
                    subjects.extend(policies.iter().map(|policy| block.on(policy)));
                }
            }
        }
        Ok(subjects)
    }

    /// One policy for each database, and for each entry of `tables`.
    fn spread(
        &self,
        section: &Section<'_>,
        policy: Policy,
        shards: Vec<Arc<Database>>,
        own_layers: &[Section<'a>],
        room: usize,
    ) -> Result<Vec<Arc<Policy>>> {
        let tables = set::read(section)?;
        set::check(section, &policy, tables.as_deref())?;
        let declared = set::declare(policy, tables.as_ref());
        if declared.len() * shards.len() > room {
            let limit =
                format!("{MAX_POLICIES} policies, counting each database and table of each");
            return Err(section.header.refuse(format!("the file has more than {limit}")));
        }
        // Shards with no section of their own share one throttle for each kind of server.
        let (mut shared, mut policies) = (Vec::<(&[Engine], Arc<Throttle>)>::new(), Vec::new());
        for database in shards {
            let database_layer =
                self.database_layers.get(database.name.as_str()).and_then(Option::as_ref);
            let layers = self.layer.iter().chain(database_layer).chain(own_layers);
            let (engines, is_plain) = (database.url.engines(), database_layer.is_none());
            let throttle = match shared.iter().find(|(kind, _)| is_plain && *kind == engines) {
                Some((_, throttle)) => throttle.clone(),
                None => {
                    let layers = Vec::from_iter(layers);
                    let throttle = Arc::new(Throttle::merge(&layers, &database, &self.databases)?);
                    shared.extend(is_plain.then(|| (engines, throttle.clone())));
                    throttle
                }
            };
            policies.extend(declared.iter().map(|policy| {
                let (database, throttle) = (database.clone(), throttle.clone());
                Arc::new(Policy { database, throttle, ..policy.clone() })
            }));
        }
        Ok(policies)
    }
}

type FileText = (PathBuf, String);

/// The entries of `include`, and the path and text of each file that they match.
fn read_included(root: &Section<'_>, main: &Path) -> Result<(Vec<Include>, Vec<FileText>)> {
    let (mut includes, mut texts, mut bytes) = (Vec::new(), Vec::new(), 0);
    let mut seen = SeenFiles::default();
    seen.is_new(main);
    for item in root.get("include").map(Field::items).unwrap_or_default() {
        let include = item.parsed(|text| Include::parse(text, main.parent().unwrap_or(main)))?;
        let files = include.files().map_err(|error| item.blame(error))?;
        for path in files.into_iter().filter(|path| seen.is_new(path)) {
            let text = read_text(&path, MAX_FILE_KIB).map_err(|error| item.blame(error))?;
            bytes += text.len();
            if bytes > MAX_INCLUDED_MIB << 20 {
                let limit = format!("the limit of {MAX_INCLUDED_MIB} MiB");
                return Err(item.refuse(format!("the included files are larger than {limit}")));
            }
            texts.push((path, text));
        }
        includes.push(include);
    }
    Ok((includes, texts))
}

fn default_state(base: &Path) -> PathBuf {
    // systemd lists a unit's state folders with colons between them.
    let from_systemd = std::env::var_os("STATE_DIRECTORY").filter(|list| !list.is_empty());
    let first = from_systemd.and_then(|list| std::env::split_paths(&list).next());
    first.unwrap_or_else(|| base.join(".ebbtide"))
}

/// Each with the position of its file.
fn named_entries<'a>(files: &[&Section<'a>], key: &str) -> Result<Vec<(usize, Field<'a>)>> {
    let (mut entries, mut homes) = (Vec::new(), BTreeMap::new());
    for (position, file) in files.iter().enumerate() {
        let own = file.read(key, Field::entries)?.unwrap_or_default();
        entries.extend(own.into_iter().map(|entry| (position, entry)));
    }
    for (_, entry) in &entries {
        let name = entry.key;
        if let Some(first) = homes.insert(name, entry.file()) {
            return Err(entry.refuse(format!("`{name}` is already defined in {}", first.display())));
        }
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

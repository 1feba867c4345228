//! A machine that runs the loop: its checkpoint store, its policy, and a throttle that is all dice.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::database::Connection;
use super::database::connection::describe;
use super::destination::SimulatedHistory;
use super::store::FaultyStore;
use super::world::{Home, Shared};
use crate::archive::{IntoRecord, Store};
use crate::checkpoint::Checkpoints;
use crate::checkpoint::known_logs::Logs;
use crate::checkpoint::records::RecordStore;
use crate::db::source::Source;
use crate::db::{Role, Selection};
use crate::destination::table::{TableDestination, Witness};
use crate::destination::{Destination, Files};
use crate::holds::erasures::{ErasureScreen, Erasures};
use crate::model::error::{Error, Result};
use crate::model::schema::{
    Column, Engine, Family, KeyPart, Keyless, Member, Table, TableName, Type,
};
use crate::monitor::{Admission, BatchReport, Gate};
use crate::policy::Config;
use crate::preflight::Plan;
use crate::run::ChosenRows;
use crate::run::Summary;
use crate::run::context::environment::Environment;
use crate::run::context::sizes::Sizes;
use crate::run::context::stats::Stats;
use crate::run::context::stop::StopSignal;
use crate::run::job::retry;
use crate::run::shared::RunState;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let rule = "database = 'main'\ntable = 'parents'\nage_column = 'age'\nage_format = 'unix_seconds'\nbefore = '2020-01-01'";
    let text = format!(
        "archive = 'unused'\ndatabases.main.url = 'sqlite:unused'\n\
         [policies.archive]\naction = 'archive'\n{rule}\n[policies.purge]\naction = 'purge'\n{rule}\n\
         [policies.redact]\naction = 'redact'\nredact.version = 'null'\n{rule}"
    );
    Config::parse(&text, Path::new("/simulated.toml")).unwrap()
});

pub(super) fn privacy_key() -> Arc<crate::model::privacy::PrivacyKey> {
    Arc::new(crate::model::privacy::PrivacyKey::new(&[b'k'; 32]).unwrap())
}

pub(super) fn table(name: &str, columns: &[&str]) -> Table {
    Table {
        engine: Engine::Postgres,
        name: TableName { schema: "public".to_owned(), name: name.to_owned() },
        label: name.to_owned(),
        columns: columns.iter().map(|column| Column::new(column, "bigint", Type::Int64)).collect(),
        key: vec![KeyPart { column: 0, descending: false }],
        key_index: None,
    }
}

type Records = BTreeMap<(String, String), String>;

/// A host's checkpoint store.
#[derive(Default)]
struct Disk {
    records: Records,
    /// What a power cut would leave.
    flushed: Records,
    boots: u64,
}

pub(super) struct Host {
    world: Shared,
    disk: Arc<Mutex<Disk>>,
}

impl Host {
    pub(super) fn new(world: &Shared) -> Self {
        Self { world: world.clone(), disk: Arc::default() }
    }

    /// One run, which may be stopped by a signal or killed at any moment.
    pub(super) async fn run_in_storm(&self) {
        self.run_chosen_in_storm(None).await;
    }

    pub(super) async fn erase_to_end(&self, chosen: ChosenRows) {
        retry::drive(self.new_run(0, CancellationToken::new(), Some(chosen))).await;
    }

    pub(super) async fn run_chosen_in_storm(&self, chosen: Option<ChosenRows>) {
        let servers = self.world.lock().servers.len() as u64;
        let stop = CancellationToken::new();
        let run = self.new_run(self.world.roll(0..servers) as usize, stop.clone(), chosen);
        let is_killed = self.world.strikes(|weather| weather.crashes);
        let is_signalled = self.world.roll(0..5) == 0;
        let fate = async {
            tokio::time::sleep(Duration::from_millis(self.world.roll(0..1_500))).await;
            if !is_killed {
                is_signalled.then(|| stop.cancel());
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            _ = retry::drive(run) => {}
            () = fate => {}
        }
        if self.world.strikes(|weather| weather.lost_checkpoints) {
            let disk = &mut *self.disk.lock().unwrap();
            if self.world.roll(0..2) == 0 {
                disk.flushed.clear();
            }
            (disk.records, disk.boots) = (disk.flushed.clone(), disk.boots + 1);
        }
    }

    pub(super) async fn run_to_end(&self, server: usize) -> Summary {
        retry::drive(self.new_run(server, CancellationToken::new(), None)).await
    }

    fn new_run(
        &self,
        server: usize,
        signal: CancellationToken,
        chosen: Option<ChosenRows>,
    ) -> Arc<RunState> {
        let world = &self.world;
        let is_purge = world.lock().weather.home == Home::Nowhere || chosen.is_some();
        let redacts = world.lock().weather.redacts;
        let policy = CONFIG.policies[usize::from(is_purge) + usize::from(redacts)].clone();
        let size = |most: u64| world.roll(1..most) as usize;
        Arc::new(RunState {
            environment: Arc::new(SimulatedEnvironment {
                world: world.clone(),
                server,
                witness: Default::default(),
                is_erasure: chosen.is_some(),
            }),
            stats: Arc::new(Stats::new(policy.action, Arc::default())),
            policy,
            logs: Logs {
                archive: crate::archive::Archive::over(Store::over(Arc::new(FaultyStore(
                    world.clone(),
                )))),
                checkpoints: Checkpoints::on(Box::new(FaultyRecords(
                    world.clone(),
                    self.disk.clone(),
                ))),

                database: "main".to_owned(),
                databases: vec!["main".to_owned()],
            },
            names: Arc::default(),
            stop: StopSignal::new(signal, None),
            sizes: Sizes {
                first_segment: 1 + size(8),
                max_segment: 4 + size(12),
                first_window: size(4),
                max_window: 2 + size(10),
            },
            budget: Default::default(),
            first_match: Default::default(),
            chosen,
        })
    }
}

#[derive(Clone)]
struct SimulatedEnvironment {
    world: Shared,
    server: usize,
    witness: Witness,
    is_erasure: bool,
}

#[async_trait]
impl Environment for SimulatedEnvironment {
    async fn inspect(&self) -> (Option<String>, Result<Plan>) {
        let world = self.world.lock();
        let mut family = Family {
            members: vec![Member::new(
                table("parents", &["id", "version", "age"]),
                None,
                Vec::new(),
            )],
        };
        if world.weather.is_keyless {
            let root = &mut family.members[0];
            let walk = std::mem::take(&mut root.table.key);
            let (in_history, in_restore) = (vec![0], vec![0]);
            root.keyless = Some(Keyless { walk, in_history, in_restore, spans_tables: false });
        }
        if world.weather.has_children {
            let join = vec![("parent".to_owned(), "id".to_owned())];
            family.members.push(Member::new(
                table("children", &["version", "parent"]),
                Some(0),
                join,
            ));
        }
        let selection = Selection {
            age: CONFIG.policies[0].age.clone(),
            in_place: world.weather.redacts.then(Default::default),
            age_index: world.weather.has_age_index.then(|| "by_age".to_owned()),
            ..Selection::everything(Arc::new(family))
        };
        (
            Some("parents".to_owned()),
            Ok(Plan::simulated(selection, describe(&world.servers[self.server]))),
        )
    }

    async fn connect(&self, _role: Role, selection: &Arc<Selection>) -> Result<Box<dyn Source>> {
        let connection = Connection::open(&self.world, self.server, selection.family.clone());
        self.world.lock().erasers.extend(self.is_erasure.then_some(connection.session));
        Ok(Box::new(connection))
    }

    async fn erasures(&self) -> Result<Option<ErasureScreen>> {
        if self.world.lock().erased_age.is_none() {
            return Ok(None);
        }
        let store = Store::over(Arc::new(FaultyStore(self.world.clone())));
        Ok(Some(ErasureScreen::new(Arc::new(Erasures::read(&store, privacy_key()).await?), |_| {
            true
        })))
    }

    async fn destination(
        &self,
        family: &Family,
        _source: &mut dyn Source,
    ) -> Result<Arc<dyn Destination>> {
        if self.world.lock().weather.home != Home::Table {
            return Ok(Arc::new(Files));
        }
        let record =
            IntoRecord { database: "history".to_owned(), table: family.root().name.clone() };
        let tables = Box::new(SimulatedHistory::open(&self.world, family).await?);
        Ok(Arc::new(TableDestination::new(tables, record, family, self.witness.clone()).await?))
    }

    async fn gate(&self, _table: &str) -> Result<Arc<dyn Gate>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Gate for SimulatedEnvironment {
    fn admit(&self) -> Admission {
        match self.world.roll(0..7) {
            0 => Admission::Wait(Duration::from_millis(self.world.roll(1..100))),
            rows => Admission::Go { rows: rows as usize },
        }
    }

    fn report(&self, _batch: BatchReport) {}

    fn workers(&self) -> usize {
        let most = self.world.lock().weather.workers;
        if self.world.roll(0..10) == 0 { 1 } else { most }
    }

    fn rate(&self) -> Option<f64> {
        None
    }

    fn register_workers(&self, _sessions: &[u64]) {}

    fn register_reader(&self, _session: Option<u64>) {}
}

/// Fails some writes, as a full disk would, and flushes only now and then.
struct FaultyRecords(Shared, Arc<Mutex<Disk>>);

#[async_trait]
impl RecordStore for FaultyRecords {
    async fn put(&self, group: &str, name: &str, value: String) -> Result<()> {
        self.0.delay().await;
        if self.0.strikes(|weather| weather.lost_checkpoints / 3.0) {
            return Err(Error::failed("the write was lost"));
        }
        let disk = &mut *self.1.lock().unwrap();
        disk.records.insert((group.to_owned(), name.to_owned()), value);
        if self.0.roll(0..4) == 0 {
            disk.flushed = disk.records.clone();
        }
        Ok(())
    }

    async fn list(&self, group: &str) -> Result<Vec<(String, String)>> {
        let records = &self.1.lock().unwrap().records;
        Ok(records
            .iter()
            .filter(|((own, _), _)| own == group)
            .map(|((_, name), value)| (name.clone(), value.clone()))
            .collect())
    }

    async fn remove(&self, group: &str, name: Option<&str>) -> Result<()> {
        if self.0.strikes(|weather| weather.lost_checkpoints / 3.0) {
            return Err(Error::failed("the removal was lost"));
        }
        self.1.lock().unwrap().records.retain(|(own_group, own), _| {
            own_group != group || name.is_some_and(|name| name != own)
        });
        Ok(())
    }

    fn epoch(&self) -> Option<String> {
        Some(self.1.lock().unwrap().boots.to_string())
    }

    async fn scrub(&self) -> Result<()> {
        Ok(())
    }
}

//! Telling managed services, clusters and other products from a plain MySQL or MariaDB.

use std::collections::HashMap;

use crate::db::driver::platform::{Cluster, Lookalike, Service, refuse_lookalikes, require_usable};
use crate::db::driver::{Client, Platform, cell, first_row};
use crate::model::error::Result;
use crate::model::schema::Engine;

const VITESS: Lookalike = Lookalike {
    mark: "vitess",
    name: "Vitess",
    obstacle: "it hides foreign keys, so a delete could cascade to rows that were not archived",
    advice: "Connect to the primary MySQL server of each shard instead, if you run them yourself.",
};

const LOOKALIKES: &[Lookalike] = &[
    Lookalike {
        mark: "tidb",
        name: "TiDB",
        obstacle: "it has no InnoDB, by which a batch sees its foreign keys and counts its changes",
        advice: "Its own TTL attribute expires rows.",
    },
    VITESS,
    Lookalike { mark: "planetscale", name: "PlanetScale's Vitess", ..VITESS },
];

/// Each is missing on some servers, where `SELECT @@name` would fail.
const VARIABLES: &str = "SHOW VARIABLES WHERE variable_name IN (
    'server_uuid', 'basedir', 'aurora_version', 'cloudsql_iam_authentication', 'aad_auth_only',
    'wsrep_on', 'wsrep_provider', 'wsrep_max_ws_rows', 'wsrep_max_ws_size', 'pxc_strict_mode',
    'group_replication_group_name', 'group_replication_transaction_size_limit',
    'sql_require_primary_key', 'innodb_force_primary_key', 'sql_generate_invisible_primary_key',
    'show_gipk_in_create_table_and_information_schema')";

/// What a server says of itself.
pub struct Description {
    pub engine: Engine,
    pub version: String,
    /// The version with the builder's marks, in lower case.
    banner: String,
    variables: HashMap<String, String>,
}

impl Description {
    /// Comes before any statement that another product or an old release would not understand.
    pub async fn read(client: &mut dyn Client) -> Result<Self> {
        let rows = client.query("SELECT VERSION(), @@version_comment LIMIT 1").await?;
        let (full, comment) = (cell(first_row(&rows), 0), cell(first_row(&rows), 1));
        let banner = format!("{full} {comment}").to_lowercase();
        refuse_lookalikes(&banner, LOOKALIKES)?;
        let engine = if full.contains("MariaDB") { Engine::Mariadb } else { Engine::Mysql };
        let version = full.split('-').next().unwrap_or_default().to_owned();
        require_usable(engine, &version)?;
        let pair = |row: &Vec<_>| (cell(row, 0).to_lowercase(), cell(row, 1).to_owned());
        let variables = client.query(VARIABLES).await?.iter().map(pair).collect();
        Ok(Self { engine, version, banner, variables })
    }

    /// Empty for a variable that the server lacks.
    pub fn value(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn platform(&self) -> Platform {
        let cluster = self.cluster();
        let limit = |name| self.value(name).parse().ok().filter(|limit| *limit > 0);
        let (max_rows, max_bytes) = match cluster {
            Some(Cluster::GroupReplication) => {
                (None, limit("group_replication_transaction_size_limit"))
            }
            Some(_) => (limit("wsrep_max_ws_rows"), limit("wsrep_max_ws_size")),
            None => (None, None),
        };
        let demands = [
            "sql_require_primary_key",
            "innodb_force_primary_key",
            "sql_generate_invisible_primary_key",
        ];
        Platform {
            service: self.service(),
            cluster,
            extensions: Vec::new(),
            max_rows,
            max_bytes,
            forbids_locks: self.value("pxc_strict_mode") == "ENFORCING",
            needs_primary_keys: cluster.is_some()
                || demands.iter().any(|it| self.value(it) == "ON"),
        }
    }

    fn service(&self) -> Option<Service> {
        let has = |name| self.variables.contains_key(name);
        if has("aurora_version") {
            Some(Service::Aurora)
        } else if self.value("basedir").starts_with("/rdsdbbin/") {
            Some(Service::Rds)
        } else if has("cloudsql_iam_authentication") || self.banner.contains("-google") {
            Some(Service::CloudSql)
        } else if has("aad_auth_only") || self.banner.contains("-azure") {
            Some(Service::Azure)
        } else {
            None
        }
    }

    fn cluster(&self) -> Option<Cluster> {
        if self.value("wsrep_on") == "ON" && self.value("wsrep_provider") != "none" {
            let is_percona = self.variables.contains_key("pxc_strict_mode");
            return Some(if is_percona { Cluster::XtraDb } else { Cluster::Galera });
        }
        let group = self.value("group_replication_group_name");
        (!group.is_empty()).then_some(Cluster::GroupReplication)
    }
}

//! Telling managed services, extensions and other products from plain PostgreSQL.

use crate::db::driver::platform::{
    Extension, Lookalike, Service, refuse_lookalikes, require_usable,
};
use crate::db::driver::{Client, Platform, first_cells};
use crate::model::error::Result;
use crate::model::schema::Engine;

const LOOKALIKES: &[Lookalike] = &[
    Lookalike {
        mark: "cockroachdb",
        name: "CockroachDB",
        obstacle: "it cannot count what a batch changed, and its advisory locks may exclude nobody",
        advice: "Its own row-level TTL expires rows.",
    },
    Lookalike {
        mark: "-yb-",
        name: "YugabyteDB",
        obstacle: "its rows have no physical position, and it cannot count what a batch changed",
        advice: "Expire rows by dropping partitions there.",
    },
    Lookalike {
        mark: "redshift",
        name: "Amazon Redshift",
        obstacle: "it has no row locks, and does not enforce keys",
        advice: "Its own UNLOAD and DELETE can archive rows.",
    },
];

/// Each service gives its administrators a role of its own. Any account can list these.
const MARKS: &str = "
    SELECT rolname::text FROM pg_roles
    WHERE rolname IN ('rds_superuser', 'alloydbsuperuser', 'cloudsqlsuperuser', 'azure_pg_admin')
    UNION ALL SELECT 'aurora' FROM pg_proc WHERE proname = 'aurora_version'
    UNION ALL SELECT extname::text FROM pg_extension WHERE extname IN ('citus', 'timescaledb')";

/// The first that fits counts: Aurora has the role of RDS too.
const SERVICES: [(&str, Service); 5] = [
    ("aurora", Service::Aurora),
    ("rds_superuser", Service::Rds),
    ("alloydbsuperuser", Service::AlloyDb),
    ("cloudsqlsuperuser", Service::CloudSql),
    ("azure_pg_admin", Service::Azure),
];

/// Comes before any statement that another product or an old release would not understand.
pub async fn recognise(client: &mut dyn Client) -> Result<Platform> {
    let banner = client.first_cell("SELECT version()").await?;
    refuse_lookalikes(&banner, LOOKALIKES)?;
    require_usable(Engine::Postgres, banner.split([' ', ',']).nth(1).unwrap_or_default())?;
    let marks = first_cells(&client.query(MARKS).await?);
    let has = |mark: &str| marks.iter().any(|it| it == mark);
    let extensions = [("citus", Extension::Citus), ("timescaledb", Extension::Timescale)];
    Ok(Platform {
        service: SERVICES.into_iter().find(|(mark, _)| has(mark)).map(|(_, service)| service),
        extensions: extensions.into_iter().filter(|(mark, _)| has(mark)).map(|it| it.1).collect(),
        ..Platform::default()
    })
}

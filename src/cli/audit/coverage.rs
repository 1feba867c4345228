//! `coverage`

use indicatif::{HumanBytes, HumanCount};

use crate::cli::globals::Globals;
use crate::cli::logging::complain;
use crate::cli::output::{json_line, line};
use crate::cli::output::{printable, table};
use crate::model::error::{Error, Result};
use crate::model::words::counted;
use crate::ops::audit::coverage::{CAVEAT, Coverage, UncoveredTable, coverage};

#[derive(clap::Args)]
pub struct Args {
    /// [default: every database of the policy file]
    #[arg(value_name = "DATABASE")]
    databases: Vec<String>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let (config, mut code, mut has_guessed) = (globals.load().await?, 0, false);
    if let Some(name) = args.databases.iter().find(|name| !config.databases.contains_key(*name)) {
        let known = Vec::from_iter(config.databases.keys().cloned()).join(", ");
        return Err(Error::refused(format!("the policy file has no database {name}"))
            .advise(format!("It has: {known}")));
    }
    let is_wanted = |name: &String| args.databases.is_empty() || args.databases.contains(name);
    for database in config.databases.values().filter(|database| is_wanted(&database.name)) {
        match coverage(&config, database).await {
            Ok(found) if globals.json => _ = json_line(&found),
            Ok(found) => {
                has_guessed |= !found.uncovered.is_empty();
                print(&found);
            }
            Err(error) => code = code.max(complain(&error.during(&database.name))),
        }
    }
    if has_guessed {
        line(CAVEAT);
    }
    Ok(code)
}

fn print(found: &Coverage) {
    let (database, tables) = (printable(&found.database), counted(found.tables as u64, "table"));
    line(format_args!("{database}: {tables}, {} with no rule", found.uncovered.len()));
    if !found.uncovered.is_empty() {
        let header = ["TABLE", "ROWS", "SIZE", "LOOKS PERSONAL"].map(String::from).into();
        line(table(header, found.uncovered.iter().map(row).collect()));
    }
    for one in &found.uncovered {
        one.remarks.iter().for_each(|it| _ = line(printable(&format!("  {}: {it}", one.table))));
    }
}

fn row(one: &UncoveredTable) -> Vec<String> {
    let columns = one.personal.iter().map(|it| format!("{} ({})", it.column, it.looks_like));
    vec![
        one.table.clone(),
        HumanCount(one.rows).to_string(),
        one.bytes.map_or("unknown".to_owned(), |bytes| HumanBytes(bytes).to_string()),
        Vec::from_iter(columns).join(", "),
    ]
}

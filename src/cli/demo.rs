//! `ebbtide demo`

use std::path::PathBuf;
use std::sync::Arc;

use super::globals::Globals;
use super::{output, plan, run};
use crate::db;
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::Config;

const POLICY: &str = r#"# Made by `ebbtide demo`. Paths start at this file's folder.
archive = "archive"

[databases.shop]
url = "sqlite:shop.sqlite"

[policies.old-orders]
database = "shop"
table = "orders"
action = "archive"
age_column = "created_at"
retain = "2 years"
children = ["order_items"]
"#;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder to work in [default: ./ebbtide-demo, or the next free number after it]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let numbered = (2..).map(|number| PathBuf::from(format!("ebbtide-demo-{number}")));
    let free = || {
        [PathBuf::from("ebbtide-demo")].into_iter().chain(numbered).find(|folder| !folder.exists())
    };
    let folder = args.folder.or_else(free).unwrap_or_default();
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::refused(format!("{} is not empty", folder.display()))
            .advise("Nothing was changed. Name a new folder."));
    }
    let policy_file = folder.join("ebbtide.toml");
    let activity = format!("cannot write to {}", folder.display());
    std::fs::create_dir_all(&folder).or_kind(Kind::Refused, &activity)?;
    std::fs::write(&policy_file, POLICY).or_kind(Kind::Refused, &activity)?;
    // SQLite takes an empty file for an empty database.
    std::fs::write(folder.join("shop.sqlite"), "").or_kind(Kind::Refused, &activity)?;
    let mut config = Config::load(Some(&policy_file))?;
    config.state = folder.join(".ebbtide");
    let config = Arc::new(config);
    for database in config.databases.values() {
        db::demo::fill_sample(&database.url).await?;
    }

    let say = |text: String| globals.json || output::line(text);
    say(format!(
        "Made a shop with five years of orders, and a policy that keeps two, in {}.\n\n$ ebbtide plan",
        folder.display()
    ));
    let mut code = plan::plan(&config, &plan::Args::default(), globals.json).await?;
    if code == 0 {
        say("\n$ ebbtide run".to_owned());
        code =
            run::worst(&run::run_all(&config, &[], None, &Default::default(), globals.json).await?)
                .exit_code();
    }
    if code == 0 {
        say("\n$ ebbtide verify".to_owned());
        code = super::audit::verify_all(&config, globals.json).await?;
    }
    if code == 0 {
        say(next_steps(&folder.display().to_string()));
    }
    Ok(code)
}

fn next_steps(folder: &str) -> String {
    let quote =
        |text: &str| shlex::try_quote(text).map_or(text.to_owned(), |quoted| quoted.into_owned());
    // After `cargo run`, the program is not on the PATH.
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let program = match called.components().count() {
        1 => None,
        _ => std::path::absolute(&called)
            .ok()
            .and_then(|path| Some(path.parent()?.display().to_string())),
    };
    let path =
        program.map(|folder| format!("  PATH={}:$PATH\n", quote(&folder))).unwrap_or_default();
    format!(
        "\nTry next:\n{path}  cd {}
  ebbtide find old-orders --match customer_id=42      # look rows up in the archive
  ebbtide restore old-orders --match customer_id=42   # bring them back, into orders_restored
  ebbtide report --out report.html                    # a page for an auditor
  duckdb -c \"SELECT count(*) FROM 'archive/shop/orders/data/**/*.parquet'\"
  ebbtide init postgres://user@host/database          # draft a policy for your own database",
        quote(folder)
    )
}

//! `ebbtide plan`

use super::globals::Globals;
use super::output::{self, count};
use super::summary;
use crate::model::error::{Kind, Result};
use crate::model::outcome::Outcome;
use crate::ops::plan::{Preview, preview};
use crate::policy::{Action, Config};
use crate::preflight::Level;

#[derive(clap::Args)]
pub struct Args {
    /// The policies to plan [default: all]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    plan(&*globals.load()?, &args.policies, globals.json, true).await
}

pub async fn plan(config: &Config, policies: &[String], json: bool, shows_sql: bool) -> Result<u8> {
    let mut worst = Outcome::Complete;
    for (index, policy) in config.select(policies)?.iter().enumerate() {
        let mut preview = match preview(config, policy).await {
            Ok(preview) => preview,
            Err(error) => {
                worst = worst.max(if error.kind == Kind::Refused {
                    Outcome::Refused
                } else {
                    Outcome::Failed
                });
                super::logging::complain(
                    &error.during(format!("policy {} on {}", policy.name, policy.database.name)),
                );
                continue;
            }
        };
        if !shows_sql {
            preview.sql.clear();
        }
        if json {
            output::json_line(&preview);
        } else {
            output::line(format!(
                "{}{}",
                if index > 0 { "\n" } else { "" },
                describe(&preview).join("\n")
            ));
        }
        if preview.is_refused() {
            worst = worst.max(Outcome::Refused);
            super::logging::alert(&format!(
                "refused: policy {} would not run on {}",
                policy.name, policy.database.name
            ));
        }
    }
    Ok(worst.exit_code())
}

pub fn verb(action: Action) -> &'static str {
    match action {
        Action::Archive => "archive",
        Action::Purge => "purge",
        Action::Copy => "copy",
        Action::Redact => "redact",
    }
}

fn describe(preview: &Preview) -> Vec<String> {
    let table = preview.table.as_deref().unwrap_or("its table");
    let mut lines = vec![format!(
        "{}: {} {table} in {} ({})",
        preview.policy,
        verb(preview.action),
        preview.database,
        preview.server
    )];
    let mut field = |name: &str, values: Vec<String>| {
        for (index, value) in values.iter().flat_map(|value| value.lines()).enumerate() {
            lines.push(format!("  {:<9}{value}", if index == 0 { name } else { "" }));
        }
    };
    field("cutoff", Vec::from_iter(preview.cutoff.map(|cutoff| cutoff.to_string())));
    field("through", Vec::from_iter(preview.last_to_go.map(|period| period.to_string())));
    let mut tree = vec![amount(preview, preview.rows, table)];
    branches(preview, table, "", &mut tree);
    field("rows", tree);
    field("periods", Vec::from_iter(summary::periods(&preview.periods)));
    field("kept", Vec::from_iter(summary::kept(&preview.kept)));
    field("index", Vec::from_iter(preview.index.clone()));
    field("sql", preview.sql.clone());
    field("grants", preview.grants.clone());
    for finding in &preview.findings {
        let level = match finding.level {
            Level::Refusal => "REFUSED",
            Level::Warning => "warning",
            Level::Note => "note",
            Level::Waived => "waived",
        };
        field(
            level,
            [format!("{} [{}]", finding.message, finding.check)]
                .into_iter()
                .chain(finding.remedy.clone())
                .collect(),
        );
    }
    lines
}

fn amount(preview: &Preview, rows: Option<u64>, table: &str) -> String {
    match rows {
        Some(rows) if preview.exact => format!("{} of {table}", count(rows)),
        Some(rows) => format!("at least {} of {table}", count(rows)),
        None => format!("{table}, not counted"),
    }
}

fn branches(preview: &Preview, parent: &str, indent: &str, tree: &mut Vec<String>) {
    let mut children = preview.children.iter().filter(|child| child.parent == parent).peekable();
    while let Some(child) = children.next() {
        let (twig, stem) =
            if children.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        tree.push(format!("{indent}{twig}{}", amount(preview, child.rows, &child.table)));
        branches(preview, &child.table, &format!("{indent}{stem}"), tree);
    }
}

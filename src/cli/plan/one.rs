//! The plan of one table, in full.

use indicatif::HumanBytes;

use crate::cli::output::count;
use crate::cli::summary;
use crate::model::words::counted;
use crate::ops::plan::Preview;
use crate::policy::Action;
use crate::preflight::Level;

pub fn verb(action: Action) -> &'static str {
    match action {
        Action::Archive => "archive",
        Action::Purge => "purge",
        Action::Copy => "copy",
        Action::Redact => "redact",
    }
}

pub fn level_word(level: Level) -> &'static str {
    match level {
        Level::Refusal => "REFUSED",
        Level::Warning => "warning",
        Level::Note => "note",
        Level::Waived => "waived",
    }
}

pub fn describe(preview: &Preview, shows_sql: bool) -> String {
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
    field("matches", Vec::from_iter(preview.pattern.clone()));
    let left_out = preview.left_out.iter().map(|it| format!("{}, since {}", it.table, it.why));
    field("left out", left_out.collect());
    field("as of", Vec::from_iter(preview.as_of.map(|as_of| as_of.to_string())));
    field("cutoff", Vec::from_iter(preview.cutoff.map(|cutoff| cutoff.to_string())));
    field("through", Vec::from_iter(preview.last_to_go.map(|period| period.to_string())));
    let mut tree = vec![amount(preview, preview.rows, table)];
    branches(preview, table, "", &mut tree);
    field("rows", tree);
    let bytes = preview.bytes.map(|bytes| format!("about {}, with indexes", HumanBytes(bytes)));
    field("bytes", Vec::from_iter(bytes));
    field("periods", Vec::from_iter(summary::periods(&preview.periods)));
    field("kept", Vec::from_iter(summary::kept(&preview.kept)));
    field("index", Vec::from_iter(preview.index.clone()));
    field("windows", preview.windows.clone());
    field("sql", if shows_sql { preview.sql.clone() } else { Vec::new() });
    // These lock the table, so they are shown even without --sql.
    let shown = if shows_sql { preview.partitions.len() } else { 1 };
    for partition in preview.partitions.iter().take(shown) {
        field("drop", partition.sql.clone());
    }
    if let more @ 1.. = preview.partitions.len().saturating_sub(shown) as u64 {
        field("drop", vec![format!("the same for {}", counted(more, "more partition"))]);
    }
    field("grants", preview.grants.clone());
    for finding in &preview.findings {
        field(
            level_word(finding.level),
            [format!("{} [{}]", finding.message, finding.check)]
                .into_iter()
                .chain(finding.remedy.clone())
                .collect(),
        );
    }
    lines.join("\n")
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

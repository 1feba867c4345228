//! Chooses the counters with which each batch checks what it changed, and says what they miss.

use super::references::label;
use super::triggers::Accepted;
use super::waivers;
use crate::db::driver::{Counter, CounterSupport};
use crate::model::error::Result;
use crate::model::schema::{Engine, TableName};
use crate::preflight::context::Checks;
use crate::preflight::family::Resolved;
use crate::preflight::mentions::mentions;
use crate::preflight::{Finding, Level};

const CHECK: &str = waivers::CHANGES;

#[derive(Default)]
pub struct Counters {
    pub counters: Vec<Counter>,
    pub counts_cascades: bool,
}

/// The most that the accepted triggers may do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effects {
    None,
    /// An insert may fire further triggers, or use a temporary table, so it may count as updates.
    Writes,
    Deletes,
}

pub async fn check(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    accepted: Accepted,
    reads_tables: bool,
) -> Result<Counters> {
    if !checks.writes() {
        return Ok(Counters::default());
    }
    if checks.policy.waive.iter().any(|name| name == CHECK) {
        checks.add(Finding::new(CHECK, Level::Waived, unwatched("anything that it changes")));
        return Ok(Counters::default());
    }
    // Such a batch reads its own rows back instead.
    if checks.updates() && accepted != Accepted::None {
        checks.add(Finding::note(CHECK, unwatched("what triggers change in other rows")));
        return Ok(Counters::default());
    }
    let family = &resolved.family;
    let support = checks.driver.counter_support(family).await?;
    let mut code = String::new();
    for table in family.tables().filter(|_| accepted != Accepted::None) {
        code += &checks.driver.delete_trigger_code(&table.name).await?;
        code.push('\n');
    }
    let says = |words: &[&str]| words.iter().any(|word| mentions(&code, word));
    let effects = match accepted {
        Accepted::None => Effects::None,
        Accepted::Unseen if !checks.policy.allow_triggers.is_empty() => Effects::Deletes,
        _ if says(&["delete", "replace", "call"])
            || !says(&["insert", "update", "signal"]) && accepted == Accepted::Named =>
        {
            Effects::Deletes
        }
        _ => Effects::Writes,
    };
    let mut counters = match family.root().engine {
        Engine::Postgres => {
            // A foreign key runs its statement on the referencing table even where no row matches.
            let mut has_triggers = effects != Effects::None;
            for key in resolved.inbound.iter().flatten().filter(|key| key.action.is_some()) {
                has_triggers =
                    has_triggers || checks.driver.has_statement_triggers(&key.from).await?;
            }
            on_postgres(checks, resolved, support, has_triggers.then_some(&code))
        }
        Engine::Mysql | Engine::Mariadb => {
            let has_subquery =
                (0..family.members.len()).any(|it| family.is_reached_by_subquery(it));
            on_mysql(checks, support, effects, reads_tables || has_subquery)
        }
        Engine::Sqlite if effects == Effects::None => everything(Counter::TotalChanges),
        Engine::Sqlite => {
            let what = "what foreign keys and triggers change, since SQLite counts that together with the work of the allowed triggers";
            checks.add(Finding::note(CHECK, unwatched(what)));
            Counters::default()
        }
    };
    // Such a key's own changes are allowed for only roughly, so they could hide a new key's work.
    let mut keys = family.tables().zip(&resolved.inbound);
    counters.counts_cascades &= !keys
        .any(|(table, keys)| keys.iter().any(|key| key.from == table.name && key.action.is_some()));
    Ok(counters)
}

fn everything(counter: Counter) -> Counters {
    Counters { counters: vec![counter], counts_cascades: true }
}

fn unwatched(what: &str) -> String {
    format!("before it commits, a batch does not check {what}")
}

fn on_postgres(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    support: CounterSupport,
    trigger_code: Option<&String>,
) -> Counters {
    if !support.has_statistics {
        let what = "what foreign keys and triggers change, since the server's table statistics are off or hidden";
        let remedy = "Turn track_counts on, and let this account read pg_locks.";
        checks.add(Finding::warning(CHECK, unwatched(what)).remedy(remedy));
        return Counters::default();
    }
    let Some(code) = trigger_code else { return everything(Counter::TableChanges) };
    let family = &resolved.family;
    let referencing = resolved.inbound.iter().flatten().map(|key| &key.from);
    let mut watched: Vec<TableName> = Vec::new();
    for table in family.tables().map(|table| &table.name).chain(referencing) {
        if !watched.contains(table) && !mentions(code, &table.name) {
            watched.push(table.clone());
        }
    }
    let labels: Vec<String> = watched.iter().map(|table| label(family.root(), table)).collect();
    let what = match labels.as_slice() {
        [] => "what it changes".to_owned(),
        labels => format!("inserts, updates, or deletes outside {}", labels.join(", ")),
    };
    checks.add(Finding::note(
        CHECK,
        unwatched(&format!("{what}, since those may be the work of triggers")),
    ));
    let counters = Vec::from_iter((!watched.is_empty()).then_some(Counter::DeletesFrom(watched)));
    Counters { counters, counts_cascades: false }
}

fn on_mysql(
    checks: &mut Checks<'_>,
    support: CounterSupport,
    effects: Effects,
    reads_tables: bool,
) -> Counters {
    // The temporary table of a subquery or a stored function counts among the updates.
    let has_subquery =
        checks.policy.clause.as_ref().is_some_and(|clause| mentions(clause, "select"));
    let counts_updates = effects == Effects::None && !has_subquery && !reads_tables;
    let has_handlers = support.has_exact_handlers && effects < Effects::Deletes;
    let handlers_see_all = has_handlers && counts_updates && support.handlers_see_cascades;
    // The session's own counts come first, since InnoDB's status briefly stops all locking.
    if effects == Effects::None && support.has_undo_count && !handlers_see_all {
        return everything(Counter::UndoRecords);
    }
    let counters = Vec::from_iter(has_handlers.then_some(Counter::Handlers { counts_updates }));
    let counts_cascades = handlers_see_all;
    let by_keys = match (counts_cascades, has_handlers && support.handlers_see_cascades) {
        (true, _) => None,
        (false, true) => Some("what foreign keys set to NULL"),
        (false, false) => Some("what foreign keys change"),
    };
    let by_triggers = match (has_handlers, counts_updates) {
        (true, true) => "what triggers insert",
        (true, false) => "what triggers insert or update",
        (false, _) => "what triggers change",
    };
    let what =
        by_keys.map_or(by_triggers.to_owned(), |by_keys| format!("{by_keys}, or {by_triggers}"));
    checks.add(match by_keys {
        Some(_) if effects == Effects::None => Finding::warning(CHECK, unwatched(&what))
            .remedy("Grant this account PROCESS, and leave innodb_status_output_locks off."),
        _ => Finding::note(CHECK, unwatched(&what)),
    });
    Counters { counters, counts_cascades }
}

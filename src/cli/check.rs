//! `ebbtide check`

use jiff::Timestamp;

use super::globals::Globals;
use super::output;
use crate::model::error::Result;

pub fn execute(globals: &Globals) -> Result<u8> {
    let config = globals.load_offline()?;
    for policy in &config.policies {
        let schedule = policy.schedule.as_ref().map(ToString::to_string);
        let conflicts = crate::preflight::minimums::conflicts_in_file(&config, policy);
        if globals.json {
            let (name, database) = (&policy.name, &policy.database.name);
            output::json_line(
                &serde_json::json!({"policy": name, "database": database, "rule": policy.record(), "schedule": schedule, "conflicts": conflicts, "throttle": policy.throttle.describe()}),
            );
            continue;
        }
        let mut line = format!(
            "{}: {} {} in {}",
            policy.name,
            super::plan::verb(policy.action),
            policy.table,
            policy.database.name
        );
        if let Some((age, cutoff)) = policy.age.as_ref().zip(policy.cutoff(Timestamp::now())?) {
            line += &format!(", {} before {cutoff}", age.column);
        }
        if let Some(from) = &policy.retain_from {
            line += &format!(" and older than the days in {}.{}", from.table, from.days);
        }
        if let Some(newest) = &policy.keep_newest {
            line += &format!(", except the newest {}", newest.rows);
            line.extend(
                (!newest.per.is_empty()).then(|| format!(" per {}", newest.per.join(" and "))),
            );
        }
        line.extend(policy.clause.iter().map(|clause| format!(", where {clause}")));
        line.extend(schedule.map(|schedule| format!(", scheduled {schedule}")));
        line.extend(policy.minimum().map(|it| format!(", kept at least {}", it.describe())));
        output::line(line);
        for conflict in conflicts {
            output::line(format!("  warning: {conflict}. Those rows stay."));
        }
    }
    for block in config.subjects.iter().filter(|_| !globals.json) {
        let (policy, verb) =
            (&block.policy, if block.rules.is_empty() { "delete from" } else { "redact" });
        output::line(format!(
            "subject {}: {verb} {} in {}, by {}",
            block.kind, policy.table, policy.database.name, block.column
        ));
    }
    if !globals.json {
        output::line(format!(
            "{} is valid. `ebbtide plan` checks it against the databases.",
            config.path.display()
        ));
    }
    Ok(0)
}

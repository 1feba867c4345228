//! Whether a PostgreSQL table with a key may be walked by its rows' physical positions.

use crate::db::source::count_backward_steps;
use crate::db::{PositionUse, Selection};
use crate::model::error::{Kind, Result};
use crate::model::schema::Engine;
use crate::preflight::context::Checks;
use crate::preflight::finding::Finding;

const SAMPLED_KEYS: usize = 4_000;

/// Positions only steer the walk. A row is still known by its key and checked by its digest.
pub async fn choose(checks: &mut Checks<'_>, selection: &Selection) -> Result<PositionUse> {
    let (family, root) = (&selection.family, selection.family.root());
    // An update moves a row, so a walk that leaves its rows behind could miss one or meet it twice.
    let is_plain = root.engine == Engine::Postgres
        && checks.policy.action.removes_rows()
        && selection.allows_ranges()
        && selection.newest.is_none()
        && family.keyless().is_none()
        && !family.has_children();
    if !is_plain
        || checks.properties(&root.name).await?.is_partitioned
        || checks.driver.pages(&root.name).await?.is_none()
    {
        return Ok(PositionUse::Never);
    }
    let sampled = if selection.age_index.is_some() { 0 } else { SAMPLED_KEYS };
    let backward_steps = match count_backward_steps(checks.driver, selection, sampled).await {
        // A grant on columns does not cover the position.
        Err(error) if error.kind == Kind::Denied => return Ok(PositionUse::Never),
        steps => steps? as usize,
    };
    if backward_steps * 4 < SAMPLED_KEYS {
        return Ok(PositionUse::WhereDense);
    }
    let message =
        format!("the keys of {} are scattered, so it is read in its physical order", root.label);
    checks.add(Finding::note("key", message));
    Ok(PositionUse::Always)
}

//! Finding a range in which expired rows lie close together, so that they can go without being looked up.

use std::ops::Bound;

use super::session::Session;
use super::traits::Reader;
use crate::db::selection::PositionUse;
use crate::db::sql::{Order, Range};
use crate::model::error::Result;
use crate::model::row::Key;

/// How many of the oldest and of the youngest expired rows show where the expired rows lie.
const SAMPLE: usize = 1_000;
/// A stretch counts as dense while at least one row in this many is removable.
pub const SPARSE: usize = 4;
/// Reading every page costs less than looking each row up, from this many expired rows a page.
const ROWS_PER_PAGE: u64 = 2;

pub async fn dense_range(session: &mut Session) -> Result<Option<Range>> {
    let selection = session.sql.selection.clone();
    if selection.age_index.is_none() || selection.family.is_walked_by_index() {
        return Ok(None);
    }
    let is_keyless = selection.family.is_walked_by_position();
    let stand_in = if is_keyless { Order::Position } else { Order::Key };
    if let Some(range) = around_samples(session, stand_in).await? {
        return Ok(Some(Range { order: Order::Key, ..range }));
    }
    if selection.positions != PositionUse::Never {
        if let Some(range) = around_samples(session, Order::Position).await? {
            return Ok(Some(range));
        }
        let expired = session.estimate().await?.unwrap_or_default();
        return range_of_positions(session, expired).await;
    }
    // The expired rows may be spread evenly, and these tables are stored in the order of the walk.
    if is_keyless || session.sql.dialect.engine().speaks_mysql() {
        let whole = Range::whole(Order::Key);
        if session.count(&whole, SAMPLE * SPARSE).await?.removable >= SAMPLE as u64 {
            return Ok(session.last_key().await?.map(|end| Range { end: Some(end), ..whole }));
        }
    }
    Ok(None)
}

pub async fn range_of_positions(session: &mut Session, expired: u64) -> Result<Option<Range>> {
    if session.sql.selection.positions == PositionUse::Never || expired < SAMPLE as u64 {
        return Ok(None);
    }
    let (pages, end) = session.extent().await?;
    let whole = Range { end: Some(end), ..Range::whole(Order::Position) };
    Ok((expired >= ROWS_PER_PAGE * u64::from(pages)).then_some(whole))
}

/// From the oldest expired rows to the youngest, if the oldest lie close together in this order.
async fn around_samples(session: &mut Session, order: Order) -> Result<Option<Range>> {
    let Some(first) = sampled(session, order, false, false).await? else { return Ok(None) };
    let end = sampled(session, order, false, true).await?;
    let oldest = Range { order, start: Bound::Included(first), end };
    if session.boundary(&oldest, SAMPLE * SPARSE).await?.is_some() {
        return Ok(None);
    }
    Ok(sampled(session, order, true, true).await?.map(|end| Range { end: Some(end), ..oldest }))
}

async fn sampled(
    session: &mut Session,
    order: Order,
    youngest: bool,
    last: bool,
) -> Result<Option<Key>> {
    session.driver.fetch_key(&session.sql.sampled_key(order, SAMPLE, youngest, last)?).await
}

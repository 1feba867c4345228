//! Statements on the rows of one person, which go by the index on the column that names them.

use super::builder::SqlBuilder;
use super::held::hold_test;
use super::predicate::Predicate;
use super::range::{Order, Range};
use super::terms::all_columns;
use crate::db::dialect::Query;
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::Condition;
use crate::model::selector::{Hold, Selector};

impl SqlBuilder {
    pub(super) fn selected_by(&self, selector: &Selector) -> Result<String> {
        let hold = Hold { selector: selector.clone(), ..Hold::default() };
        hold_test(&*self.dialect, self.selection.family.root(), &self.root, &hold)
    }

    /// The range's rows that the selector and the condition take, expired or not.
    pub fn matching_rows(
        &self,
        range: &Range,
        selector: &Selector,
        condition: Option<&Condition>,
    ) -> Result<Query<'_>> {
        let (within, test) = (self.keys(Order::Key).within(range), self.selected_by(selector)?);
        let condition =
            condition.map(|it| format!(" AND {}", it.on(&self.root))).unwrap_or_default();
        let named = all_columns(&*self.dialect, None, self.selection.family.root());
        Ok(self
            .dialect
            .select(&named, &format!("{} WHERE {within} AND {test}{condition}", self.from)))
    }

    /// One column of the range's rows.
    pub fn column_values(&self, range: &Range, column: usize) -> Query<'_> {
        let named = all_columns(&*self.dialect, None, self.selection.family.root());
        let within = self.keys(Order::Key).within(range);
        self.dialect.select(&named[column..=column], &format!("{} WHERE {within}", self.from))
    }

    /// Those of the keys whose families the holds or minimums keep. `None` if there are none.
    pub fn held_among(&self, keys: &Rows, holds: &[Vec<Hold>]) -> Result<Option<Query<'_>>> {
        let predicate =
            Predicate::new(&*self.dialect, &self.selection, None, holds, None, &self.days_in_use)?;
        let own = self.keys(Order::Key);
        let tests = Vec::from_iter(predicate.held.into_iter().chain(predicate.too_young));
        Ok((!tests.is_empty()).then(|| {
            let (among, kept) = (own.among(keys), tests.join(" OR "));
            own.select(&format!("{} WHERE {among} AND ({kept})", self.from))
        }))
    }

    /// Makes only the selector's rows removable, until the next [`Self::set_scope`].
    pub fn restrict(&mut self, selector: &Selector) -> Result<()> {
        let test = self.selected_by(selector)?;
        if let Some(predicate) = &mut self.predicate {
            let clause =
                predicate.clause.take().map(|clause| format!("{clause} AND ")).unwrap_or_default();
            (predicate.clause, predicate.is_stable) = (Some(format!("{clause}({test})")), false);
        }
        Ok(())
    }
}

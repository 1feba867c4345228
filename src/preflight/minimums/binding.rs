//! One minimum, as it bears on one table.

use jiff::Timestamp;

use crate::archive::{MinimumRecord, Why};
use crate::model::error::{Error, Result};
use crate::model::schema::{Condition, Join, Table};
use crate::model::selector::{Hold, Rounding, Selector};
use crate::policy::Minimum;

#[derive(Clone, Debug)]
pub struct Binding {
    pub minimum: Minimum,
    /// The table that has the age.
    pub root: String,
    /// Whether the policy file has it. Otherwise only the archive does.
    pub is_declared: bool,
    /// The way up to that table, as in a hold. `None` for a child whose parent cannot be found.
    pub(super) ancestors: Option<Vec<(Join, Table)>>,
    conditions: Vec<(usize, Condition)>,
}

impl Binding {
    /// On the table at this position of the record's family.
    pub(super) fn of(record: &MinimumRecord, position: usize, is_declared: bool) -> Self {
        let (members, mut ancestors, mut conditions) = (&record.family.members, vec![], vec![]);
        let mut link = &members[position];
        while let Some(parent) = link.parent.and_then(|parent| members.get(parent)) {
            conditions.extend(link.condition.clone().map(|it| (ancestors.len(), it)));
            ancestors.push((link.join.clone(), parent.table.clone()));
            link = parent;
        }
        let (minimum, root) = (record.rule.clone(), record.family.root().label.clone());
        Self { minimum, root, is_declared, ancestors: Some(ancestors), conditions }
    }

    /// From the policy file alone, where no catalog gave the joins.
    pub(super) fn by_name(minimum: Minimum, root: &str, is_root: bool) -> Self {
        let (root, ancestors) = (root.to_owned(), is_root.then(Vec::new));
        Self { minimum, root, is_declared: true, ancestors, conditions: Vec::new() }
    }

    /// Whether the age is a column of the bound table itself.
    pub fn is_direct(&self) -> bool {
        self.ancestors.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn why(&self) -> Why {
        Why::Minimum { policy: self.minimum.policy.clone(), period: self.minimum.describe() }
    }

    /// The rows that are too young at this time, and those whose age cannot be read.
    pub fn hold(&self, now: Timestamp) -> Result<Hold> {
        let id = format!("{} of policy {}", Hold::MINIMUM, self.minimum.policy);
        let Some(ancestors) = self.ancestors.clone() else {
            let message =
                format!("{id} binds the children of {}, and their join is not known", self.root);
            return Err(Error::refused(message).advise(
                "Nothing was changed. Reach them through that table's `children`, or see what \
                 `ebbtide plan` says of that policy. If its table is gone for good, remove the \
                 key and run `ebbtide approve`.",
            ));
        };
        let selector = Selector { since: Some(self.minimum.cutoff(now)?), ..Selector::default() };
        Ok(Hold {
            id,
            selector: selector.rounded(Rounding::Outward),
            age: Some(self.minimum.age.clone()),
            ancestors,
            conditions: self.conditions.clone(),
        })
    }
}

//! The policies that a command's arguments mean.

use std::collections::HashSet;
use std::sync::Arc;

use glob::Pattern;

use super::pattern::TablePattern;
use super::set::MatchState;
use crate::model::error::{Error, Result};
use crate::policy::document::{shown, unknown};
use crate::policy::{Config, Policy};

impl Config {
    /// The named policies on each of their tables and databases, or all of them if none is named.
    /// A table that is gone is among them for as long as it has an archive.
    pub fn select(&self, names: &[String]) -> Result<Vec<Arc<Policy>>> {
        let place = |it: &Policy| (it.section_name().to_owned(), it.database.name.clone());
        let archived = self.policies.iter().filter(|it| {
            matches!(it.state(), Some(MatchState::Gone { .. } | MatchState::Unconfirmed { .. }))
        });
        let archived: HashSet<_> = archived.map(|policy| place(policy)).collect();
        let mut policies = self.named(names)?;
        policies.retain(|policy| match policy.state() {
            Some(MatchState::MinimumOnly { .. }) => names.contains(&policy.name),
            Some(state) if state.is_stand_in() => !archived.contains(&place(policy)),
            _ => true,
        });
        Ok(policies)
    }

    /// The same for work on the tables themselves, in the order in which they run. Patterns that
    /// gave no table are there as one policy, which is refused.
    pub fn select_to_run(&self, names: &[String]) -> Result<Vec<Arc<Policy>>> {
        let mut policies = self.named(names)?;
        policies.retain(|policy| match policy.state() {
            Some(MatchState::MinimumOnly { .. } | MatchState::Gone { .. }) => {
                names.contains(&policy.name)
            }
            Some(MatchState::Unconfirmed { .. }) => false,
            _ => true,
        });
        Ok(policies)
    }

    fn named(&self, names: &[String]) -> Result<Vec<Arc<Policy>>> {
        let mut is_wanted = vec![names.is_empty(); self.policies.len()];
        for typed in names {
            let is_called = |it: &Policy| it.name == *typed || it.section_name() == typed;
            let is_pattern = TablePattern::has_wildcard(typed)
                && !self.policies.iter().any(|policy| is_called(policy));
            let pattern = Pattern::new(typed).ok().filter(|_| is_pattern);
            let fits = |policy: &Policy| {
                let names = [&*policy.name, policy.section_name()];
                // Any of its tables may be meant, while nobody knows what they are.
                let may_be_meant = policy.state() == Some(&MatchState::Unlisted)
                    && typed.starts_with(&format!("{}/", policy.name));
                is_called(policy)
                    || policy.matched.is_some() && typed.strip_suffix("/*") == Some(&policy.name)
                    || may_be_meant
                    || pattern.as_ref().is_some_and(|it| names.iter().any(|name| it.matches(name)))
            };
            let mut is_known = false;
            for (policy, is_wanted) in self.policies.iter().zip(&mut is_wanted) {
                if fits(policy) {
                    (*is_wanted, is_known) = (true, true);
                }
            }
            if !is_known {
                return Err(self.no_such_policy(typed).during(self.path.display()));
            }
        }
        let wanted = self.policies.iter().zip(is_wanted).filter(|(_, is_wanted)| *is_wanted);
        Ok(wanted.map(|(policy, _)| policy.clone()).collect())
    }

    fn no_such_policy(&self, typed: &str) -> Error {
        let all = self.policies.iter();
        let error = match typed.contains('/') {
            true => unknown("policy", typed, all.map(|policy| &*policy.name)),
            false => unknown("policy", typed, all.map(|policy| policy.section_name())),
        };
        match TablePattern::has_wildcard(typed) {
            true => Error { message: format!("no policy matches {}", shown(typed)), ..error },
            false => error,
        }
    }
}

//! What each view is called, and which tables it covers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::model::error::{Error, Result};
use crate::model::schema::Table;

/// A table of one database that has archived rows, or live ones that a query asks for.
#[derive(Clone)]
pub struct KnownTable {
    pub database: String,
    /// Its newest definition.
    pub table: Arc<Table>,
    /// Tables of the same name that share a policy are shards of one table.
    pub policies: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Relation {
    /// A schema, if it has one, and a name.
    pub name: Vec<String>,
    aliases: Vec<Vec<String>>,
    /// Several for a sharded table.
    pub tables: Vec<KnownTable>,
}

pub fn relations(known: &[KnownTable]) -> Vec<Relation> {
    let mut by_label: BTreeMap<&str, Vec<&KnownTable>> = BTreeMap::new();
    known.iter().for_each(|one| by_label.entry(&one.table.label).or_default().push(one));
    let mut relations = Vec::new();
    for (label, tables) in by_label {
        let name = &tables[0].table.name;
        let qualified = vec![name.schema.clone(), name.name.clone()];
        let plain = if label == name.name { vec![label.to_owned()] } else { qualified.clone() };
        let spellings =
            vec![plain.clone(), qualified, vec![label.to_owned()], vec![name.name.clone()]];
        let is_shared = |policy| tables.iter().all(|one| one.policies.contains(policy));
        let is_one_table = tables.len() == 1 || tables[0].policies.iter().any(is_shared);
        for one in &tables {
            let full = vec![format!("{}/{label}", one.database)];
            let mut aliases = vec![full.clone(), vec![one.database.clone(), label.to_owned()]];
            if tables.len() == 1 || !is_one_table {
                aliases.extend(spellings.clone());
            }
            let name = if tables.len() == 1 { plain.clone() } else { full };
            relations.push(Relation { name, aliases, tables: vec![(*one).clone()] });
        }
        if tables.len() > 1 && is_one_table {
            let tables = tables.into_iter().cloned().collect();
            relations.push(Relation { name: plain, aliases: spellings, tables });
        }
    }
    // DuckDB and Spark ignore letter case. Of two such names, the one in lower case stays.
    relations.sort_by_key(|it| (folded(&it.name), std::cmp::Reverse(it.name.clone())));
    let mut taken = HashSet::new();
    for relation in &mut relations {
        let Some(last) = relation.name.pop() else { continue };
        let with = |last: &str| folded(&[&relation.name[..], &[last.to_owned()]].concat());
        let last = free_name(&last, |last| !taken.insert(with(last)));
        relation.name.push(last);
    }
    relations
}

/// The name itself, or the first of `NAME_2`, `NAME_3` and so on that is not taken.
pub fn free_name(name: &str, mut is_taken: impl FnMut(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let mut names = std::iter::once(name.to_owned()).chain(numbered);
    names.find(|name| !name.is_empty() && !is_taken(name)).unwrap_or_default()
}

/// A name as DuckDB compares it. Its default schema is `main`.
pub fn folded(name: &[String]) -> Vec<String> {
    let mut parts: Vec<_> = name.iter().map(|part| part.to_lowercase()).collect();
    if parts.len() == 2 && parts[0] == "main" {
        parts.remove(0);
    }
    parts
}

/// The relations that a spelling can mean. An exact spelling wins over one in another letter case.
pub fn candidates<'a>(relations: &'a [Relation], spelling: &[String]) -> Vec<&'a Relation> {
    let lower = |name: &[String]| name.iter().map(|part| part.to_lowercase()).collect::<Vec<_>>();
    let tests: [&dyn Fn(&Relation) -> bool; 4] = [
        &|it| it.name == spelling,
        &|it| it.aliases.iter().any(|alias| alias == spelling),
        &|it| lower(&it.name) == lower(spelling),
        &|it| it.aliases.iter().any(|alias| lower(alias) == lower(spelling)),
    ];
    let matching = tests.iter().map(|test| relations.iter().filter(|it| test(it)).collect());
    matching.into_iter().find(|found: &Vec<_>| !found.is_empty()).unwrap_or_default()
}

/// The relations that a query names, each under the name that the query uses. Other names are left
/// to DuckDB.
pub fn resolve(relations: &[Relation], spellings: &[Vec<String>]) -> Result<Vec<Relation>> {
    let mut resolved: Vec<(&[String], &Relation)> = Vec::new();
    for spelling in spellings {
        let mut found = candidates(relations, spelling);
        let earlier = resolved.iter().find(|(name, _)| folded(name) == folded(spelling));
        let earlier = earlier.map(|(_, relation)| *relation);
        found.extend(earlier.filter(|it| found.iter().all(|other| other.name != it.name)));
        match found[..] {
            [relation] if earlier.is_none() => resolved.push((spelling, relation)),
            [] | [_] => {}
            _ => {
                let message = format!("{} can mean several tables", spelling.join("."));
                return Err(Error::refused(message).advise(format!("Name one: {}", listed(found))));
            }
        }
    }
    let renamed =
        |(name, it): (&[String], &Relation)| Relation { name: name.to_vec(), ..it.clone() };
    Ok(resolved.into_iter().map(renamed).collect())
}

/// The names as a query has to spell them.
pub fn listed<'a>(relations: impl IntoIterator<Item = &'a Relation>) -> String {
    let spelt = |part: &String| match part.chars().all(|it| it.is_alphanumeric() || it == '_') {
        true => part.clone(),
        false => format!("\"{}\"", part.replace('"', "\"\"")),
    };
    let name = |it: &Relation| it.name.iter().map(spelt).collect::<Vec<_>>().join(".");
    relations.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

//! How an engine spells names, values and conditions.

use jiff::Timestamp;

use super::age::{self, AgeTests};
use super::syntax::Syntax;
use crate::model::error::Result;
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, TableName};
use crate::model::selector::age_column::Age;

/// A statement whose result is [`Dialect::select_list`] of these columns.
pub struct Query<'a> {
    pub sql: String,
    pub columns: Vec<&'a Column>,
}

impl<'a> Query<'a> {
    pub fn new(sql: String, named: &[(String, &'a Column)]) -> Self {
        Self { sql, columns: named.iter().map(|(_, column)| *column).collect() }
    }
}

/// Nothing here needs a connection.
pub trait Dialect: Send + Sync {
    fn engine(&self) -> Engine;

    /// The length in bytes at which the server silently cuts a name.
    fn cuts_names_at(&self) -> Option<usize>;

    fn syntax(&self) -> &'static Syntax;

    /// Quotes an identifier.
    fn name(&self, name: &str) -> String;

    /// Quotes a table with its schema.
    fn table(&self, name: &TableName) -> String;

    /// Quotes a string, whatever the server's escaping mode.
    fn text(&self, text: &str) -> String;

    /// Spells a comparison such as `=` or `<`, so that it is the one of the column's own type.
    fn operator(&self, column: &Column, sign: &str) -> String {
        match &column.operator_schema {
            Some(schema) => format!("OPERATOR({}.{sign})", self.name(schema)),
            None => sign.to_owned(),
        }
    }

    /// What to SELECT or RETURN for a [`Query`]. Each column comes with its quoted,
    /// perhaps qualified, name. No result column is named after a source column by an alias.
    fn select_list(&self, columns: &[(String, &Column)]) -> String;

    /// `from` is all that follows the word FROM.
    fn select<'a>(&self, named: &[(String, &'a Column)], from: &str) -> Query<'a> {
        Query::new(format!("SELECT {} FROM {from}", self.select_list(named)), named)
    }

    /// Appends a literal that equals the value, and compares with the column in the index's order.
    fn literal(&self, column: &Column, value: Value<'_>, out: &mut String);

    /// A condition that the column equals one of the values, as a person typed them.
    fn matches(&self, quoted: &str, column: &Column, values: &[String]) -> Result<String>;

    /// Whether the server parses this column's text, and so takes several spellings of one value.
    fn parses_text(&self, column: &Column) -> bool;

    fn age(&self, quoted: &str, column: &Column, age: &Age, at: Timestamp) -> Result<AgeTests> {
        age::tests(self.engine(), quoted, column, age, at)
    }
}

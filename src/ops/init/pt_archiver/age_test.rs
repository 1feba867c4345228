//! Finds a plain test of a row's age in `--where`. The policy never takes a row that the test
//! would have left.

use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::policy::Retention;

#[derive(Debug, PartialEq)]
pub struct AgeTest {
    pub column: String,
    pub is_unix: bool,
    pub retain: String,
    /// The test counted from midnight, so `retain` has one day more.
    pub is_from_midnight: bool,
    /// The other conditions, as they were written.
    pub rest: Option<String>,
}

/// A moment that lies some period before now.
#[derive(Default)]
struct Moment {
    period: Option<(u64, &'static str)>,
    is_unix: bool,
    is_from_midnight: bool,
}

pub fn find(clause: &str) -> Option<AgeTest> {
    let mut terms = conjuncts(clause)?;
    let (position, test) = terms.iter().enumerate().find_map(|(at, it)| Some((at, read(it)?)))?;
    terms.remove(position);
    Some(AgeTest { rest: (!terms.is_empty()).then(|| terms.join(" AND ")), ..test })
}

/// Splits at each AND outside quotes and brackets. `None` unless the whole is their conjunction.
fn conjuncts(clause: &str) -> Option<Vec<&str>> {
    let (mut terms, mut start, mut depth) = (Vec::new(), 0, 0);
    let (mut quote, mut is_escaped, mut word) = (None, false, 0);
    for (at, letter) in clause.char_indices().chain([(clause.len(), ' ')]) {
        if let Some(open) = quote {
            quote = quote.filter(|_| is_escaped || letter != open);
            is_escaped = !is_escaped && letter == '\\' && open != '`';
        } else if letter.is_alphanumeric() || "_.$".contains(letter) {
            continue;
        } else {
            match clause[word..at].to_lowercase().as_str() {
                "and" if depth == 0 => {
                    terms.push(clause[std::mem::replace(&mut start, at)..word].trim())
                }
                "or" | "xor" | "between" | "case" if depth == 0 => return None,
                _ => {}
            }
            match letter {
                '\'' | '"' | '`' => quote = Some(letter),
                '(' => depth += 1,
                ')' => depth -= 1,
                '|' | '&' if depth == 0 => return None,
                _ => {}
            }
        }
        word = at + letter.len_utf8();
    }
    terms.push(clause[start..].trim());
    Some(terms)
}

fn read(term: &str) -> Option<AgeTest> {
    let mut parser = Parser::new(&MySqlDialect {}).try_with_sql(term).ok()?;
    let whole = parser.parse_expr().ok().filter(|_| parser.peek_token().token == Token::EOF)?;
    let (column, limit) = match bare(&whole) {
        Expr::BinaryOp { left, op: BinaryOperator::Lt | BinaryOperator::LtEq, right } => {
            (left, right)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Gt | BinaryOperator::GtEq, right } => {
            (right, left)
        }
        _ => return None,
    };
    let Expr::Identifier(column) = bare(column) else { return None };
    let Moment { period, is_unix, is_from_midnight } = moment(limit)?;
    let retain = match (period?, is_from_midnight) {
        ((days, "days"), true) => format!("{} days", days.checked_add(1)?),
        ((count, unit), true) => format!("{count} {unit} 1 day"),
        ((count, unit), false) => format!("{count} {unit}"),
    };
    let retain = Retention::parse(&retain).ok()?.to_string();
    Some(AgeTest { column: column.value.clone(), is_unix, retain, is_from_midnight, rest: None })
}

fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Nested(inner) => bare(inner),
        other => other,
    }
}

fn moment(expression: &Expr) -> Option<Moment> {
    let (name, arguments) = match bare(expression) {
        Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => return earlier(left, right),
        Expr::Identifier(name) if name.quote_style.is_none() && name.value.contains('_') => {
            (name.value.clone(), Vec::new())
        }
        Expr::Function(call) => (call.name.to_string(), arguments_of(&call.args)?),
        _ => return None,
    };
    match (name.to_lowercase().as_str(), &arguments[..]) {
        ("now" | "sysdate" | "current_timestamp" | "utc_timestamp", []) => Some(Moment::default()),
        ("curdate" | "current_date" | "utc_date", []) => {
            Some(Moment { is_from_midnight: true, ..Moment::default() })
        }
        ("unix_timestamp", []) => Some(Moment { is_unix: true, ..Moment::default() }),
        ("unix_timestamp", [inner]) => {
            moment(inner).filter(|it| !it.is_unix).map(|it| Moment { is_unix: true, ..it })
        }
        ("date_sub" | "subdate", [start, period]) => earlier(start, period),
        _ => None,
    }
}

fn arguments_of(arguments: &FunctionArguments) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = arguments else {
        return matches!(arguments, FunctionArguments::None).then(Vec::new);
    };
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expression)) => Some(expression),
        _ => None,
    };
    list.args.iter().map(plain).collect()
}

fn earlier(start: &Expr, by: &Expr) -> Option<Moment> {
    let start = moment(start).filter(|start| start.period.is_none())?;
    let period = match bare(by) {
        Expr::Interval(interval) if !start.is_unix && interval.last_field.is_none() => {
            let unit = interval.leading_field.as_ref()?.to_string().to_lowercase();
            let units = ["years", "months", "weeks", "days", "hours", "minutes", "seconds"];
            (
                number(&interval.value)?,
                units.into_iter().find(|it| it.strip_suffix('s') == Some(&unit))?,
            )
        }
        seconds if start.is_unix => match number(seconds)? {
            seconds if seconds % 86_400 == 0 => (seconds / 86_400, "days"),
            seconds => (seconds, "seconds"),
        },
        _ => return None,
    };
    Some(Moment { period: Some(period), ..start })
}

/// A whole number, or a product of such.
fn number(expression: &Expr) -> Option<u64> {
    match bare(expression) {
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
            number(left)?.checked_mul(number(right)?)
        }
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) | Value::SingleQuotedString(digits) => digits.parse().ok(),
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_test_gives_its_period_and_leaves_the_rest_as_written() {
        for (clause, retain, is_unix, rest) in [
            ("at < NOW() - INTERVAL 90 DAY", "90 days", false, None),
            ("(`at` <= date_sub(now(), interval '1' year))", "1 year", false, None),
            ("CURRENT_TIMESTAMP - INTERVAL 6 MONTH > at", "6 months", false, None),
            ("at < CURDATE() - INTERVAL 30 DAY", "31 days", false, None),
            ("at < CURRENT_DATE - INTERVAL 1 MONTH", "1 month 1 day", false, None),
            ("at < UNIX_TIMESTAMP() - 86400 * 7", "7 days", true, None),
            ("at < UNIX_TIMESTAMP(NOW() - INTERVAL 2 WEEK)", "2 weeks", true, None),
            (
                r"a = 'x\' or y' and at<now()-interval 1 hour AND (b OR c)",
                "1 hour",
                false,
                Some(r"a = 'x\' or y' AND (b OR c)"),
            ),
        ] {
            let test = find(clause).unwrap_or_else(|| panic!("{clause}"));
            let found = (&*test.column, &*test.retain, test.is_unix, test.rest.as_deref());
            assert_eq!(found, ("at", retain, is_unix, rest), "{clause}");
        }
    }

    #[test]
    fn anything_else_stays_a_clause() {
        for clause in [
            "at > NOW() - INTERVAL 90 DAY",
            "at < NOW() + INTERVAL 90 DAY",
            "at < NOW()",
            "at < NOW() - 90",
            "at < NOW() - INTERVAL 0 DAY",
            "at < NOW() - INTERVAL 1.5 DAY",
            "at < NOW() - INTERVAL 1 DAY - INTERVAL 1 YEAR",
            "at < NOW() - INTERVAL days DAY",
            "at < NOW() - INTERVAL '1 2' DAY_HOUR",
            "at < now - INTERVAL 1 DAY",
            "NOT at < NOW() - INTERVAL 1 DAY",
            "DATE(at) < NOW() - INTERVAL 1 DAY",
            "done OR a AND at < NOW() - INTERVAL 1 DAY",
            "done || a AND at < NOW() - INTERVAL 1 DAY",
            "a BETWEEN 1 AND at < NOW() - INTERVAL 1 DAY",
        ] {
            assert_eq!(find(clause), None, "{clause}");
        }
    }
}

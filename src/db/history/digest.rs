//! A row's digest in a server's table. Ledgers and receipts store it, so it never changes.

use std::fmt::Write;

use crate::model::row::{Digest, Row, Value};

/// Integers and decimals count as their shortest text, which a wider column does not change.
pub(super) fn by_value(row: Row<'_>) -> Digest {
    let (mut plain, mut number) = (Vec::with_capacity(row.0.len() + 32), String::new());
    for cell in row.cells() {
        let value = match Value::number_in(cell) {
            Some(Value::Decimal(mut digits, mut scale)) => {
                while scale > 0 && digits % 10 == 0 {
                    (digits, scale) = (digits / 10, scale - 1);
                }
                Value::Decimal(digits, scale)
            }
            Some(integer) => integer,
            None => {
                plain.extend_from_slice(cell);
                continue;
            }
        };
        number.clear();
        let _ = write!(number, "{value}");
        Value::Text(&number).encode(&mut plain);
    }
    Row(&plain).digest()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(values: &[Value<'_>]) -> Digest {
        let mut row = Vec::new();
        values.iter().for_each(|value| value.encode(&mut row));
        by_value(Row(&row))
    }

    #[test]
    fn numbers_count_as_their_shortest_text() {
        let values = [Value::Int(7), Value::Decimal(-500, 4), Value::Null, Value::Date(1)];
        let wider = [Value::Decimal(700, 2), Value::Decimal(-5, 2), Value::Null, Value::Date(1)];
        let stored = Row(b"\x09\x01\0\0\x007\x09\x05\0\0\0-0.05\0\x06\x01\0\0\0").digest();
        assert_eq!([digest(&values), digest(&wider)], [stored; 2]);
    }
}

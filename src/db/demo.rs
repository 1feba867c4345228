//! The demo's database.

use super::connect::connect;
use super::driver::Role;
use crate::model::error::Result;
use crate::policy::Endpoint;

/// 50,000 orders over five years, with one to three items each.
const STATEMENTS: [&str; 6] = [
    "CREATE TABLE orders (
       id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, status TEXT NOT NULL,
       total_cents INTEGER NOT NULL, created_at TEXT NOT NULL)",
    "CREATE TABLE order_items (
       id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
       sku TEXT NOT NULL, quantity INTEGER NOT NULL)",
    "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 50000)
     INSERT INTO orders
     SELECT n, 1 + n * 7919 % 5000, iif(n % 17 = 0, 'refunded', 'delivered'), 500 + n * 104729 % 20000,
            strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-5 years', '+' || (n * 3150) || ' seconds')
     FROM numbers",
    "INSERT INTO order_items (order_id, sku, quantity)
     SELECT id, printf('SKU-%04d', id * column1 * 31 % 900), column1
     FROM orders CROSS JOIN (VALUES (1), (2), (3)) WHERE column1 <= 1 + id % 3",
    "CREATE INDEX orders_created ON orders (created_at)",
    "CREATE INDEX order_items_order ON order_items (order_id)",
];

/// Fills an empty SQLite database.
pub async fn fill_sample(endpoint: &Endpoint) -> Result<()> {
    let mut driver = connect(endpoint, Role::Write).await?;
    driver.execute("PRAGMA journal_mode = WAL").await?;
    for statement in STATEMENTS {
        driver.execute(statement).await?;
    }
    driver.close().await;
    Ok(())
}

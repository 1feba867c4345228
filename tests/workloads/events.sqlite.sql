-- Reference workload for SQLite: sqlite3 -cmd '.parameter set :rows 1000000' events.db < events.sqlite.sql
-- About 220 bytes a row, two secondary indexes. The older half is past a 90-day retention.
DROP TABLE IF EXISTS events;
CREATE TABLE events (
  id         INTEGER NOT NULL PRIMARY KEY,
  account_id INTEGER NOT NULL,
  kind       TEXT    NOT NULL,
  amount     REAL    NOT NULL,
  score      REAL,
  payload    TEXT    NOT NULL,
  created_at TEXT    NOT NULL
);
WITH RECURSIVE numbers (n) AS (SELECT 1 WHERE :rows > 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows)
INSERT INTO events
SELECT n, n * 7919 % 50000,
       CASE n % 4 WHEN 0 THEN 'login' WHEN 1 THEN 'view' WHEN 2 THEN 'purchase' ELSE 'refund' END,
       n % 100000 / 100.0, CASE WHEN n % 10 <> 0 THEN n / 7.0 END,
       printf('{"request":"%08x%08x%08x%08x","path":"/api/v2/orders/%d', n * 2654435761 % 4294967291,
              n * 2246822519 % 4294967279, n * 3266489917 % 4294967231, n * 668265263 % 4294967197, n % 9973)
         || '","agent":"Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/128.0","status":200}',
       strftime('%Y-%m-%d %H:%M:%f', 'now', 'start of day',
                CASE WHEN n <= :rows / 2 THEN '-400 days' ELSE '-60 days' END, (n / 10.0) || ' seconds')
FROM numbers;
CREATE INDEX events_account ON events (account_id);
CREATE INDEX events_created ON events (created_at);
ANALYZE events;

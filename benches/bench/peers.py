"""What people use today."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .lab import Table
from .measure import Result, check, timed
from .servers import Mysql

BULK = ["--bulk-delete", "--limit", "1000", "--commit-each", "--no-check-charset"]


def one_delete(table: Table) -> str:
    return f"DELETE FROM events WHERE id <= {table.expired}"


def limit_loop(table: Table) -> str:
    """The usual purge on PostgreSQL."""
    return f"""DO $$ BEGIN LOOP
        DELETE FROM events WHERE id IN (SELECT id FROM events WHERE {table.is_expired()} LIMIT 1000);
        EXIT WHEN NOT FOUND;
        COMMIT;
    END LOOP; END $$"""


# What the second read selects, for each row.
SECOND_READS = {
    "the whole row": "*",
    "a 32-bit checksum": "CRC32(CONCAT_WS(',', id, account_id, kind, amount, score, payload, created_at))",
    "nothing": "COUNT(*)",
}


def bare_statements(table: Table, second_read: str, batch: int = 3000) -> Result:
    """What any checked archive must ask of MySQL: read, read under lock, delete.

    Two of the engine's own clients send it and keep nothing, so this is the server's limit.
    """

    def session(first: int) -> Result:
        script = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"
        for start in range(first, table.expired, 2 * batch):
            end = min(start + batch, table.expired)
            rows = f"FROM events WHERE id > {start} AND id <= {end} AND {table.is_expired()}"
            rows += f" ORDER BY id LIMIT {end - start}"
            script += f"SELECT * {rows}; BEGIN; SELECT {second_read} {rows} FOR UPDATE; DELETE {rows}; COMMIT;\n"
        discarding = ["sh", "-c", 'exec "$@" >/dev/null', "sh"]
        return timed([*discarding, *table.engine.client("work"), "--raw"], script)

    with ThreadPoolExecutor() as pool:
        return max(pool.map(session, [0, batch]), key=lambda result: result.seconds)


def pt_archiver(table: Table, *options: object) -> Result:
    assert isinstance(table.engine, Mysql)
    job = ["--source", table.engine.dsn(), "--where", table.is_expired()]
    return timed(["pt-archiver", "--no-version-check", *job, *BULK, *options])


def writing(file: Path, rows: int, work: Callable[[], Result]) -> Callable[[], Result]:
    """Checks that the work writes a line for each row."""

    def checked() -> Result:
        result = work()
        with file.open("rb") as text:
            lines = sum(block.count(b"\n") for block in iter(lambda: text.read(1 << 20), b""))
        check(lines == rows, f"the peer wrote {lines} lines for {rows} rows")
        result.rows = rows
        result.figures["file bytes a row"] = file.stat().st_size / rows
        file.unlink()
        return result

    return checked

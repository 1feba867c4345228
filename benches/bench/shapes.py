"""Tables and networks unlike the reference: random keys, wide rows, partitions, delay."""

from datetime import date, timedelta

from .lab import MILLION, Lab, Table
from .measure import in_turn, ratio, report, report_memory
from .proxy import delayed
from .servers import Server


def against_one_delete(lab: Lab, table: Table, targets: tuple[float | None, float | None]) -> None:
    peer, purge, archive = in_turn(
        lab.runs,
        {
            "One DELETE": table.one_delete(),
            "Ebbtide, purge": lab.ebbtide(table, "purge"),
            "Ebbtide, archive": lab.ebbtide(table, "archive"),
        },
    )
    report("purge's rate against one DELETE", ratio(peer, purge), least=targets[0])
    report("archive's rate against one DELETE", ratio(peer, archive), least=targets[1])
    report_memory(purge, archive)


def uuid_keys(lab: Lab, engine: str) -> None:
    """a table whose keys are random UUIDs"""
    reshape = "ALTER TABLE events ALTER id TYPE uuid USING md5(id::text)::uuid;"
    if engine != "postgres":
        reshape = """RENAME TABLE events TO numbered;
            CREATE TABLE events LIKE numbered;
            ALTER TABLE events MODIFY id BINARY(16) NOT NULL;
            INSERT INTO events SELECT unhex(left(sha2(id, 256), 32)) AS random, account_id, kind,
                amount, score, payload, created_at FROM numbered ORDER BY random;"""
    targets = (0.7, 0.25) if engine == "postgres" else (0.8, None)
    against_one_delete(lab, lab.table(engine, reshape=reshape), targets)


def no_key(lab: Lab, engine: str) -> None:
    """purging a table that has no key, by physical position"""
    table = lab.table(engine, reshape="ALTER TABLE events DROP CONSTRAINT events_pkey;")
    against_one_delete(lab, table, (0.7, None))
    large = lab.table(engine, 10 * MILLION, "ALTER TABLE events DROP CONSTRAINT events_pkey;")
    contenders = {
        "Ebbtide, purge": lab.ebbtide(table, "purge"),
        "Ebbtide, ten times the rows": lab.ebbtide(large, "purge"),
        "One DELETE": table.one_delete(),
        "One DELETE, ten times the rows": large.one_delete(),
    }
    small, tenfold, small_peer, large_peer = in_turn(lab.runs, contenders)
    report("times as long", ratio(tenfold, small), most=12)
    report("times as long, for one DELETE", ratio(large_peer, small_peer))
    report_memory(tenfold)


def wide_rows(lab: Lab, engine: str) -> None:
    """100,000 rows of 4 KiB"""
    if engine == "postgres":
        parts = ", ".join(f"sha512((id * 32 + {part})::text::bytea)" for part in range(32))
        reshape = f"ALTER TABLE events ALTER payload TYPE text USING concat({parts});"
    else:
        parts = ", ".join(f"sha2(id * 32 + {part}, 512)" for part in range(32))
        reshape = f"""ALTER TABLE events MODIFY payload TEXT NOT NULL;
            UPDATE events SET payload = concat({parts});"""
    against_one_delete(lab, lab.table(engine, MILLION // 10, reshape), (None, 0.6))


def huge_rows(lab: Lab, engine: str) -> None:
    """archiving a thousand rows of 1 MB, for its memory"""
    reshape = """ALTER TABLE events ALTER payload TYPE text;
        UPDATE events SET payload =
            (SELECT string_agg(sha512((id * 8192 + part)::text::bytea)::text, '')
             FROM generate_series(1, 7700) part)
        WHERE created_at < now() - interval '90' day;"""
    table = lab.table(engine, 2000, reshape)
    report_memory(*in_turn(lab.runs, {"Ebbtide": lab.ebbtide(table, "archive")}))


def partition(lab: Lab, engine: str) -> None:
    """dropping a wholly expired partition against removing it in batches"""
    border = date.today() - timedelta(days=200)
    if engine == "postgres":
        reshape = f"""ALTER TABLE events RENAME TO flat;
            CREATE TABLE events (LIKE flat) PARTITION BY RANGE (created_at);
            CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('{border}');
            CREATE TABLE events_new PARTITION OF events FOR VALUES FROM ('{border}') TO (MAXVALUE);
            INSERT INTO events SELECT * FROM flat;
            DROP TABLE flat;
            ALTER TABLE events ADD PRIMARY KEY (id, created_at);
            CREATE INDEX ON events (account_id);
            CREATE INDEX ON events (created_at);"""
        table = lab.table(engine, reshape=reshape)
    else:
        # MariaDB cannot import a partitioned table, so it is rebuilt after each reset.
        table = lab.table(engine)
        table.prepare = f"""ALTER TABLE events DROP PRIMARY KEY, ADD PRIMARY KEY (id, created_at)
            PARTITION BY RANGE COLUMNS (created_at) (
                PARTITION older VALUES LESS THAN ('{border}'),
                PARTITION newer VALUES LESS THAN (MAXVALUE))"""
    for action in ["purge", "archive"]:
        contenders = {
            f"Ebbtide, {action} in batches": lab.ebbtide(table, action),
            f"Ebbtide, {action} and drop": lab.ebbtide(table, action, keys="drop_partitions = true"),
        }
        contenders["One DELETE"] = table.one_delete()
        batches, drop, peer = in_turn(lab.runs, contenders)
        report(f"{action}: the drop's rate against batches", ratio(batches, drop))
        least = 2 if (engine, action) == ("postgres", "purge") else None
        report(f"{action}: the drop's rate against one DELETE", ratio(peer, drop), least=least)


def network_delay(lab: Lab, engine: str) -> None:
    """2 ms more for each round trip, against the same proxy with no delay"""
    table = lab.table(engine)
    server = table.engine
    assert isinstance(server, Server)
    with delayed(server.port, 0) as near, delayed(server.port, 0.002) as far:
        urls = {"no delay": server.url(near), "2 ms": server.url(far)}
        for action in ["purge", "archive"]:
            contenders = {
                f"Ebbtide, {action}, {name}": lab.ebbtide(table, action, database=f'url = "{url}"')
                for name, url in urls.items()
            }
            report(f"{action}: share of the rate kept", ratio(*in_turn(lab.runs, contenders)))

"""Bringing archived rows back, against each engine's own bulk load."""

import json
import os
import shutil
from collections.abc import Callable

from .lab import Lab
from .measure import Result, check, in_turn, ratio, report, report_memory, timed
from .speed import reference

# As Ebbtide creates it: the same columns, and one index on the key.
SIDE_TABLE = {
    "postgres": "CREATE TABLE events_restored (LIKE events); CREATE INDEX ON events_restored (id);",
    "mysql": "CREATE TABLE events_restored (KEY (id)) SELECT * FROM events WHERE false;",
    "sqlite": """CREATE TABLE events_restored AS SELECT * FROM events WHERE false;
        CREATE INDEX events_restored_id ON events_restored (id);""",
}


def restore(lab: Lab, engine: str) -> None:
    """restore, beside the table and in place, against COPY, LOAD DATA or .import"""
    table, file = reference(lab, engine), lab.folder / "rows.txt"
    server, expired = table.engine, f"events WHERE id <= {table.expired}"
    dialect = "mysql" if engine == "mariadb" else engine

    table.reset()
    select = f"SELECT * FROM {expired} ORDER BY id"
    if engine == "postgres":
        server.sql(f"\\copy ({select}) TO '{file}'")
        name, load = "COPY", f"\\copy {{}} FROM '{file}'"
    elif engine == "sqlite":
        server.sql(f".output '{file}'\n{select};")
        name, load = ".import", f".import '{file}' {{}}"
    else:
        into_file = ["sh", "-c", 'exec "$@" | sed "s/\\tNULL\\t/\\t\\\\\\\\N\\t/" >"$0"', file]
        timed([*into_file, *server.client("work")], select)
        name, load = "LOAD DATA", f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE {{}}"
    options = ["--local-infile"] if dialect == "mysql" else []
    lab.ebbtide(table, "archive")()
    archived = lab.folder / "archived"
    shutil.rmtree(archived, ignore_errors=True)
    shutil.copytree(lab.job, archived)

    def filling(target: str, work: Callable[[], Result]) -> Callable[[], Result]:
        def contender() -> Result:
            table.reset()
            if target == "events":
                server.sql(f"DELETE FROM {expired};" + ("VACUUM events;" if engine == "postgres" else ""))
            else:
                server.sql(SIDE_TABLE[dialect])
            shutil.rmtree(lab.job)
            shutil.copytree(archived, lab.job)
            os.sync()
            result = work()
            rows = int(server.sql(f"SELECT count(*) FROM {target} WHERE id <= {table.expired};"))
            check(rows == table.expired, f"{target} has {rows} of the rows")
            result.rows = rows
            return result

        return contender

    def ebbtide(*flags: str) -> Result:
        result = timed(lab.command("restore", "old", "--json", *flags))
        restored = json.loads(result.stdout)["restored"]
        check(restored == table.expired, f"Ebbtide reports {restored} rows restored")
        return result

    for target, place, flags in [
        ("events_restored", "side table", []),
        ("events", "in place", ["--in-place"]),
    ]:
        client = [*server.client("work"), *options]
        contenders = {
            f"{name}, {place}": filling(target, lambda: timed(client, load.format(target))),
            f"Ebbtide, {place}": filling(target, lambda: ebbtide(*flags)),
        }
        theirs, ours = in_turn(lab.runs, contenders)
        report(f"rate against {name}, {place}", ratio(theirs, ours), least=0.5)
        report_memory(ours)

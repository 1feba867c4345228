"""`reclaim` after a purge: the space that it returns, and how long a writer waits."""

import json
import time
from contextlib import nullcontext
from pathlib import Path

from .application import Writers
from .lab import Lab, Table
from .measure import Result, check, in_turn, report, timed


def file_bytes(table: Table) -> int:
    """As the file system or the server has it, and not as Ebbtide reports it."""
    engine = table.engine
    if engine.name == "postgres":
        return int(engine.sql("SELECT pg_total_relation_size('events')"))
    files = "work*" if engine.name == "sqlite" else "data/work/events.ibd"
    return sum(Path(file).stat().st_size for file in engine.folder.glob(files))


def reclaim(lab: Lab, engine: str) -> None:
    """space returned after half of a table was purged, beside a writer"""
    table, is_sqlite = lab.table(engine), engine == "sqlite"
    if engine == "postgres":
        table.prepare = "CREATE EXTENSION pg_repack"
    purge = lab.ebbtide(table, "purge", workers=1)

    def contender() -> Result:
        purge()
        if engine == "postgres":
            # Autovacuum would otherwise hold the table at a moment of its own choosing.
            table.engine.sql("VACUUM events")
        before = file_bytes(table)
        estimate = json.loads(timed(lab.command("reclaim", "--json")).stdout)
        check(estimate["estimate_bytes"] > 0, "nothing is worth doing at this scale")
        consent = ["--allow-blocking"] if is_sqlite else []
        with nullcontext() if is_sqlite else Writers(table, rate=200) as writers:
            time.sleep(0.5)
            result = timed(lab.command("reclaim", "--yes", "--json", *consent))
        returned = before - file_bytes(table)
        table.check_purged()
        result.figures["MiB returned"] = returned / 2**20
        result.figures["share of the estimate"] = returned / estimate["estimate_bytes"]
        if writers:
            check(bool(writers.requests), "the writer made no request")
            result.figures["longest write, s"] = max(it.milliseconds for it in writers.requests) / 1000
        else:
            said = "VACUUM blocks" in (estimate["blocks"] or "") and "VACUUM blocks" in result.stderr
            check(said, "Ebbtide did not say first that VACUUM blocks")
        return result

    (results,) = in_turn(lab.runs, {"Ebbtide": contender})
    least = min(result.figures["share of the estimate"] for result in results)
    report("least share of the estimate that was returned", least, least=0.8)
    if not is_sqlite:
        longest = max(result.figures["longest write, s"] for result in results)
        report("longest write, s", longest, most=1)

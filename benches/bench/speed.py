"""Each action on the reference table, against the best that its peers do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from . import peers
from .lab import MILLION, UNTIL_IDLE, Lab, Table
from .measure import Result, check, in_both_orders, in_turn, ratio, report, report_memory, timed
from .servers import Mysql


def reference(lab: Lab, engine: str) -> Table:
    # PostgreSQL deletes half a million rows too quickly to be timed well.
    return lab.table(engine, 4 * MILLION if engine == "postgres" else MILLION)


def purge(lab: Lab, engine: str) -> None:
    """purge against one unbatched DELETE by key range"""
    table = replace(reference(lab, engine), times_purge=True)
    contenders = {
        "One DELETE": table.statement(peers.one_delete(table)),
        "Ebbtide, 1 worker": lab.ebbtide(table, "purge", workers=1),
    }
    if engine != "sqlite":
        contenders["Ebbtide, 2 workers"] = lab.ebbtide(table, "purge")
    peer, one, *two = in_turn(lab.runs, contenders)
    least = 0.5 if engine == "sqlite" else None
    report("rate against one DELETE, 1 worker", ratio(peer, one), least=least)
    for results in two:
        least = 0.7 if engine == "postgres" else 0.8
        report("rate against one DELETE, 2 workers", ratio(peer, results), least=least)
        if engine != "postgres":
            report("the same, until InnoDB has purged the rows", ratio(peer, results, UNTIL_IDLE))


def fresh(lab: Lab, engine: str) -> None:
    """purge of 1,000,000 rows that have just been loaded, and of a warm copy of them"""
    copied = lab.table(engine)
    for name, table in [("a copy", copied), ("a new table", replace(copied, is_fresh=True))]:
        contenders = {
            f"One DELETE, {name}": table.statement(peers.one_delete(table)),
            f"Ebbtide, {name}": lab.ebbtide(table, "purge"),
        }
        report(f"rate against one DELETE, {name}", ratio(*in_turn(lab.runs, contenders)))


def archive(lab: Lab, engine: str) -> None:
    """archive against pt-archiver's bulk mode, or one DELETE … RETURNING to a file"""
    table, file = reference(lab, engine), lab.folder / "rows.txt"
    returning = f"{peers.one_delete(table)} RETURNING *"
    if isinstance(table.engine, Mysql):
        name, least = "pt-archiver", (1.5 if engine == "mariadb" else None, 2.5)
        peer = table.removing(lambda: peers.pt_archiver(table, "--file", file, "--buffer"))
    elif engine == "postgres":
        name, least = "COPY (DELETE … RETURNING)", (None, 0.6)
        peer = table.statement(f"\\copy ({returning}) TO '{file}'")
    else:
        name, least = "DELETE … RETURNING", (None, None)
        peer = table.statement(f".output '{file}'\n{returning};")
    contenders = {
        name: peers.writing(file, table.expired, peer),
        "Ebbtide, 1 worker": lab.ebbtide(table, "archive", workers=1),
    }
    if engine != "sqlite":
        contenders["Ebbtide, 2 workers"] = lab.ebbtide(table, "archive")
    theirs, *ours = in_turn(lab.runs, contenders)
    for workers, results, target in zip(["1 worker", "2 workers"], ours, least):
        report(f"rate against {name}, {workers}", ratio(theirs, results), least=target)
    report("size against the peer's text file", ratio(ours[0], theirs, "file bytes a row"))
    report_memory(*ours)


def second_read(lab: Lab, engine: str) -> None:
    """an archive's statements alone, with ever cheaper second reads, against pt-archiver"""
    table, file = reference(lab, engine), lab.folder / "rows.txt"
    peer = table.removing(lambda: peers.pt_archiver(table, "--file", file, "--buffer"))
    contenders = {"pt-archiver": peers.writing(file, table.expired, peer)}
    for name, selected in peers.SECOND_READS.items():
        contenders[f"Reading {name}"] = table.removing(partial(peers.bare_statements, table, selected))
    theirs, *ours = in_turn(lab.runs, contenders)
    for name, results in zip(peers.SECOND_READS, ours):
        report(f"rate against pt-archiver, reading {name} again", ratio(theirs, results))


def copy(lab: Lab, engine: str) -> None:
    """copy to Parquet against the engine's own client writing a file"""
    table, file = reference(lab, engine), lab.folder / "rows.txt"
    table.reset()

    def ebbtide() -> Result:
        lab.write_policy(table, "copy")
        result = timed(lab.command("run"))
        result.figures["file bytes a row"] = lab.check_files("copies", table.rows) / table.rows
        result.rows = table.rows
        return result

    dump = peers.writing(file, table.rows, lambda: table.engine.dump(file))
    theirs, ours = in_turn(lab.runs, {"The engine's client": dump, "Ebbtide": ebbtide})
    report("rate against the client", ratio(theirs, ours), least=None if engine == "sqlite" else 0.5)
    report_memory(ours)


def into(lab: Lab, engine: str) -> None:
    """archive into a table against pt-archiver --dest --bulk-insert"""
    table = reference(lab, engine)
    server = table.engine
    assert isinstance(server, Mysql)
    table.prepare = "CREATE TABLE history LIKE events"
    options = ["--dest", server.dsn("history"), "--bulk-insert"]
    theirs = table.removing(lambda: peers.pt_archiver(table, *options))
    keys = 'into = { database = "main", table = "history" }'

    def filling(work: Callable[[], Result]) -> Callable[[], Result]:
        def contender() -> Result:
            result = work()
            rows = int(server.sql("SELECT count(*) FROM history"))
            check(rows == table.expired, f"the destination has {rows} rows")
            return result

        return contender

    contenders = {
        "pt-archiver": filling(theirs),
        "Ebbtide, 1 worker": filling(lab.ebbtide(table, "archive", 1, keys)),
        "Ebbtide, 2 workers": filling(lab.ebbtide(table, "archive", 2, keys)),
    }
    peer, one, two = in_turn(lab.runs, contenders)
    report("rate against pt-archiver, 1 worker (the default)", ratio(peer, one), least=2)
    report("rate against pt-archiver, 2 workers", ratio(peer, two))
    report_memory(one, two)


def change_count(lab: Lab, engine: str) -> None:
    """purge and archive with each batch's count of changes, against the same without it"""
    table = reference(lab, engine)
    workers = 1 if engine == "sqlite" else 2
    for action in ["purge", "archive"]:
        contenders = {
            f"{action}, unchecked": lab.ebbtide(table, action, workers, 'waive = ["changes"]'),
            f"{action}, checked": lab.ebbtide(table, action, workers),
        }
        unchecked, checked = in_both_orders(lab.runs, contenders)
        report(f"rate of a checked {action}", ratio(unchecked, checked), least=0.95)

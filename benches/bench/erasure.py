"""Erasing one person, and what remembered erasures cost a run."""

import base64
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import replace

from .lab import Lab, Table
from .measure import Result, check, in_both_orders, in_turn, output, ratio, report, report_memory, timed

REMEMBERED = 10_000
SUBJECT = '[[subjects.account]]\ndatabase = "main"\ntable = "events"\ncolumn = "account_id"'
# No row of the reference table has this account.
PERSON = 77_000_001


def write_policy(lab: Lab, table: Table) -> None:
    lab.write_policy(table, "archive", keys=SUBJECT)
    output(lab.command("keygen", "--secret", lab.job / "privacy.key"))
    policy = lab.job / "ebbtide.toml"
    policy.write_text(f'privacy_key = "privacy.key"\n{policy.read_text()}')


def erase(lab: Lab) -> Result:
    arguments = ["subject", "erase", f"account={PERSON}", "--reason", "bench", "--yes", "--json"]
    return timed(lab.command(*arguments))


def random_hashes(count: int, size: int) -> str:
    return base64.b64encode(b"".join(sorted(os.urandom(size) for _ in range(count)))).decode()


def remember_many(lab: Lab) -> None:
    """Makes one erasure, and adds a file of others like it with 20 rows each, in the archive's format."""
    erase(lab)
    folder = lab.job / "archive/.erasures"
    files = [[json.loads(line) for line in file.read_text().splitlines()] for file in folder.iterdir()]
    header, note = next(lines for lines in files if lines[0]["links"])
    columns = ["account_id", "amount", "created_at", "id", "kind", "payload", "score"]
    values = sorted(os.urandom(8) for _ in range(REMEMBERED - 1))
    notes = b""
    for value in values:
        rows = {"database": "main", "table": "events", "place": "live", "columns": columns}
        own = {"erasure": os.urandom(6).hex(), "subject": base64.b64encode(value).decode()}
        own |= {"rows": [rows | {"erased": random_hashes(20, 16)}], "is_finished": True}
        notes += json.dumps(note | own).encode() + b"\n"
    header["links"][0]["values"] = base64.b64encode(b"".join(values)).decode()
    header["notes_sha256"] = hashlib.sha256(notes).hexdigest()
    line = json.dumps(header).encode() + b"\n"
    (folder / f"{hashlib.sha256(line).hexdigest()[:32]}.jsonl").write_bytes(line + notes)


def archiving(lab: Lab, table: Table, remembers: bool) -> Callable[[], Result]:
    def work() -> Result:
        write_policy(lab, table)
        if remembers:
            remember_many(lab)
        # What the setup wrote must not be flushed at the run's expense.
        os.sync()
        result = timed(lab.command("run", "--json"))
        lab.check_files("data", table.expired)
        return result

    return table.removing(work)


def erasing(lab: Lab, table: Table) -> Callable[[], Result]:
    """The person has ten neighbouring rows in the archive, and ten live ones."""
    first, last = table.expired // 3, table.rows - 10
    theirs = f"id BETWEEN {first} AND {first + 9} OR id > {last}"
    table = replace(table, prepare=f"UPDATE events SET account_id = {PERSON} WHERE {theirs};")

    def contender() -> Result:
        table.reset()
        write_policy(lab, table)
        output(lab.command("run"))
        data = lab.job / "archive/main/events/data"
        before = set(data.rglob("*.parquet"))
        holding = lab.files_with(data, f"account_id = {PERSON}")
        result = erase(lab)
        erased, rewritten = json.loads(result.stdout)["erased"], before - set(data.rglob("*.parquet"))
        check(erased == 20, f"Ebbtide reports {erased} rows erased")
        check(rewritten == holding, f"{len(rewritten)} files were rewritten, and {len(holding)} held the person")
        lab.check_files("data", table.expired - 10)
        result.figures |= {"files rewritten": len(rewritten), "files in all": len(before)}
        return result

    return contender


def erasure(lab: Lab, engine: str) -> None:
    """erasing one person, and an archive run with 10,000 remembered erasures against none"""
    table = lab.table(engine)
    in_turn(lab.runs, {"Ebbtide, subject erase": erasing(lab, table)})
    contenders = {
        "Ebbtide, no erasures": archiving(lab, table, False),
        f"Ebbtide, {REMEMBERED:,} erasures": archiving(lab, table, True),
    }
    plain, remembering = in_both_orders(lab.runs, contenders)
    report("times as long", ratio(remembering, plain), most=1.1)
    report_memory(plain, remembering)

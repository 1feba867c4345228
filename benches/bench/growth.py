"""What must not grow with the size of the table, the archive, the log or the policy file."""

import hashlib
import json
import re
import signal
import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .lab import MILLION, Lab, Table
from .measure import Result, check, in_turn, output, ratio, report, report_memory, timed, wait_until

# Each log entry whose number is a multiple of this carries a summary.
SUMMARY_EVERY = 32


def with_scattered_rows(lab: Lab, engine: str) -> Table:
    """5,000,000 rows, of which every 5,000th is far older than the rest."""
    reshape = "UPDATE events SET created_at = now() - interval '800' day WHERE id % 5000 = 1;"
    table = lab.table(engine, 5 * MILLION, reshape)
    return replace(table, expired=(table.rows + 4999) // 5000, retain_days=600)


def scattered(lab: Lab, engine: str) -> None:
    """1,000 expired rows among 5,000,000, against archiving 500,000"""
    contenders = {
        "Ebbtide, scattered": lab.ebbtide(with_scattered_rows(lab, engine), "archive"),
        "Ebbtide, half the table": lab.ebbtide(lab.table(engine), "archive"),
    }
    report("share of the time", ratio(*in_turn(lab.runs, contenders)), most=0.25)


def tenfold(lab: Lab, engine: str) -> None:
    """archiving half of 10,000,000 rows, against half of 1,000,000"""
    contenders = {
        "Ebbtide, ten times the rows": lab.ebbtide(lab.table(engine, 10 * MILLION), "archive"),
        "Ebbtide, the reference": lab.ebbtide(lab.table(engine), "archive"),
    }
    large, small = in_turn(lab.runs, contenders)
    report("times as long", ratio(large, small), most=12)
    report_memory(large)


def find(lab: Lab, engine: str) -> None:
    """find by key against a full verify, on an archive of 5,000,000 rows"""
    table = with_scattered_rows(lab, engine)
    lab.ebbtide(replace(table, expired=table.rows, retain_days=1), "archive")()
    key = table.rows * 3 // 4

    def by_key() -> Result:
        result = timed(lab.command("find", "old", "--match", f"id={key}", "--json"))
        found = [json.loads(line)["id"] for line in result.stdout.splitlines()]
        check(found == [key], f"find gave {found}")
        return result

    contenders = {"Ebbtide, find": by_key, "Ebbtide, verify": lambda: timed(lab.command("verify"))}
    found, verified = in_turn(lab.runs, contenders)
    report("share of the time", ratio(found, verified), most=0.05)
    report_memory(found, verified)


def family(lab: Lab, engine: str) -> None:
    """find --children against find by key, on an archive of 5,000,000 rows in families of four"""
    reshape = """CREATE TABLE items AS SELECT id * 3 + line AS id, id AS event_id, md5(id::text) AS sku
        FROM events, generate_series(0, 2) AS line ORDER BY 1;
        ALTER TABLE items ADD PRIMARY KEY (id), ADD FOREIGN KEY (event_id) REFERENCES events;
        CREATE INDEX ON items (event_id);"""
    table = lab.table(engine, 5 * MILLION // 4, reshape)
    whole = replace(table, expired=table.rows, retain_days=1)
    lab.ebbtide(whole, "archive", keys='children = ["items"]')()
    key = table.rows * 3 // 4

    def finding(items: int, *arguments: str) -> Callable[[], Result]:
        def contender() -> Result:
            result = timed(lab.command("find", "old", "--json", "--match", *arguments))
            row = json.loads(result.stdout)
            found = [row["id"], len(row.get("_children", {}).get("items", []))]
            check(found == [key, items], f"find gave {found}")
            return result

        return contender

    contenders = {
        "Ebbtide, by key": finding(0, f"id={key}"),
        "Ebbtide, family": finding(3, f"id={key}", "--children"),
        "Ebbtide, family by a child": finding(3, f"items.id={key * 3}", "--children"),
    }
    by_key, by_root, by_child = in_turn(lab.runs * 5, contenders)
    report("time for a family", ratio(by_root, by_key), most=2)
    report("time for a family by a child's key", ratio(by_child, by_key))
    report_memory(by_root, by_child)


def write_entries(log: Path, numbers: range, model: dict, state: dict | None) -> str:
    """Chains copies of one entry, as docs/archive-format.md describes. Returns the last one's hash."""
    previous = hashlib.sha256((log / f"{numbers[0] - 1:012}.json").read_bytes()).hexdigest()
    for number in numbers:
        entry = {**model, "sequence": number, "previous": previous}
        if number % SUMMARY_EVERY == 0:
            entry["state"] = state
        body = json.dumps(entry, separators=(",", ":"))[:-1] + ","
        text = f'{body}\n"checksum":"{hashlib.sha256(body.encode()).hexdigest()}"}}\n'.encode()
        (log / f"{number:012}.json").write_bytes(text)
        previous = hashlib.sha256(text).hexdigest()
    return previous


def long_log(lab: Lab, engine: str) -> None:
    """a run that finds nothing, on a log of 300,000 entries and on a new one"""
    table = replace(lab.table(engine, 1000), retain_days=600)
    table.reset()
    lab.write_policy(table, "archive", workers=1)
    (lab.job / "new").mkdir()
    (lab.job / "new/ebbtide.toml").write_text((lab.job / "ebbtide.toml").read_text())
    log = lab.job / "archive/main/events/log"

    def logged(number: int) -> dict:
        output(lab.command("run"))
        return json.loads((log / f"{number:012}.json").read_text())

    # Real runs would take hours, so one is repeated, with the summary that Ebbtide makes of it.
    model = logged(1)
    del model["checksum"]
    write_entries(log, range(2, SUMMARY_EVERY), model, None)
    state = logged(SUMMARY_EVERY)["state"]
    last = (lab.scaled(300_000) // SUMMARY_EVERY + 1) * SUMMARY_EVERY
    head = {"sequence": last, "hash": write_entries(log, range(SUMMARY_EVERY, last + 1), model, state)}
    (log.parent / "control/summary.json").write_text(json.dumps(head))
    for file in (lab.job / ".ebbtide").iterdir():
        file.unlink()
    output(["sync"])

    def run(folder: Path) -> Callable[[], Result]:
        return lambda: timed([lab.binary, "-c", folder / "ebbtide.toml", "run"])

    # Enough rounds to start at every distance from a summary.
    contenders = {"Ebbtide, long log": run(lab.job), "Ebbtide, new log": run(lab.job / "new")}
    report("times as long", ratio(*in_turn(SUMMARY_EVERY, contenders)), most=2)
    output(lab.command("verify"))


def idle_agent(lab: Lab, engine: str) -> None:
    """the memory of an agent with 200 policies, between runs"""
    names = [f"t{number}" for number in range(lab.scaled(200))]
    copies = [
        f"""CREATE TABLE {name} (id INTEGER PRIMARY KEY, created_at TEXT);
        INSERT INTO {name} SELECT id, created_at FROM events;"""
        for name in names
    ]
    table = lab.table(engine, 1000, "".join(copies))
    table.reset()
    policy = """[policies.{0}]\ndatabase = "main"\ntable = "{0}"\naction = "archive"
        age_column = "created_at"\nretain = "90 days"\nschedule = "every 1s"\n"""
    lab.new_job(f'databases.main.url = "{table.engine.url()}"\n' + "".join(map(policy.format, names)))
    file, log = lab.job / "ebbtide.toml", lab.job / "agent.log"
    with log.open("w") as sink:
        command = [str(word) for word in lab.command("agent", "--json")]
        agent = subprocess.Popen(command, stdout=sink, stderr=sink)

    def shows(pattern: str) -> bool:
        check(agent.poll() is None, f"the agent ended: {log.read_text()[-2000:]}")
        latest = log.read_text().rpartition("reloaded")[2]
        return len(set(re.findall(pattern, latest))) == len(names)

    try:
        wait_until("each to run", lambda: shows(r'"policy":"(t\d+)"[^\n]*"outcome":"complete"'))
        file.write_text(file.read_text().replace("every 1s", "0 2 1 1 *"))
        agent.send_signal(signal.SIGHUP)
        wait_until("the reload", lambda: "reloaded" in log.read_text())
        wait_until("the agent to rest", lambda: shows(r'next run is at[^\n]*policy="(t\d+)"'))
        status = Path(f"/proc/{agent.pid}/status").read_text()
    finally:
        agent.terminate()
        agent.wait()
    resident = int(status.split("VmRSS:")[1].split()[0]) / 1024
    report("resident MiB, after every policy has run", resident, most=50)

"""One policy whose pattern matches many tables."""

import json
import re
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from .lab import Lab
from .measure import Result, check, in_turn, ratio, report, timed, wait_until
from .servers import Engine, Sqlite

ROWS = 20
TABLE = """CREATE TABLE {0} (id integer PRIMARY KEY, created_at date NOT NULL);
    CREATE INDEX {0}_created ON {0} (created_at);
    INSERT INTO {0} VALUES {1};"""
POLICY = """archive = "archive"
databases.main.url = {url}
[policies.logs]
database = "main"
tables = ["log_*"]
action = "archive"
age_column = "created_at"
retain = "90 days"
schedule = "0 2 1 1 *"
"""


def prepare(lab: Lab, engine: Engine, tables: int) -> Path:
    """Makes a database of its own, in which every table has had one run. Returns the policy file."""
    name = f"fleet{tables}"
    if isinstance(engine, Sqlite):
        engine.sql("PRAGMA journal_mode = WAL", name)
    else:
        engine.sql(f"CREATE DATABASE {name}", "postgres" if engine.name == "postgres" else "mysql")
    rows = ", ".join(f"({row}, '{2001 if row % 2 else 2999}-01-01')" for row in range(1, ROWS + 1))
    engine.sql("\n".join(TABLE.format(f"log_{number}", rows) for number in range(tables)), name)
    file = lab.folder / f"{engine.name}-{name}" / "ebbtide.toml"
    file.parent.mkdir()
    url = re.sub(r"/work(?=\?|$)", f"/{name}", engine.url())
    file.write_text(POLICY.format(url=json.dumps(url)))
    runs = timed([lab.binary, "-c", file, "run", "--json"]).stdout.splitlines()
    archived = sum(json.loads(run)["archived"] for run in runs)
    check(archived == tables * ROWS // 2, f"{archived} rows were archived")
    return file


def command(lab: Lab, file: Path, name: str, tables: int) -> Callable[[], Result]:
    def contender() -> Result:
        result = timed([lab.binary, "-c", file, name])
        listed = len(re.findall(r"^logs/log_\d+ ", result.stdout, re.MULTILINE))
        check(listed == tables, f"{name} lists {listed} tables")
        return result

    return contender


def idle_mib(lab: Lab, file: Path, tables: int) -> float:
    """The agent's resident memory once it has run every table, and has nothing more to do."""
    yearly, log = file.read_text(), file.with_name("agent.log")
    file.write_text(yearly.replace("0 2 1 1 *", "every 1s"))
    with log.open("w") as sink:
        agent = subprocess.Popen([lab.binary, "-c", file, "agent", "--json"], stdout=sink, stderr=sink)

    def each_shows(pattern: str) -> bool:
        check(agent.poll() is None, f"the agent ended: {log.read_text()[-2000:]}")
        latest = log.read_text().rpartition("reloaded")[2]
        return len(set(re.findall(pattern, latest))) == tables

    try:
        wait_until("each to run", lambda: each_shows(r'"policy":"([^"]+)"[^\n]*"outcome":"complete"'))
        file.write_text(yearly)
        agent.send_signal(signal.SIGHUP)
        wait_until("the reload", lambda: "reloaded" in log.read_text())
        wait_until("the agent to rest", lambda: each_shows(r'next run is at[^\n]*policy="([^"]+)"'))
        status = Path(f"/proc/{agent.pid}/status").read_text()
    finally:
        agent.terminate()
        agent.wait()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def fleet(lab: Lab, engine: str) -> None:
    """plan and status on 1,000 tables against 100, and the memory of the idle agent"""
    sizes = [lab.scaled(100), 10 * lab.scaled(100)]
    files = [prepare(lab, lab.engine(engine), tables) for tables in sizes]
    for name in ["plan", "status"]:
        contenders = {
            f"Ebbtide, {name} of {tables:,} tables": command(lab, file, name, tables)
            for file, tables in zip(files, sizes)
        }
        few, many = in_turn(lab.runs, contenders)
        report(f"{name}: times as long for ten times the tables", ratio(many, few), most=12)
    report("resident MiB of the idle agent", idle_mib(lab, files[1], sizes[1]), most=100)

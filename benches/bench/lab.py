"""The servers and tables of one benchmark run, and Ebbtide at work on them."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .measure import Result, check, output, timed
from .servers import SCRIPT, Engine, Mysql, Postgres, Server, Sqlite, workload

MILLION = 1_000_000
UNTIL_IDLE = "until the server is idle, s"


@dataclass
class Table:
    """`events`, as it stands after each reset."""

    engine: Engine
    template: str
    rows: int
    expired: int
    retain_days: int = 90
    # Statements to run after each reset.
    prepare: str = ""
    # In place of a plain age: the policy's keys, and the condition that they come to.
    rule: str = ""
    condition: str = ""
    # Whether each reset inserts the rows anew, in place of copying their files.
    is_fresh: bool = False
    # Whether to time InnoDB's background purge too.
    times_purge: bool = False

    def reset(self) -> None:
        self.engine.reset(self.template)
        if self.is_fresh:
            self.engine.sql(workload("postgres" if self.engine.name == "postgres" else "mysql", self.rows))
        if self.prepare:
            self.engine.sql(self.prepare)
        # The copy must not be flushed at the contender's expense.
        os.sync()

    def is_expired(self) -> str:
        if self.condition:
            return self.condition
        days = self.retain_days
        if self.engine.name == "sqlite":
            return f"created_at < datetime('now', '-{days} days')"
        return f"created_at < now() - interval '{days}' day"

    def check_purged(self) -> None:
        sql = f"SELECT count(*), count(CASE WHEN {self.is_expired()} THEN 1 END) FROM events"
        found = [int(count) for count in self.engine.sql(sql).split()]
        check(found == [self.rows - self.expired, 0], f"rows left, and expired among them: {found}")

    def removing(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Makes a contender of work that must remove exactly the expired rows."""

        def contender() -> Result:
            self.reset()
            result = work()
            if self.times_purge and isinstance(self.engine, Mysql):
                result.figures[UNTIL_IDLE] = result.seconds + self.engine.seconds_until_idle()
            self.check_purged()
            result.rows = self.expired
            return result

        return contender

    def statement(self, sql: str) -> Callable[[], Result]:
        return self.removing(lambda: timed(self.engine.client("work"), sql))

    def one_delete(self) -> Callable[[], Result]:
        return self.statement(f"DELETE FROM events WHERE {self.is_expired()}")


class Lab(ExitStack):
    def __init__(self, binary: Path, runs: int, scale: float, out: Path) -> None:
        super().__init__()
        self.binary, self.runs, self.scale, self.out = binary, runs, scale, out
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ebbtide-bench.")))
        self.folder.chmod(0o755)
        self.job = self.folder / "job"
        self.engines: dict[str, Engine] = {}
        self.templates: dict[tuple[str, int, str], str] = {}

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale / 2) * 2)

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            folder = self.folder / name
            if name == "sqlite":
                self.engines[name] = Sqlite(folder)
            elif name == "postgres":
                self.engines[name] = self.keep(Postgres(name, folder, None))
            else:
                self.engines[name] = self.keep(Mysql(name, folder, None, "local_infile=ON"))
        return self.engines[name]

    def keep(self, server: Server) -> Server:
        self.callback(server.close)
        return server

    def table(self, name: str, rows: int = MILLION, reshape: str = "") -> Table:
        """The reference table, of which half has expired, after the statements in `reshape`."""
        engine, rows = self.engine(name), self.scaled(rows)
        key = (name, rows, reshape)
        if key not in self.templates:
            template = f"saved{len(self.templates)}"
            engine.load(template, rows, reshape)
            self.templates[key] = template
        return Table(engine, self.templates[key], rows, rows // 2)

    def new_job(self, policy_file: str) -> None:
        """Empties the archive and the state folder."""
        shutil.rmtree(self.job, ignore_errors=True)
        self.job.mkdir()
        (self.job / "ebbtide.toml").write_text(f'archive = "archive"\n{policy_file}')

    def command(self, *arguments: object) -> list[object]:
        return [self.binary, "-c", self.job / "ebbtide.toml", *arguments]

    def write_policy(
        self, table: Table, action: str, workers: int = 2, keys: str = "", database: str = ""
    ) -> None:
        database = database or f"url = {json.dumps(table.engine.url())}"
        age = table.rule or f'age_column = "created_at"\nretain = "{table.retain_days} days"'
        self.new_job(
            f"""[databases.main]\n{database}
            [throttle]\nworkers = {workers}
            [policies.old]\ndatabase = "main"\ntable = "events"\naction = "{action}"
            {"" if action == "copy" else age}\n{keys}"""
        )

    def ebbtide(
        self, table: Table, action: str, workers: int = 2, keys: str = "", database: str = ""
    ) -> Callable[[], Result]:
        def work() -> Result:
            self.write_policy(table, action, workers, keys, database)
            result = timed(self.command("run", "--json"))
            deleted = json.loads(result.stdout)["deleted"]
            check(deleted == table.expired, f"Ebbtide reports {deleted} rows deleted")
            if action == "archive" and "into" not in keys:
                result.figures["file bytes a row"] = self.check_files("data", deleted) / deleted
            return result

        return table.removing(work)

    def files_with(self, folder: Path, condition: str) -> set[Path]:
        """Has DuckDB say which Parquet files have such a row."""
        files = f"read_parquet('{folder}/**/*.parquet', filename = true)"
        sql = f"SELECT DISTINCT filename FROM {files} WHERE {condition}"
        found = output([SCRIPT, "duckdb", "-init", "/dev/null", "-csv", "-noheader", "-c", sql])
        return {Path(name) for name in found.splitlines()}

    def check_files(self, folder: str, rows: int) -> int:
        """Has DuckDB count the rows in the archive. Returns the size of the files."""
        place = self.job / "archive/main/events" / folder
        sql = f"SELECT count(*), count(DISTINCT id) FROM '{place}/**/*.parquet'"
        found = output([SCRIPT, "duckdb", "-init", "/dev/null", "-csv", "-noheader", "-c", sql])
        check(found == f"{rows},{rows}", f"rows and distinct keys in the archive: {found}")
        return sum(file.stat().st_size for file in place.rglob("*.parquet"))

"""The engines. Each loads a table once, and puts a fresh, warm copy in the database `work`."""

import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path

from .measure import Result, output, timed, wait_until

PROJECT = Path(__file__).resolve().parents[2]
SCRIPT = PROJECT / "tests/servers"


def workload(dialect: str, rows: int) -> str:
    script = (PROJECT / f"tests/workloads/events.{dialect}.sql").read_text()
    return script.replace(":rows", str(rows)).replace("@rows", str(rows))


class Engine(ABC):
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder

    @abstractmethod
    def client(self, database: str) -> list[object]:
        """The command of the engine's own client, which reads statements from its input."""

    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def load(self, template: str, rows: int, reshape: str) -> None: ...

    @abstractmethod
    def reset(self, template: str) -> None: ...

    @abstractmethod
    def dump(self, file: Path) -> Result:
        """Has the engine's own client write every row to a file."""

    def sql(self, statements: str, database: str = "work") -> str:
        return output(self.client(database), statements)


class Sqlite(Engine):
    def __init__(self, folder: Path) -> None:
        super().__init__("sqlite", folder)
        folder.mkdir()

    def client(self, database: str) -> list[object]:
        return ["sqlite3", "-init", "/dev/null", "-bail", "-tabs", self.folder / database]

    def url(self) -> str:
        return f"sqlite:{self.folder / 'work'}"

    def load(self, template: str, rows: int, reshape: str) -> None:
        self.sql(f"{workload('sqlite', rows)}{reshape}\nPRAGMA journal_mode = WAL;", template)

    def reset(self, template: str) -> None:
        for file in self.folder.glob("work*"):
            file.unlink()
        shutil.copy(self.folder / template, self.folder / "work")

    def dump(self, file: Path) -> Result:
        return timed(self.client("work"), f".output '{file}'\nSELECT * FROM events;")


class Server(Engine):
    def __init__(self, name: str, folder: Path, primary: "Server | None", *settings: str) -> None:
        super().__init__(name, folder)
        verb, subject = ("replica", primary.folder) if primary else ("create", name)
        output([SCRIPT, verb, folder, subject, "--durable", *settings])
        self.port = int((folder / "port").read_text())
        self.password = output([SCRIPT, "password"])

    def url(self, port: int | None = None, database: str = "work") -> str:
        # None of the peers pays for TLS.
        scheme, plain = "mysql", "ssl-mode=disabled"
        if self.name == "postgres":
            scheme, plain = "postgres", "sslmode=disable"
        return f"{scheme}://admin:{self.password}@127.0.0.1:{port or self.port}/{database}?{plain}"

    def close(self) -> None:
        output([SCRIPT, "down", self.folder])


class Postgres(Server):
    def client(self, database: str) -> list[object]:
        return [SCRIPT, "client", self.folder, "-F", "\t", "-d", database]

    def load(self, template: str, rows: int, reshape: str) -> None:
        self.sql(f"CREATE DATABASE {template}", "postgres")
        tidy = "VACUUM ANALYZE;" if reshape else ""
        script = f"CREATE EXTENSION pg_prewarm;\n{workload('postgres', rows)}{reshape}{tidy}"
        self.sql(script, template)

    def reset(self, template: str) -> None:
        self.sql(
            f"""DROP DATABASE IF EXISTS work WITH (FORCE);
            CREATE DATABASE work TEMPLATE {template} STRATEGY FILE_COPY;""",
            "postgres",
        )
        self.sql("SELECT pg_prewarm(oid) FROM pg_class WHERE relname ~ '^events' AND relfilenode > 0")

    def dump(self, file: Path) -> Result:
        return timed(self.client("work"), f"\\copy events TO '{file}'")

    def await_replay_of(self, primary: Server) -> None:
        position = primary.sql("SELECT pg_current_wal_lsn()", "postgres")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_until("the standby", lambda: self.sql(replayed, "postgres") == "t")


class Mysql(Server):
    """MySQL or MariaDB. Tables move as tablespace files, outside the binary log."""

    def client(self, database: str) -> list[object]:
        return [SCRIPT, "client", self.folder, "--skip-ssl", "--unbuffered", "--quick", database]

    def unlogged(self, statements: str, database: str = "work") -> str:
        return self.sql(f"SET sql_log_bin = 0;\n{statements}", database)

    def load(self, template: str, rows: int, reshape: str) -> None:
        saved = self.folder / template
        saved.mkdir()
        self.unlogged(f"CREATE DATABASE {template}", "mysql")
        self.unlogged(workload("mysql", rows) + reshape, template)
        files = f"'{self.folder}/data/{template}'/events.*"
        export = f"FLUSH TABLES events FOR EXPORT;\nsystem cp {files} '{saved}'\nUNLOCK TABLES;"
        self.unlogged(export, template)
        definition = output([*self.client(template), "--raw"], "SHOW CREATE TABLE events")
        (saved / "events.sql").write_text(definition.split("\t", 1)[1])
        self.unlogged(f"DROP DATABASE {template}", "mysql")

    def reset(self, template: str, origin: Server | None = None) -> None:
        saved = (origin or self).folder / template
        self.unlogged("DROP DATABASE IF EXISTS work; CREATE DATABASE work", "mysql")
        self.unlogged(f"{(saved / 'events.sql').read_text()}; ALTER TABLE events DISCARD TABLESPACE")
        for name in ["events.ibd", "events.cfg"]:
            shutil.copy(saved / name, self.folder / "data/work")
        self.unlogged("ALTER TABLE events IMPORT TABLESPACE; ANALYZE TABLE events")
        (self.folder / "data/work/events.cfg").unlink(missing_ok=True)
        self.sql(
            """SELECT sum(length(kind)) FROM events;
            SELECT sum(account_id) FROM events FORCE INDEX (events_account);
            SELECT sum(day(created_at)) FROM events FORCE INDEX (events_created);"""
        )

    def dump(self, file: Path) -> Result:
        into_file = ["sh", "-c", 'exec "$@" >"$0"', file]
        return timed([*into_file, *self.client("work")], "SELECT * FROM events")

    def seconds_until_idle(self) -> float:
        """How long the server goes on working. InnoDB's purge may sleep for a second first."""
        stat = Path(f"/proc/{(self.folder / 'pid').read_text().strip()}/stat")
        start = busy_at = time.monotonic()
        before = None
        while time.monotonic() - busy_at < 1.5:
            ticks = sum(map(int, stat.read_text().split()[13:15]))
            busy_at = time.monotonic() if before is not None and ticks - before > 2 else busy_at
            before = ticks
            time.sleep(0.1)
        return busy_at - start

    def dsn(self, table: str = "events") -> str:
        return f"h=127.0.0.1,P={self.port},u=admin,p={self.password},D=work,t={table},L=1"


class Conversation:
    """One session of an engine's client, which answers a statement at a time."""

    def __init__(self, engine: Engine) -> None:
        command = [str(word) for word in engine.client("work")]
        self.is_postgres = engine.name == "postgres"
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        self.ask("SELECT 1")

    def ask(self, statements: str) -> str:
        """The statements must print one line in all."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{statements};\n")
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"the client ended at: {statements}")
        return answer.strip()

    def change(self, statement: str) -> None:
        """Runs a statement that prints nothing, and waits for its end."""
        self.ask(f"{statement};\n\\echo done" if self.is_postgres else f"{statement}; SELECT 1")

    def close(self) -> None:
        self.process.communicate()

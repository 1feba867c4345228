"""A purge beside an application, in front of a replica, with the true lag from a heartbeat."""

import json
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from statistics import median
from threading import Event

from . import peers, plot
from .lab import Lab, Table
from .measure import Result, in_turn, ratio, report, timed, wait_until
from .servers import Conversation, Mysql, Postgres, Server

LAG, P99 = "peak lag, s", "application p99, ms"
HEARTBEAT = "CREATE TABLE heartbeat (id int PRIMARY KEY, beat int); INSERT INTO heartbeat VALUES (1, 0)"
# The replica then applies deletes at about a fifth of the primary's rate.
SLOW_TRIGGER = """CREATE TRIGGER slow BEFORE DELETE ON events FOR EACH ROW
    SET @spent = BENCHMARK(30, MD5(OLD.payload))"""


class Bystanders:
    """100 writes a second to rows that stay, and a heartbeat that is watched on the replica."""

    def __init__(self, table: Table, replica: Server) -> None:
        self.table, self.replica = table, replica
        self.done = Event()
        self.latencies: list[float] = []
        # When each beat was committed. The table holds how many there have been.
        self.beats: list[float] = []
        self.seen = 0
        self.lags: list[tuple[float, float]] = []

    def write(self, session: Conversation) -> None:
        key = random.randint(self.table.expired + 1, self.table.rows)
        start = time.perf_counter()
        session.ask(f"UPDATE events SET amount = amount + 1 WHERE id = {key}; SELECT 1")
        self.latencies.append(time.perf_counter() - start)

    def beat(self, session: Conversation) -> None:
        session.ask("UPDATE heartbeat SET beat = beat + 1; SELECT 1")
        self.beats.append(time.time())

    def watch(self, session: Conversation) -> None:
        now = time.time()
        self.seen = int(session.ask("SELECT beat FROM heartbeat"))
        unapplied = self.beats[self.seen : self.seen + 1]
        self.lags.append((now, max(0, now - unapplied[0]) if unapplied else 0))

    def repeat(self, step: Callable[[Conversation], None], session: Conversation, gap: float) -> None:
        with closing(session):
            due = time.monotonic()
            while not self.done.wait(due - time.monotonic()):
                step(session)
                due = max(due + gap, time.monotonic())

    def beside(self, work: Callable[[], Result]) -> Result:
        primary = self.table.engine
        steps = [(self.write, primary, 0.01), (self.beat, primary, 0.05), (self.watch, self.replica, 0.05)]
        with ThreadPoolExecutor() as threads:
            try:
                jobs = [threads.submit(self.repeat, step, Conversation(at), gap) for step, at, gap in steps]
                result = work()
                latencies, last = sorted(self.latencies), len(self.beats) + 1
                wait_until("the replica", lambda: self.seen > last or any(job.done() for job in jobs))
            finally:
                self.done.set()
        for job in jobs:
            job.result()
        result.figures[LAG] = max(lag for _, lag in self.lags)
        result.figures[P99] = 1000 * latencies[len(latencies) * 99 // 100]
        return result


def prepare(table: Table, replica: Server) -> None:
    primary = table.engine
    if isinstance(replica, Mysql) and isinstance(primary, Mysql):
        replica.reset(table.template, origin=primary)
        primary.unlogged(HEARTBEAT)
        replica.unlogged(f"{HEARTBEAT}; {SLOW_TRIGGER}")
    elif isinstance(replica, Postgres) and isinstance(primary, Postgres):
        primary.sql(HEARTBEAT)
        replica.await_replay_of(primary)
    timed(["sync"])


def batches(log: str) -> list[plot.Batch]:
    events = [json.loads(line) for line in log.splitlines() if '"ebbtide::batch"' in line]
    events = [{**event, **event.get("fields", {})} for event in events]
    return [
        plot.Batch(datetime.fromisoformat(event["timestamp"]).timestamp(), event["rows"], event["size"])
        for event in events
    ]


def slow_replica(lab: Lab, engine: str) -> None:
    """a purge at the defaults, with 100 application writes a second and a replica"""
    table = lab.table(engine)
    primary, folder = table.engine, lab.folder / f"{engine}-replica"
    assert isinstance(primary, Server)
    replica: Server
    if isinstance(primary, Mysql):
        # The log holds deletes from tables that came from outside it.
        primary.sql("RESET MASTER", "mysql")
        replica = Mysql(engine, folder, primary, "slave_run_triggers_for_rbr=YES")
        lag_check = ["--check-slave-lag", replica.dsn(), "--max-lag", "1"]
        name, peer = "pt-archiver", lambda: peers.pt_archiver(table, "--purge", *lag_check)
    else:
        replica = Postgres(engine, folder, primary)
        name, peer = "LIMIT 1000 loop", lambda: timed(primary.client("work"), peers.limit_loop(table))
    watchers: list[Bystanders] = []

    def watched(work: Callable[[], Result]) -> Result:
        prepare(table, replica)
        watchers.append(Bystanders(table, replica))
        return watchers[-1].beside(work)

    def idle() -> Result:
        table.reset()
        return watched(lambda: timed(["sleep", 3]))

    def ebbtide() -> Result:
        database = f'url = "{primary.url()}"\nreplicas = ["{replica.url()}"]'
        lab.write_policy(table, "purge", workers=1, database=database)
        command = lab.command("run", "--log-format", "json")
        return timed(command, env={"EBBTIDE_LOG": "ebbtide::batch=debug"})

    def one_delete() -> Result:
        return timed(primary.client("work"), peers.one_delete(table))

    with closing(replica):
        *_, theirs, ours = in_turn(
            lab.runs,
            {
                "Idle": idle,
                "One DELETE": table.removing(lambda: watched(one_delete)),
                name: table.removing(lambda: watched(peer)),
                "Ebbtide": table.removing(lambda: watched(ebbtide)),
            },
        )
    most = (0.8, 1.15, 1.25) if engine == "mariadb" else (1, None, None)
    report("true peak lag in any run, s", max(result.figures[LAG] for result in ours), most=most[0])
    report(f"time against {name}", ratio(ours, theirs), most=most[1])
    report(f"application p99 against {name}", ratio(ours, theirs, P99), most=most[2])
    lab.out.mkdir(parents=True, exist_ok=True)
    file = lab.out / f"throttle-{engine}.svg"
    file.write_text(plot.throttle(watchers[-1].lags, batches(ours[-1].stderr)))
    print(f"  The last run is plotted in {file}", flush=True)

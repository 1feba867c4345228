"""An application beside Ebbtide, and the latency that it sees."""

import random
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import NamedTuple

from .lab import Table
from .measure import check
from .servers import Conversation, Server


class Request(NamedTuple):
    ended: float
    milliseconds: float


def percentile(requests: list[Request], share: float, start: float, end: float) -> float:
    times = sorted(it.milliseconds for it in requests if start < it.ended <= end)
    check(bool(times), "the application made no request")
    return times[int(len(times) * share)]


class Writers:
    """Single-row writes to rows that stay, from four sessions and at random moments."""

    SESSIONS = 4

    def __init__(self, table: Table, rate: float) -> None:
        self.table, self.rate = table, rate
        self.requests: list[Request] = []
        self.done = Event()
        self.threads = ThreadPoolExecutor(self.SESSIONS)
        self.jobs: list[Future[None]] = []

    def write(self, session: Conversation) -> None:
        with closing(session):
            due = time.monotonic()
            while not self.done.wait(due - time.monotonic()):
                key = random.randint(self.table.expired + 1, self.table.rows)
                start = time.perf_counter()
                session.change(f"UPDATE events SET amount = amount + 1 WHERE id = {key}")
                self.requests.append(Request(time.time(), 1000 * (time.perf_counter() - start)))
                due = max(due + random.expovariate(self.rate / self.SESSIONS), time.monotonic())

    def __enter__(self) -> "Writers":
        sessions = [Conversation(self.table.engine) for _ in range(self.SESSIONS)]
        self.jobs = [self.threads.submit(self.write, session) for session in sessions]
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        for job in self.jobs:
            job.result()
        self.threads.shutdown()


def pgbench(server: Server, folder: Path, rate: int, seconds: int) -> list[Request]:
    """pgbench's simple-update transactions, at a fixed rate. Its tables must exist."""
    prefix = folder / "pgbench-log"
    options = ["-n", "-N", "-c", "8", "-R", rate, "-T", seconds, "-l", f"--log-prefix={prefix}"]
    command = [str(word) for word in ["pgbench", *options, server.url()]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    requests = []
    for file in folder.glob("pgbench-log*"):
        for line in file.read_text().splitlines():
            _, _, micros, _, second, fraction, _ = map(int, line.split())
            requests.append(Request(second + fraction / 1e6, micros / 1000))
        file.unlink()
    return requests

"""`max_slowdown` beside an application, against fixed settings and under a changing load."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from . import plot
from .application import Request, Writers, percentile, pgbench
from .lab import MILLION, Lab, Table
from .measure import Result, check, in_turn, report, timed
from .replica import batches
from .servers import Server
from .speed import reference

BUDGET, ALLOWED = 2, 2.5
RATE, P99, SLOWDOWN = "thousand rows/s", "p99, ms", "times idle"
# The largest batch and the rows a second of each fixed setting.
FIXED = {
    "postgres": [(500, 25_000), (1000, 50_000), (2000, 100_000), (4000, 200_000)],
    "innodb": [(100, 5_000), (200, 10_000), (400, 20_000), (800, 40_000)],
}
# pgbench's transactions a second, and for how many seconds.
STEPS = [(150, 15), (750, 20), (150, 20)]
SETTLING = 10


def purge_for(lab: Lab, table: Table, throttle: str, seconds: int) -> list[str]:
    lab.write_policy(table, "purge", keys=f"[policies.old.throttle]\n{throttle}")
    return [str(word) for word in lab.command("run", "--json", "--for", f"{seconds}s")]


def steady(lab: Lab, engine: str) -> None:
    """max_slowdown = 2 beside 200 writes a second, against fixed settings"""
    table = reference(lab, engine)
    idles: list[float] = []

    def idle() -> Result:
        table.reset()
        with Writers(table, 200) as writers:
            start, result = time.time(), timed(["sleep", 8])
        idles.append(percentile(writers.requests, 0.99, start, time.time()))
        return replace(result, figures={P99: idles[-1]})

    def contender(throttle: str, seconds: int, resets: bool) -> Callable[[], Result]:
        def work() -> Result:
            if resets:
                table.reset()
            command = purge_for(lab, table, throttle, seconds)
            with Writers(table, 200) as writers:
                start, run = time.time(), subprocess.run(command, capture_output=True, text=True)
                end = time.time()
            check(run.returncode in (0, 3), run.stderr)
            p99 = percentile(writers.requests, 0.99, start, end)
            rate = json.loads(run.stdout)["deleted"] / (end - start) / 1000
            return Result(end - start, 0, figures={RATE: rate, P99: p99, SLOWDOWN: p99 / idles[-1]})

        return work

    contenders = {"Idle": idle, "max_slowdown = 2": contender(f"max_slowdown = {BUDGET}", 20, False)}
    for index, (rows, rate) in enumerate(FIXED.get(engine, FIXED["innodb"])):
        keys = f"max_batch = {rows}\nmax_rows_per_second = {rate}"
        contenders[f"{rows} rows, {rate:,} a second"] = contender(keys, 4, index == 0)
    contenders["The defaults"] = contender("", 4, True)
    _, ours, *fixed = in_turn(lab.runs, contenders)

    def typical(results: list[Result], figure: str) -> float:
        return median(result.figures[figure] for result in results)

    report("p99 against idle", typical(ours, SLOWDOWN), most=ALLOWED)
    gentle = [typical(results, RATE) for results in fixed if typical(results, SLOWDOWN) <= ALLOWED]
    check(bool(gentle), "no fixed setting kept to the budget")
    report("rate against the best fixed setting", typical(ours, RATE) / max(gentle), least=0.5)


def steps(lab: Lab, engine: str) -> None:
    """max_slowdown = 2 beside pgbench, whose load steps up and down"""
    table = replace(lab.table(engine, 8 * MILLION), retain_days=1)
    server = table.engine
    assert isinstance(server, Server)
    stretches: list[list[Request]] = []
    rounds: list[list[float]] = []
    for _ in range(lab.runs):
        table.reset()
        timed(["pgbench", "-i", "-q", "-s", 5, server.url()])
        timed(["sync"])
        alone = {rate: pgbench(server, lab.folder, rate, 8) for rate in dict(STEPS)}
        idle = {rate: percentile(requests, 0.99, 0, time.time()) for rate, requests in alone.items()}
        command = purge_for(lab, table, f"max_slowdown = {BUDGET}", sum(time for _, time in STEPS))
        with tempfile.TemporaryFile("w+") as log:
            run = subprocess.Popen(
                [*command, "--log-format", "json"],
                stdout=subprocess.DEVNULL,
                stderr=log,
                env={"EBBTIDE_LOG": "ebbtide::batch=debug"},
            )
            stretches = [pgbench(server, lab.folder, rate, seconds) for rate, seconds in STEPS]
            check(run.wait() == 3, "the run failed, or had too few rows to last")
            log.seek(0)
            done = batches(log.read())
        rounds.append([])
        for (rate, _), requests in zip(STEPS, stretches):
            settled = min(it.ended for it in requests) + SETTLING
            rounds[-1].append(percentile(requests, 0.99, settled, time.time()) / idle[rate])
    for index in (1, 2):
        what = f"p99 against idle, from {SETTLING} s after the step to {STEPS[index][0]} a second"
        report(what, median(slowdowns[index] for slowdowns in rounds), most=ALLOWED)
    loads, slowdowns = [], []
    for (rate, seconds), requests in zip(STEPS, stretches):
        start = min(it.ended for it in requests)
        loads += [(start, rate), (start + seconds, rate)]
        for end in (start + second for second in range(1, seconds + 1)):
            slowdowns.append((end, percentile(requests, 0.99, end - 4, end) / idle[rate]))
    lab.out.mkdir(parents=True, exist_ok=True)
    file = lab.out / "slowdown.svg"
    file.write_text(plot.slowdown(loads, slowdowns, done))
    print(f"  The last run is plotted in {file}", flush=True)

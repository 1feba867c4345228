"""Times programs, runs contenders in turn, and prints medians and ratios."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median


@dataclass
class Result:
    seconds: float
    # Never below the size of this script's own process, from which the program starts.
    peak_mib: float
    stdout: str = ""
    stderr: str = ""
    rows: int = 0
    # Further figures, each named with its unit.
    figures: dict[str, float] = field(default_factory=dict)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


def timed(command: Sequence[object], stdin: str = "", env: dict[str, str] | None = None) -> Result:
    """Runs a program, which must succeed."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as out:
        with tempfile.TemporaryFile("w+") as err:
            given.write(stdin)
            given.seek(0)
            start = time.perf_counter()
            process = subprocess.Popen(
                words, stdin=given, stdout=out, stderr=err, env={**os.environ, **(env or {})}
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            err.seek(0)
            result = Result(seconds, usage.ru_maxrss / 1024, out.read(), err.read())
    printed = result.stdout[-1000:] + result.stderr[-2000:]
    check(process.returncode == 0, f"{words[0]} exited with {process.returncode}\n{printed}")
    return result


def output(command: Sequence[object], stdin: str = "") -> str:
    return timed(command, stdin).stdout.strip()


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        check(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.05)


def in_turn(runs: int, contenders: dict[str, Callable[[], Result]]) -> list[list[Result]]:
    """Runs each once a round, so that a slow spell of the machine falls on both sides of a ratio."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for left in reversed(range(runs)):
        for name, contender in contenders.items():
            results[name].append(contender())
            if not left:
                describe(name, results[name])
    return list(results.values())


def in_both_orders(runs: int, contenders: dict[str, Callable[[], Result]]) -> list[list[Result]]:
    """For a small difference: twice the rounds, with each contender first in half of them."""
    forward, backward = in_turn(runs, contenders), in_turn(runs, dict(reversed(contenders.items())))
    return [one + other for one, other in zip(forward, reversed(backward))]


def describe(name: str, results: list[Result]) -> None:
    times = [result.seconds for result in results]
    line = f"  {name:32} {median(times):8.3f} s ({min(times):.3f} to {max(times):.3f})"
    if results[0].rows:
        line += f"  {results[0].rows / median(times):,.0f} rows/s"
    if name.startswith("Ebbtide"):
        line += f"  {max(result.peak_mib for result in results):.0f} MiB"
    for figure in results[0].figures:
        line += f"  {figure}: {median(result.figures[figure] for result in results):.2f}"
    print(line, flush=True)


def ratio(top: list[Result], bottom: list[Result], figure: str | None = None) -> float:
    """The median of each round's ratio of times, or of a named figure."""

    def read(result: Result) -> float:
        return result.figures[figure] if figure else result.seconds

    return median(read(a) / read(b) for a, b in zip(top, bottom))


def report(what: str, value: float, least: float | None = None, most: float | None = None) -> None:
    verdict = ""
    if least is not None:
        verdict = f"  (target: at least {least:g}; {'met' if value >= least else 'MISSED'})"
    if most is not None:
        verdict = f"  (target: at most {most:g}; {'met' if value <= most else 'MISSED'})"
    print(f"  => {what}: {value:.3g}{verdict}", flush=True)


def report_memory(*series: list[Result]) -> None:
    report("peak MiB", max(result.peak_mib for results in series for result in results), most=256)

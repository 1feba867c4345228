"""Queries over the archive."""

import csv
import os
from dataclasses import replace
from pathlib import Path

from .growth import with_scattered_rows
from .lab import Lab
from .measure import Result, check, in_turn, output, ratio, report, timed
from .servers import SCRIPT

QUERY = """SELECT kind, count(*), round(sum(amount), 2), count(DISTINCT account_id), max(id)
    FROM {} GROUP BY kind ORDER BY kind"""
# A query takes a fraction of a second, so a few rounds would measure the noise.
ROUNDS = 15


def sql(lab: Lab, engine: str) -> None:
    """sql against DuckDB on a plain glob, on an archive of 5,000,000 rows"""
    table = with_scattered_rows(lab, engine)
    lab.ebbtide(replace(table, expired=table.rows, retain_days=1), "archive")()
    duckdb = Path(output([SCRIPT, "duckdb-path"]))
    path = {"PATH": f"{duckdb.parent}{os.pathsep}{os.environ['PATH']}"}
    glob = f"'{lab.job}/archive/main/events/data/**/*.parquet'"
    answers = []

    def answering(command: list[object]) -> Result:
        result = timed(command, env=path)
        answers.append(list(csv.reader(result.stdout.splitlines()))[1:])
        check(answers[-1] == answers[0], f"the answers differ: {answers[0]} and {answers[-1]}")
        check(sum(int(row[1]) for row in answers[0]) == table.rows, f"rows are missing: {answers[0]}")
        return result

    ours = lab.command("sql", "--csv", QUERY.format("events"))
    plain = [duckdb, "-init", "/dev/null", "-csv", "-c", QUERY.format(glob)]
    contenders = {"Ebbtide, sql": lambda: answering(ours), "DuckDB, a glob": lambda: answering(plain)}
    report("times as long", ratio(*in_turn(max(lab.runs, ROUNDS), contenders)), most=1.3)

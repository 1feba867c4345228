"""Redaction in place on the reference table, against one unbatched UPDATE."""

import json
from collections.abc import Callable

from .lab import Lab, Table
from .measure import Result, check, in_turn, ratio, report, report_memory, timed
from .speed import reference

RULES = 'redact = { score = "null", payload = { value = "removed" } }'
HASH = 'redact = { payload = "hash" }'


def redacting(table: Table, is_done: str, work: Callable[[], Result]) -> Callable[[], Result]:
    """Makes a contender of work that must redact exactly the expired rows."""

    def contender() -> Result:
        table.reset()
        result = work()
        done = f"count(CASE WHEN {is_done} THEN 1 END)"
        expired = f"count(CASE WHEN {is_done} AND {table.is_expired()} THEN 1 END)"
        sql = f"SELECT count(*), {done}, {expired} FROM events"
        found = [int(count) for count in table.engine.sql(sql).split()]
        wanted = [table.rows, table.expired, table.expired]
        check(found == wanted, f"rows, redacted rows, and expired among those: {found}")
        result.rows = table.expired
        return result

    return contender


def redact(lab: Lab, engine: str) -> None:
    """redaction of two columns against one unbatched UPDATE by key range"""
    table, is_done = reference(lab, engine), "score IS NULL AND payload = 'removed'"
    update = f"UPDATE events SET score = NULL, payload = 'removed' WHERE id <= {table.expired}"

    def ebbtide(workers: int, rules: str) -> Callable[[], Result]:
        def work() -> Result:
            lab.write_policy(table, "redact", workers, rules)
            policy_file = lab.job / "ebbtide.toml"
            policy_file.write_text(f'privacy_key = "privacy.key"\n{policy_file.read_text()}')
            (lab.job / "privacy.key").write_text("not a secret, since it is only a benchmark")
            result = timed(lab.command("run", "--json"))
            redacted = json.loads(result.stdout)["redacted"]
            check(redacted == table.expired, f"Ebbtide reports {redacted} rows redacted")
            return result

        return redacting(table, "payload LIKE 'h1:%'" if rules == HASH else is_done, work)

    most = 1 if engine == "sqlite" else 2
    contenders = {
        "One UPDATE": redacting(table, is_done, lambda: timed(table.engine.client("work"), update)),
        "Ebbtide, a keyed hash": ebbtide(most, HASH),
        "Ebbtide, 1 worker": ebbtide(1, RULES),
    }
    if most > 1:
        contenders["Ebbtide, 2 workers"] = ebbtide(2, RULES)
    peer, hashed, one, *two = in_turn(lab.runs, contenders)
    report("rate against one UPDATE, 1 worker", ratio(peer, one))
    for results in two:
        report("rate against one UPDATE, 2 workers", ratio(peer, results), least=0.7)
    report("rate of hashing one column against that UPDATE", ratio(peer, hashed))
    report_memory(hashed, one, *two)

"""Archiving to an encrypted archive, against the same in the clear."""

import base64
import hashlib
import json

from .lab import Lab
from .measure import Result, check, in_both_orders, output, ratio, report, report_memory, timed
from .servers import SCRIPT
from .speed import reference

SECRET = "not a secret, since it is only a benchmark"


def encryption(lab: Lab, engine: str) -> None:
    """archive with an encryption_key, against the same without one"""
    table, workers = reference(lab, engine), 1 if engine == "sqlite" else 2

    def encrypted() -> Result:
        lab.write_policy(table, "archive", workers)
        policy_file = lab.job / "ebbtide.toml"
        policy_file.write_text(f'encryption_key = "archive.key"\n{policy_file.read_text()}')
        (lab.job / "archive.key").write_text(SECRET)
        result = timed(lab.command("run", "--json"))
        deleted = json.loads(result.stdout)["deleted"]
        check(deleted == table.expired, f"Ebbtide reports {deleted} rows deleted")
        result.figures["file bytes a row"] = check_files(lab, deleted) / deleted
        return result

    contenders = {
        "In the clear": lab.ebbtide(table, "archive", workers),
        "Encrypted": table.removing(encrypted),
    }
    plain, ours = in_both_orders(lab.runs, contenders)
    report("time against an archive in the clear", ratio(ours, plain), most=1.1)
    report("size against that archive", ratio(ours, plain, "file bytes a row"))
    report_memory(ours)


def check_files(lab: Lab, rows: int) -> int:
    """Has DuckDB count the rows with the key. Returns the size of the files."""
    place = lab.job / "archive/main/events/data"
    key = base64.b64encode(hashlib.sha256(f"ebbtide parquet key:{SECRET}".encode()).digest())
    files = f"read_parquet('{place}/**/*.parquet', encryption_config = {{footer_key: 'k'}})"
    sql = f"PRAGMA add_parquet_key('k', '{key.decode()}'); SELECT count(*), count(DISTINCT id) FROM {files}"
    found = output([SCRIPT, "duckdb", "-init", "/dev/null", "-csv", "-noheader", "-c", sql])
    check(found == f"{rows},{rows}", f"rows and distinct keys in the archive: {found}")
    return sum(file.stat().st_size for file in place.rglob("*.parquet"))

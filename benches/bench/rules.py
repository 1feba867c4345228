"""Rules under which a row's fate depends on other rows, against a plain age policy."""

from dataclasses import replace

from .lab import MILLION, Lab, Table
from .measure import in_turn, ratio, report, report_memory

KEPT = 5
TENANTS = 1000


def grouped(lab: Lab, engine: str, rows: int, groups: int, index: str = "") -> Table:
    """The reference table, with neighbouring rows in different accounts."""
    return lab.table(engine, rows, f"UPDATE events SET account_id = id % {groups};{index}")


def against_age(lab: Lab, plain: Table, ruled: Table, tenfold: Table | None) -> None:
    for action in ["purge", "archive"]:
        contenders = {
            f"Ebbtide, {action} by age": lab.ebbtide(plain, action),
            f"Ebbtide, {action} by the rule": lab.ebbtide(ruled, action),
        }
        if tenfold and action == "archive":
            contenders["Ebbtide, ten times the rows"] = lab.ebbtide(tenfold, action)
            contenders["One DELETE"] = ruled.one_delete()
            contenders["One DELETE, ten times the rows"] = tenfold.one_delete()
        by_age, by_rule, *large = in_turn(lab.runs, contenders)
        rate = ratio(by_age, by_rule) * ruled.expired / plain.expired
        report(f"{action}: the rule's rate against a plain age", rate, least=0.5)
        if large:
            report("times as long", ratio(large[0], by_rule), most=12)
            report("times as long, for one DELETE", ratio(large[2], large[1]))
        report_memory(by_rule, *large[:1])


def newest_tables(lab: Lab, engine: str, rows: int, groups: int) -> tuple[Table, Table]:
    index = "CREATE INDEX events_group ON events (account_id, created_at);"
    plain = grouped(lab, engine, rows, groups, index)
    expired = plain.rows - KEPT * groups
    rule = f'age_column = "created_at"\nkeep_newest = {{ rows = {KEPT}, per = ["account_id"] }}'
    return plain, replace(plain, expired=expired, rule=rule, condition=f"id <= {expired}")


def keep_newest(lab: Lab, engine: str) -> None:
    """keeping five rows of each of 100 groups, against a plain age policy"""
    plain, ruled = newest_tables(lab, engine, MILLION, 100)
    against_age(lab, plain, ruled, newest_tables(lab, engine, 10 * MILLION, 100)[1])


def many_groups(lab: Lab, engine: str) -> None:
    """the same with 50,000 groups, so that each row of a batch is in a group of its own"""
    against_age(lab, *newest_tables(lab, engine, MILLION, lab.scaled(50_000)), None)


def tenant_tables(lab: Lab, engine: str, rows: int) -> tuple[Table, Table]:
    """One tenant in ten keeps its rows for longer than any row has been there."""
    plain = grouped(lab, engine, rows, TENANTS)
    days = [3650, *[90, 180, 365] * 3]
    settings = ", ".join(f"({tenant}, {days[tenant % 10]})" for tenant in range(TENANTS))
    prepare = f"""CREATE TABLE tenants (id integer PRIMARY KEY, retention_days integer);
        INSERT INTO tenants VALUES {settings};"""
    rule = """age_column = "created_at"\nretain = "90 days"
        retain_from = { table = "tenants", on = { account_id = "id" }, days = "retention_days" }"""
    expired = plain.expired - plain.expired // 10
    condition = f"{plain.is_expired()} AND account_id % 10 > 0"
    return plain, replace(plain, expired=expired, prepare=prepare, rule=rule, condition=condition)


def retain_from(lab: Lab, engine: str) -> None:
    """four periods among 1,000 tenants, against a plain age policy"""
    plain, ruled = tenant_tables(lab, engine, MILLION)
    against_age(lab, plain, ruled, tenant_tables(lab, engine, 10 * MILLION)[1])

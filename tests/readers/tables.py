"""The tables of the readers' check, and the values that each reader must give."""

from dataclasses import dataclass


@dataclass
class Case:
    engine: str
    table: str
    # SQL, after which the table is archived, or the options of a restore in place.
    steps: list[str]
    columns: dict[str, list[str | None]]
    # Whether the files say it all, so that a reader needs no view.
    is_plain: bool = False


def plain(engine: str, columns: dict[str, list[str | tuple[str, str]]]) -> Case:
    """Each column has two values, as text or as SQL with its text, and then a NULL."""
    table = f"from_{engine}"
    pairs = {
        column: [(f"'{it}'", it) if isinstance(it, str) else it for it in values] + [("NULL", None)]
        for column, values in {"id integer PRIMARY KEY": [], **columns}.items()
    }
    pairs["id integer PRIMARY KEY"] = [(id, id) for id in "123"]
    rows = [f"({', '.join(sql for sql, _ in row)})" for row in zip(*pairs.values())]
    session = {"postgres": "SET TimeZone = 'UTC';", "sqlite": ""}.get(engine, "SET NAMES utf8mb4, time_zone = '+00:00';")
    steps = [
        f"{session} CREATE TABLE {table} ({', '.join(pairs)}); INSERT INTO {table} VALUES {rows[0]}",
        f"{session} INSERT INTO {table} VALUES {rows[1]}, {rows[2]}",
    ]
    expected = {column.split()[0]: [text for _, text in values] for column, values in pairs.items()}
    return Case(engine, table, steps, expected, is_plain=True)


INTEGERS = ["-9223372036854775808", "9223372036854775807"]
MOMENTS = ["1901-02-03 04:05:06.000007", "9999-12-30 23:59:59.999999"]
TEXTS = ["", "naïve 🌊, \"quoted\""]
SHARED = {
    "small integer": ["-2147483648", "7"],
    "big bigint": INTEGERS,
    "price numeric(12,2)": ["-0.01", "9999999999.99"],
    "wide numeric(38,10)": ["1234567890123456789012345678.0123456789", "-0.5"],
    "day date": ["1000-01-01", "9999-12-31"],
    "clock time(6)": ["00:00:00", "23:59:59.999999"],
}
MYSQL = {
    **SHARED,
    "huge bigint unsigned": ["0", "18446744073709551615"],
    "single float": ["0.5", "-16777216.0"],
    "ratio double": ["0.1", "1e+300"],
    "wall datetime(6)": MOMENTS,
    "instant timestamp(6) NULL": ["1970-01-02 00:00:00", "2037-01-01 01:02:03.456789"],
    "words varchar(40) CHARACTER SET utf8mb4": TEXTS,
    "raw blob": [("X''", "x"), ("X'00ff'", "x00ff")],
}
SCATTERED = range(2, 41, 3)

CASES = [
    plain(
        "postgres",
        {
            **SHARED,
            "flag boolean": [("true", "True"), ("false", "False")],
            "unbounded numeric": ["12345678901234567890.000000000000000001", "-3"],
            "single real": ["0.5", ("'-Infinity'", "-inf")],
            "ratio float8": ["-0.0", ("'NaN'", "nan")],
            "wall timestamp": MOMENTS,
            "instant timestamptz": MOMENTS,
            "words text": TEXTS,
            "raw bytea": [("''", "x"), ("'\\x00ff'", "x00ff")],
            "token uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
        },
    ),
    plain("mysql", MYSQL),
    plain("mariadb", MYSQL),
    plain(
        "sqlite",
        {
            "big integer": INTEGERS,
            "ratio real": ["0.1", "1e+300"],
            "price numeric(10,2)": [("2", "2.0"), "0.99"],
            "words text": TEXTS,
            "raw blob": [("X''", "x"), ("X'00ff'", "x00ff")],
        },
    ),
    Case(
        "postgres",
        "changed",
        [
            """CREATE TABLE changed (id int PRIMARY KEY, n int, price numeric(6,4), day date, wall timestamp,
                 code int, raw text, until date, odd numeric(5,2), gone time);
               INSERT INTO changed VALUES (1, 1, 1.2345, '2020-01-01', '2020-01-01 10:00', 7, 'é',
                 '0044-03-15 BC', 'NaN', '01:02:03')""",
            """ALTER TABLE changed ALTER n TYPE bigint, ALTER price TYPE numeric, ALTER day TYPE timestamp,
                 ALTER wall TYPE timestamptz, ALTER code TYPE text, ALTER raw TYPE bytea USING '', DROP gone,
                 ADD new bool;
               INSERT INTO changed VALUES (2, 5000000000, 100.5, '2021-01-01 01:00', '2021-01-01 10:00+01',
                 'x', '\\xff', '2020-02-02', 1.25, true)""",
        ],
        {
            "id": ["1", "2"],
            "n": ["1", "5000000000"],
            "price": ["1.2345", "100.5"],
            "day": ["2020-01-01 00:00:00", "2021-01-01 01:00:00"],
            "wall": ["2020-01-01 10:00:00", "2021-01-01 09:00:00"],
            "code": ["7", "x"],
            "raw": ["xc3a9", "xff"],
            "until": [None, "2020-02-02"],
            "odd": ["nan", "1.25"],
            "new": [None, "True"],
            "gone": ["01:02:03", None],
            "until_text": ["0044-03-15 BC", "2020-02-02"],
            "odd_text": ["NaN", "1.25"],
        },
    ),
    Case(
        "sqlite",
        "it's loose; 100%",
        [
            """CREATE TABLE "it's loose; 100%" (id integer PRIMARY KEY, "a `${b}` /c" integer, untyped);
               INSERT INTO "it's loose; 100%" VALUES (1, 1.5, 1), (2, 'n/a', 2)""",
        ],
        {
            "id": ["1", "2"],
            "a `${b}` /c": ["1.5", None],
            "untyped": ["1", "2"],
            "a `${b}` /c_text": ["1.5", "n/a"],
        },
    ),
    Case(
        "sqlite",
        "restored",
        [
            "CREATE TABLE restored (id integer PRIMARY KEY, version integer); INSERT INTO restored VALUES "
            + ", ".join(f"({id}, 1)" for id in range(1, 41)),
            " ".join(f"--match id={id}" for id in SCATTERED),
            "UPDATE restored SET version = 2",
            "--match id=5",
            "UPDATE restored SET version = 3",
        ],
        {
            "id": [str(id) for id in range(1, 41)],
            "version": ["3" if id == 5 else "2" if id in SCATTERED else "1" for id in range(1, 41)],
        },
    ),
]

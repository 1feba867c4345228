"""Reads tables with one reader, and prints its version and each column's values as text."""

import datetime
import decimal
import json
import os
import subprocess
import sys
from pathlib import Path


def spelt(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, (bytes, bytearray)):
        return f"x{value.hex()}"
    if isinstance(value, decimal.Decimal):
        return f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    if isinstance(value, datetime.datetime):
        utc = value.astimezone(datetime.timezone.utc) if value.tzinfo else value
        return str(utc.replace(tzinfo=None))
    return str(value)


def data_folder(database: str, table: str) -> Path:
    return next(Path().glob(f"*/{database}/{table}/data"))


def with_pyarrow(tables: list) -> tuple[str, list]:
    import pyarrow.dataset

    read = [pyarrow.dataset.dataset(data_folder(*table)).to_table() for table in tables]
    return pyarrow.__version__, [table.drop_columns("_ebbtide_exact").to_pylist() for table in read]


def with_polars(tables: list) -> tuple[str, list]:
    import polars

    files = [sorted(data_folder(*table).rglob("*.parquet")) for table in tables]
    read = [polars.read_parquet(paths, glob=False, hive_partitioning=False) for paths in files]
    return polars.__version__, [table.drop("_ebbtide_exact").to_dicts() for table in read]


def with_duckdb(tables: list) -> tuple[str, list]:
    """DuckDB's shell hands its rows over as Parquet, which keeps their types."""
    import pyarrow.parquet

    shell = [os.environ["DUCKDB"], "-init", "/dev/null", "-bail"]
    copies = [f'COPY (FROM "{table}") TO \'{number}.parquet\';' for number, (_, table) in enumerate(tables)]
    subprocess.run(shell, input="\n".join([".read duckdb.sql", *copies]), text=True, check=True)
    version = subprocess.check_output([shell[0], "--version"], text=True).split()[0].lstrip("v")
    return version, [pyarrow.parquet.read_table(f"{number}.parquet").to_pylist() for number in range(len(tables))]


def with_spark(tables: list) -> tuple[str, list]:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.sql.shuffle.partitions", "1").getOrCreate()
    for statement in Path("spark.sql").read_text().split(";\n")[:-1]:
        spark.sql(statement)
    return spark.version, [[row.asDict() for row in spark.table(f"`{table}`").collect()] for _, table in tables]


def main() -> None:
    readers = {"pyarrow": with_pyarrow, "polars": with_polars, "duckdb": with_duckdb, "spark": with_spark}
    version, tables = readers[sys.argv[1]](json.loads(sys.argv[2]))
    tables = [sorted(rows, key=lambda row: row["id"]) for rows in tables]
    columns = [{name: [spelt(row[name]) for row in rows] for name in rows[0]} for rows in tables]
    print("\n" + json.dumps([version, columns]))


if __name__ == "__main__":
    main()

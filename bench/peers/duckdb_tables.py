"""DuckDB's work that is not timed: `sales LAYOUT LINEITEM FOLDER` and `fingerprint FOLDER`."""

import sys

import duckdb

SALES = """
SELECT l_orderkey AS id, l_shipmode AS region, l_shipdate AS day, l_quantity::BIGINT AS units,
    (l_extendedprice / l_quantity)::DECIMAL(15, 2) AS price, l_comment AS note
FROM read_parquet($lineitem)
"""
HUNDRED_DAYS = f"SELECT * REPLACE (DATE '2026-01-01' + (hash(id) % 100)::INTEGER AS day) FROM ({SALES})"

# For each layout: the rows, their path in the folder, and how they are written.
LAYOUTS = {
    "csv": (SALES, "sales.csv", "FORMAT csv"),
    "jsonl": (SALES, "sales.jsonl", "FORMAT json"),
    "by-day": (HUNDRED_DAYS, "", "FORMAT parquet, PARTITION_BY day"),
    "sorted": (f"{HUNDRED_DAYS} ORDER BY day", "sales.parquet", "FORMAT parquet"),
}


def sales(database: duckdb.DuckDBPyConnection, layout: str, lineitem: str, folder: str) -> None:
    """Writes TPC-H's line items as input for the example `sales`."""
    rows, name, options = LAYOUTS[layout]
    database.execute(f"COPY ({rows}) TO $to ({options})", {"lineitem": lineitem, "to": f"{folder}/{name}"})


def fingerprint(database: duckdb.DuckDBPyConnection, folder: str) -> None:
    """Prints the total length of the Parquet files' rows as text, and the sum of their hashes."""
    table = database.read_parquet(f"{folder}/*.parquet")
    # Engines round a float's last digits differently.
    fields = [
        f"printf('%.10g', #{position})" if str(kind) == "DOUBLE" else f"#{position}::VARCHAR"
        for position, kind in enumerate(table.types, start=1)
    ]
    lines = table.project(f"[{', '.join(fields)}]::VARCHAR AS line")
    [(length, hashes)] = lines.aggregate("sum(strlen(line)), sum(hash(line))").fetchall()
    print(length or 0, (hashes or 0) % 2**64)


def main(task: str, *paths: str) -> None:
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    if task == "sales":
        sales(database, *paths)
    else:
        fingerprint(database, *paths)


if __name__ == "__main__":
    main(*sys.argv[1:])

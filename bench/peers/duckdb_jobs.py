"""The benchmark's jobs on DuckDB's own operators: `JOB INPUT OUTPUT CORES SCRATCH`."""

import sys
from pathlib import Path

import duckdb

FORMAT = "delim '\t', quote '', escape '', header false"


def table(pattern: str, names: str, numbers: tuple[str, ...] = ()) -> str:
    columns = {name: "BIGINT" if name in numbers else "VARCHAR" for name in names.split()}
    options = "delim='\t', quote='', escape='', header=false, auto_detect=false"
    return f"read_csv(getvariable('input') || '/{pattern}', {options}, columns={columns})"


LINES = table("*", "line")
FLOWS = table("*", "time phone mac address site kind sent received up down status", ("up", "down"))
ORDERS = table("orders*", "id date product amount")
PRODUCTS = table("products*", "product name category price")

QUERIES = {
    "wordcount": f"SELECT word, count(*) FROM (SELECT unnest(split(line, ' ')) word FROM {LINES}) GROUP BY 1",
    "sort": f"SELECT line FROM {LINES} ORDER BY line",
    "flow-sum": f"SELECT phone, sum(up), sum(down), sum(up) + sum(down) FROM {FLOWS} GROUP BY phone",
    "join-reduce": f"SELECT id, date, name, category, price FROM {ORDERS} JOIN {PRODUCTS} USING (product)",
}

TPCH_TABLES = ("region", "nation", "supplier", "customer", "orders", "lineitem")
SALE_TYPES = {"region": "VARCHAR", "day": "DATE", "units": "BIGINT", "price": "DECIMAL(15, 2)"}
SALES_BY_REGION = "SELECT region, sum(units)::BIGINT, sum(price * units), max(day) FROM {} GROUP BY region"


def tpch_table(name: str) -> str:
    return f"read_parquet(getvariable('input') || '/{name}/*.parquet')"


def tpch(query: int) -> str:
    text = (Path(__file__).parent / f"tpch/q{query}.sql").read_text()
    views = [f"{name} AS NOT MATERIALIZED (FROM {tpch_table(name)})" for name in TPCH_TABLES if name in text]
    return f"WITH {', '.join(views)} {text}"


# These write Parquet.
TABLE_QUERIES = {
    **{f"tpch-q{query}": tpch(query) for query in (1, 3, 5, 6, 18)},
    "sales-csv": SALES_BY_REGION.format(f"read_csv(getvariable('input') || '/*', types={SALE_TYPES})"),
    "sales-jsonl": SALES_BY_REGION.format(f"read_ndjson(getvariable('input') || '/*', columns={SALE_TYPES})"),
    "sales-of-one-day": SALES_BY_REGION.format(
        "read_parquet(getvariable('input') || '/**/*.parquet') WHERE day = DATE '2026-02-14'"
    ),
    "tpch-filter": f"FROM {tpch_table('lineitem')} WHERE l_quantity > 5",
}


def main(job: str, folder: str, output: str, cores: str, scratch: str) -> None:
    Path(output).mkdir()
    database = duckdb.connect(config={"threads": cores, "temp_directory": scratch})
    database.execute(f"SET preserve_insertion_order = {job == 'sort'}")
    database.execute("SET VARIABLE input = ?", [folder])
    if job in TABLE_QUERIES:
        database.execute(f"COPY ({TABLE_QUERIES[job]}) TO ? (FORMAT parquet)", [f"{output}/part-0.parquet"])
    else:
        database.execute(f"COPY ({QUERIES[job]}) TO ? (FORMAT csv, {FORMAT})", [f"{output}/part-0"])


if __name__ == "__main__":
    main(*sys.argv[1:])

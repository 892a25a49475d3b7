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


def main(job: str, folder: str, output: str, cores: str, scratch: str) -> None:
    Path(output).mkdir()
    database = duckdb.connect(config={"threads": cores, "temp_directory": scratch})
    database.execute(f"SET preserve_insertion_order = {job == 'sort'}")
    database.execute("SET VARIABLE input = ?", [folder])
    database.execute(f"COPY ({QUERIES[job]}) TO ? (FORMAT csv, {FORMAT})", [f"{output}/part-0"])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The Python examples' own functions, in a loop of native CPython: `JOB INPUT OUTPUT CORES SCRATCH`."""

import runpy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


def example(name: str) -> dict[str, Any]:
    sys.path.append(str(ROOT / "guest-sdk/python"))
    return runpy.run_path(str(ROOT / "examples" / name / "job.py"))


def map_and_combine(
    records: Iterable[Any], mapper: Callable[[Any], Any], combine: Callable[[Any, Any], Any]
) -> dict[Any, Any]:
    table: dict[Any, Any] = {}
    for record in records:
        for key, value in mapper(record):
            old = table.get(key)
            table[key] = value if old is None else combine(old, value)
    return table


def wordcount(folder: Path, output: Path) -> None:
    job = example("wordcount-python")
    lines = (line for file in sorted(folder.iterdir()) for line in file.open("rb"))
    counts = map_and_combine(lines, job["words"], job["add"])
    (output / "part-0").write_bytes(b"".join(b"%b\t%d\n" % count for count in sorted(counts.items())))


def tpch_q1(folder: Path, output: Path) -> None:
    # Only this job pays for the import.
    import pyarrow.parquet

    job = example("pricing-python")
    files = map(pyarrow.parquet.ParquetFile, sorted(folder.glob("lineitem/*.parquet")))
    batches = (it for file in files for it in file.iter_batches(columns=list(job["ITEM"]), use_threads=False))
    totals = map_and_combine((row for it in batches for row in it.to_pylist()), job["price"], job["add_up"])
    pairs = (pair for group in sorted(totals) for pair in job["summarize"](group, iter([totals[group]])))
    rows = [dict(zip(job["SUMMARY"], key + value, strict=True)) for key, value in pairs]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), output / "part-0.parquet")


if __name__ == "__main__":
    name, folder, output = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    output.mkdir()
    {"wordcount": wordcount, "tpch-q1": tpch_q1}[name](folder, output)

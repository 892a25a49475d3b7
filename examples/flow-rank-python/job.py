"""Sums each phone's traffic, then ranks the phones by their totals."""

from collections.abc import Iterator

from shufflebox import Descending, Job, Stage

Traffic = tuple[int, int]


def parse(line: str) -> Iterator[tuple[str, Traffic]]:
    if line.strip():
        _time, phone, *_, up, down, _status = line.split("\t")
        yield phone, (int(up), int(down))


def add(a: Traffic, b: Traffic) -> Traffic:
    return a[0] + b[0], a[1] + b[1]


def by_total(phone: str, traffic: Traffic) -> Iterator[tuple[tuple[Descending, str], Traffic]]:
    yield (Descending(sum(traffic)), phone), traffic


def rows(
    rank: tuple[Descending, str], traffic: Iterator[Traffic]
) -> Iterator[tuple[str, tuple[int, int, int]]]:
    total, phone = rank
    for up, down in traffic:
        yield phone, (up, down, total.value)


COLUMNS = {"phone": "text", "up": "int", "down": "int", "total": "int"}

job = Job(
    Stage(name="sum", map=parse, combine=add),
    Stage(name="rank", map=by_total, total_order=True, reduce=rows, columns=COLUMNS),
)

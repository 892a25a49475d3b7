"""Lists each user's pages in time order, with a secondary sort."""

from collections.abc import Iterator

from shufflebox import Job, Stage


def parse(line: str) -> Iterator[tuple[str, int, str]]:
    if line.strip():
        user, time, page = line.split("\t")
        yield user, int(time), page


def path(user: str, visits: Iterator[tuple[int, str]]) -> Iterator[tuple[str, str]]:
    yield user, ",".join(page for _time, page in visits)


job = Job(Stage(map=parse, secondary_sort=True, reduce=path, columns={"user": "text", "pages": "text"}))

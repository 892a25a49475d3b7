from collections.abc import Iterator
from operator import add

from shufflebox import Job, Stage


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def total(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


job = Job(Stage(map=words, combine=add, reduce=total, columns={"word": "text", "count": "int"}))

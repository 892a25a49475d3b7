"""Counts words: runs of bytes between ASCII white space."""

from collections.abc import Iterator
from operator import add

from shufflebox import Each, Job, Stage


def words(line: bytes) -> Iterator[tuple[Each, int]]:
    yield Each(line.split()), 1


def total(word: bytes, counts: Iterator[int]) -> Iterator[tuple[bytes, int]]:
    yield word, sum(counts)


job = Job(Stage(map=words, combine=add, reduce=total, binary=True, columns={"word": "text", "count": "int"}))

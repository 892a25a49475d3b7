"""Counts words: runs of bytes between ASCII white space."""

from collections.abc import Iterator
from operator import add

from shufflebox import Each, Job, Stage


def words(line: bytes) -> Iterator[tuple[Each, int]]:
    yield Each(line.split()), 1


job = Job(Stage(map=words, combine=add, binary=True, columns={"word": "text", "count": "int"}))

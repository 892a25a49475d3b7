"""Counts words: runs of bytes between ASCII white space."""

from collections.abc import Iterator
from operator import add

from shufflebox import Job, Stage


def words(line: bytes) -> Iterator[tuple[bytes, int]]:
    for word in line.split():
        yield word, 1


job = Job(Stage(map=words, combine=add, binary=True, columns={"word": "text", "count": "int"}))

from collections.abc import Iterator
from operator import add

from shufflebox import Job, Stage


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


job = Job(Stage(map=words, combine=add, columns={"word": "text", "count": "int"}))

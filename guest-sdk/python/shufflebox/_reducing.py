"""Runs a reduce task, and the combiner when the host merges spills."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

from ._host import Column, Groups, pack, unpack
from ._keys import decode_key
from ._model import Stage
from ._records import Cursor
from ._step import Generator, start
from ._task import Attempt
from ._values import decode_value, decode_values, encode_value


def combine_groups(combine: Callable[[Any, Any], Any], groups: Groups) -> Column:
    values = unpack(groups.values)
    return pack(
        [
            values[first]
            if end - first == 1
            else encode_value(reduce(combine, map(decode_value, values[first:end])))
            for first, end in zip([0, *groups.ends], groups.ends, strict=False)
        ]
    )


class ReduceTask:
    def __init__(self, stage: Stage, attempt: Attempt) -> None:
        self._stage = stage
        self._attempt = attempt
        self._groups: Iterator[tuple[int, int, Any]] = iter(())
        self._values: list[Any] = []
        self._unfinished = False

    def run(self) -> None:
        reducer = start(self._stage.reduce or self._pass_on, "reduce")
        self._attempt.outbox.add(chain.from_iterable(self._results(reducer.each)))
        self._attempt.outbox.add(reducer.finish())

    def _pass_on(self, key: Any, values: Iterator[Any]) -> Iterator[Any]:
        if self._stage.combine:
            yield key, reduce(self._stage.combine, values)
        else:
            for value in values:
                yield key, value[1] if self._stage.secondary_sort else value

    def _results(self, reducer: Generator) -> Iterator[Iterator[Any]]:
        while self._read_batch():
            # Reading a key's further values replaces the groups.
            while group := next(self._groups, None):
                first, end, key = group
                if self._unfinished and end == len(self._values):
                    runs = self._runs(first)
                    yield reducer(key, chain.from_iterable(runs))
                    for _unread in runs:
                        pass
                else:
                    yield reducer(key, iter(self._values[first:end]))

    def _runs(self, first: int) -> Iterator[list[Any]]:
        """The values of a key that goes on past this batch."""
        end = len(self._values)
        yield self._values[first:]
        while self._unfinished and end == len(self._values) and self._read_batch():
            _, end, _ = next(self._groups)
            yield self._values[:end]

    def _read_batch(self) -> bool:
        self._attempt.cursor = None
        batch = self._attempt.host.read_groups()
        if batch is None:
            return False
        self._values = decode_values(batch.values.data)
        if len(self._values) != len(batch.values.ends):
            raise ValueError("a value is not exactly one item of MessagePack")
        if self._stage.secondary_sort:
            self._values = list(zip(map(decode_key, unpack(batch.orders)), self._values, strict=True))
        self._unfinished = batch.unfinished
        cursor = self._attempt.cursor = Cursor([0, *batch.ends[:-1]])
        self._groups = zip(cursor.items, batch.ends, map(decode_key, unpack(batch.keys)), strict=True)
        return True

"""Runs a reduce task, and the combiner on the groups that the host hands over."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

from ._host import Column, Groups, pack, unpack
from ._keys import decode_key
from ._model import Stage, Step
from ._records import Cursor
from ._step import Generator, start
from ._task import Attempt
from ._values import decode_values, encode_value


def combine_groups(combine: Callable[[Any, Any], Any], groups: Groups, attempt: Attempt) -> Column:
    """Merges each key's values into one."""
    values = _decode_all(groups.values)
    cursor = attempt.cursor = Cursor([0, *groups.ends[:-1]])
    bounds = zip(cursor.items, groups.ends, strict=True)
    merged = pack([encode_value(reduce(combine, values[first:end])) for first, end in bounds])
    attempt.cursor = None
    return merged


def identity_reduce(attempt: Attempt) -> None:
    """Runs a reduce task that has no reducer: emits each pair as it is, without decoding it."""
    while batch := attempt.host.read_groups():
        if len(batch.keys.ends) == len(batch.values.ends):
            attempt.output.flush()
            attempt.host.emit(batch.keys, pack(()), batch.values, [])
            continue
        values = unpack(batch.values)
        for key, first, end in zip(unpack(batch.keys), [0, *batch.ends], batch.ends, strict=False):
            attempt.output.add_encoded(key, values[first:end])


def _decode_all(column: Column) -> list[Any]:
    values = decode_values(column.data)
    if len(values) != len(column.ends):
        raise ValueError("a value is not exactly one item of MessagePack")
    return values


class ReduceTask:
    """Feeds a reducer each key with an iterator over its values, which may span batches."""

    def __init__(self, stage: Stage, attempt: Attempt) -> None:
        self._stage = stage
        self._attempt = attempt
        self._groups: Iterator[tuple[int, int, Any]] = iter(())
        self._values: list[Any] = []
        self._unfinished = False

    def run(self, step: Step) -> None:
        reducer = start(step, "reduce")
        self._attempt.output.add(chain.from_iterable(self._results(reducer.each)))
        self._attempt.output.add(reducer.finish())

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
        self._values = _decode_all(batch.values)
        if self._stage.secondary_sort:
            self._values = list(zip(map(decode_key, unpack(batch.orders)), self._values, strict=True))
        self._unfinished = batch.unfinished
        cursor = self._attempt.cursor = Cursor([0, *batch.ends[:-1]])
        self._groups = zip(cursor.items, batch.ends, map(decode_key, unpack(batch.keys)), strict=True)
        return True

"""Runs a reduce task, and the combiner on the groups that the host hands over."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

from ._accelerated import decode_key, decode_values, encode_value, unpack
from ._failure import emitting_lines
from ._host import Column, Groups, pack
from ._model import Stage, Step
from ._output_buffer import BATCH_BYTES
from ._pairs import Call
from ._records import Cursor
from ._step import Generator, emit, start
from ._task import Attempt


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
            # Each value gets its own copy of the key, which may be long.
            step = max(BATCH_BYTES // (len(key) + 1), 1)
            for some in (values[at : min(at + step, end)] for at in range(first, end, step)):
                attempt.output.add_encoded([key] * len(some), some)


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
        self._attempt.host.set_stack(emitting_lines(reducer.written))
        emit(self._calls(reducer.each), self._attempt.output)
        emit([reducer.finish()], self._attempt.output)

    def _calls(self, reducer: Generator) -> Iterator[Call]:
        while self._read_batch():
            # Not a `for` loop: `self._groups` is replaced when a key's values continue into the next batch.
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

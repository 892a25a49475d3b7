"""Runs a map task."""

import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, starmap
from typing import Any

from ._accelerated import decode_value
from ._combiner import Combiner
from ._failure import emitting_lines, problem
from ._host import Batch, pack
from ._model import Stage
from ._pairs import Call
from ._records import RawFile, decode, has_keys
from ._step import Generator, Sink, emit, start
from ._task import Attempt


class MapTask:
    """Feeds each record to the mapper of its input, and passes the pairs on."""

    def __init__(self, stage: Stage, attempt: Attempt) -> None:
        self._stage = stage
        self._attempt = attempt
        self._skipping = attempt.context["skipping"]
        # A merge cannot be rolled back, so while records may be skipped, only the host combines.
        self._sink: Sink = (
            Combiner(stage.combine, attempt) if stage.combine and not self._skipping else attempt.output
        )
        steps: Mapping[Any, Any] = stage.map if isinstance(stage.map, Mapping) else {None: stage.map}
        self._mappers = {name: start(step, "map") for name, step in steps.items() if step}
        attempt.host.set_stack(emitting_lines(it for step in self._mappers.values() for it in step.written))

    def run(self) -> None:
        attempt = self._attempt
        batch = self._read()
        while batch:
            if batch.records.source:
                attempt.source = decode_value(batch.records.source)
            batch = self._map_file(batch) if attempt.source["kind"] == "chunks" else self._map_batch(batch)
        attempt.source = {}
        self._emit(mapper.finish() for mapper in self._mappers.values())
        self._sink.flush()

    def _read(self) -> Batch | None:
        return self._attempt.host.read_batch(None)

    def _emit(self, calls: Iterable[Call]) -> None:
        emit(calls, self._sink, 3 if self._stage.secondary_sort else 2)

    def _mapper(self) -> Generator | None:
        mapper = self._mappers.get(self._attempt.source["input"]) or self._mappers.get(None)
        return mapper.each if mapper else None

    def _map_file(self, first: Batch) -> Batch | None:
        file = RawFile(first, self._read)
        mapper = self._mapper()
        if mapper is None:
            raise ValueError("a stage that reads a raw input needs a mapper")
        self._emit([mapper(io.BufferedReader(file))])
        return file.following()

    def _map_batch(self, batch: Batch) -> Batch | None:
        attempt, stage, mapper = self._attempt, self._stage, self._mapper()
        kind = attempt.source["kind"]
        if kind == "pairs" and not (mapper or stage.partition or stage.secondary_sort):
            attempt.output.flush()
            attempt.host.emit(batch.records.keys, pack(()), batch.records.values, [])
            return self._read()
        attempt.offsets = batch.records.offsets
        attempt.cursor, records = decode(batch, kind, stage.binary)
        mapper = mapper or _PASS_ON[kind]
        calls = starmap(mapper, records) if has_keys(kind) else map(mapper, records)
        if self._skipping:
            self._emit_or_skip(calls, len(attempt.offsets))
        else:
            self._emit(calls)
        attempt.cursor = None
        return self._read()

    def _emit_or_skip(self, calls: Iterator[Call], count: int) -> None:
        for _ in range(count):
            try:
                with self._attempt.output.transaction():
                    self._emit(islice(calls, 1))
            except MemoryError:
                raise
            except Exception as error:
                self._attempt.host.skip(problem(error))


def _pass_pair(key: Any, value: Any) -> Call:
    yield key, value


_PASS_ON: dict[str, Generator] = {
    "pairs": _pass_pair,
    "key-value": _pass_pair,
    "bytes": lambda record: _pass_pair(record, None),
    "rows": lambda row: _pass_pair((), row),
}

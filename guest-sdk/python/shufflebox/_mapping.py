"""Runs a map task."""

import io
from collections.abc import Iterator, Mapping
from itertools import chain, starmap
from typing import Any

from ._combiner import CombiningTable
from ._failure import problem
from ._host import Records, pack
from ._model import Stage
from ._records import Cursor, RawFile, decoder, has_keys, undecoded
from ._step import Generator, start
from ._task import Attempt
from ._values import decode_value


class MapTask:
    """Feeds each record to the mapper of its input, and passes the pairs on."""

    def __init__(self, stage: Stage, attempt: Attempt) -> None:
        self._stage = stage
        self._attempt = attempt
        self._skipping = attempt.context["skipping"]
        # A merge cannot be taken back, so while records may be skipped, only the host combines.
        self._sink = (
            CombiningTable(stage.combine, attempt.host, attempt.output, attempt.context["memory"] // 4)
            if stage.combine and not self._skipping
            else attempt.output
        )
        steps: Mapping[Any, Any] = stage.map if isinstance(stage.map, Mapping) else {None: stage.map}
        self._mappers = {name: start(step, "map") for name, step in steps.items() if step}

    def run(self) -> None:
        attempt = self._attempt
        batch = attempt.host.read_records()
        while batch:
            if batch.source:
                attempt.source = decode_value(batch.source)
            batch = self._map_file(batch) if attempt.source["kind"] == "chunks" else self._map_batch(batch)
        attempt.source = {}
        for mapper in self._mappers.values():
            self._sink.add(mapper.finish())
        self._sink.flush()

    def _mapper(self) -> Generator | None:
        mapper = self._mappers.get(self._attempt.source["input"]) or self._mappers.get(None)
        return mapper.each if mapper else None

    def _map_file(self, first: Records) -> Records | None:
        file = RawFile(first, self._attempt.host.read_records)
        mapper = self._mapper()
        if mapper is None:
            raise ValueError("a stage that reads a raw input needs a mapper")
        self._sink.add(mapper(io.BufferedReader(file)))
        return file.following()

    def _map_batch(self, batch: Records) -> Records | None:
        attempt, stage, mapper = self._attempt, self._stage, self._mapper()
        kind = attempt.source["kind"]
        if kind == "pairs" and not (mapper or stage.partition or stage.secondary_sort):
            attempt.output.flush()
            attempt.host.emit(batch.keys, pack(()), batch.values, [])
            return attempt.host.read_records()
        attempt.offsets, attempt.cursor = batch.offsets, Cursor(undecoded(batch, kind))
        records = attempt.cursor.items
        if not (kind == "bytes" and stage.binary):
            records = map(decoder(kind, stage.binary), records)
        mapper = mapper or _PASS_ON[kind]
        results = starmap(mapper, records) if has_keys(kind) else map(mapper, records)
        if self._skipping:
            self._add_or_skip(results, len(batch.offsets))
        else:
            self._sink.add(chain.from_iterable(results))
        attempt.cursor = None
        return attempt.host.read_records()

    def _add_or_skip(self, results: Iterator[Iterator[Any]], count: int) -> None:
        output = self._attempt.output
        for _ in range(count):
            try:
                with output.transaction():
                    output.add(next(results))
            except MemoryError:
                raise
            except Exception as error:
                self._attempt.host.skip(problem(error))


def _pass_pair(key: Any, value: Any) -> Iterator[Any]:
    yield key, value


_PASS_ON: dict[str, Generator] = {
    "pairs": _pass_pair,
    "key-value": _pass_pair,
    "bytes": lambda record: _pass_pair(record, None),
    "rows": lambda row: _pass_pair((), row),
}

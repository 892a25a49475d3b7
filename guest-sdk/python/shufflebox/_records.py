"""From the host's batches to the records that a mapper gets."""

import io
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any

from ._accelerated import Rows, decode_key, decode_value, unpack
from ._host import Batch
from ._rows import Array, Row


class Cursor:
    """Iterates over a batch's items, and can say which is the current one without counting them."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = iter(items)
        self._length = len(items)

    @property
    def index(self) -> int:
        return self._length - length_hint(self.items) - 1


def has_keys(kind: str) -> bool:
    return kind in ("pairs", "key-value")


def decode(batch: Batch, kind: str, binary: bool) -> tuple[Cursor, Iterator[Any]]:
    """A batch's records, with the cursor that points at the latest. A record that has a key is a pair.

    Each is decoded as it is taken, so a bad one fails alone, and the iterator goes on after it.
    """
    records = batch.records
    if kind == "rows" and not records.values.ends:
        cursor = Cursor(range(len(records.offsets)))
        return cursor, map(Rows(list(map(_array, batch.arrays))).row, cursor.items)
    values = unpack(records.values)
    cursor = Cursor(list(zip(unpack(records.keys), values, strict=True)) if has_keys(kind) else values)
    decoder = _decoder(kind, binary)
    return cursor, map(decoder, cursor.items) if decoder else cursor.items


def _array(given: Any) -> Array:
    values = given.values
    return Array(given.name, given.layout.value, given.scale, given.validity, values.data, values.ends)


def _decoder(kind: str, binary: bool) -> Callable[[Any], Any] | None:
    if kind == "pairs":
        return lambda pair: (decode_key(pair[0]), decode_value(pair[1]))
    if kind == "rows":
        return lambda row: Row(decode_value(row))
    if binary or kind == "chunks":
        return None
    return bytes.decode if kind == "bytes" else lambda pair: (pair[0].decode(), pair[1].decode())


class RawFile(io.RawIOBase):
    """One file of a `raw` input, as a stream over the batches that carry it."""

    def __init__(self, first: Batch, read: Callable[[], Batch | None]) -> None:
        self._rest = memoryview(first.records.values.data)
        self._read = read
        self._ended = False
        self._following: Batch | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest and not self._ended:
            self._advance()
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def following(self) -> Batch | None:
        """Skips the rest of this file, and returns the first batch of the next file."""
        while not self._ended:
            self._advance()
        return self._following

    def _advance(self) -> None:
        batch = self._read()
        if batch is None or batch.records.source is not None:
            self._ended, self._following, self._rest = True, batch, memoryview(b"")
        else:
            self._rest = memoryview(batch.records.values.data)

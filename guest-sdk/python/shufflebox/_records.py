"""From the host's batches to the records that a mapper gets."""

import io
from collections.abc import Callable
from operator import length_hint
from typing import Any, NoReturn

from ._host import Records, unpack
from ._keys import decode_key
from ._values import decode_value


class Row(dict[str, Any]):
    """A row of a table."""

    def __missing__(self, column: str) -> NoReturn:
        raise KeyError(f"there is no column {column!r}: the row has {', '.join(self) or 'none'}")


class Cursor:
    """Iterates over a batch's items, and can say which is the current one without counting them."""

    def __init__(self, items: list[Any]) -> None:
        self.items = iter(items)
        self._length = len(items)

    @property
    def index(self) -> int:
        return self._length - length_hint(self.items) - 1


def decoder(kind: str, binary: bool) -> Callable[[Any], Any]:
    """From one of `undecoded`'s items to a record. A record that has a key is a pair."""
    plain: Callable[[bytes], Any] = bytes if binary else bytes.decode
    if kind == "pairs":
        return lambda pair: (decode_key(pair[0]), decode_value(pair[1]))
    if kind == "key-value":
        return lambda pair: (plain(pair[0]), plain(pair[1]))
    if kind == "rows":
        return lambda row: Row(decode_value(row))
    return plain if kind == "bytes" else bytes


def has_keys(kind: str) -> bool:
    return kind in ("pairs", "key-value")


def undecoded(batch: Records, kind: str) -> list[Any]:
    values = unpack(batch.values)
    return list(zip(unpack(batch.keys), values, strict=True)) if has_keys(kind) else values


class RawFile(io.RawIOBase):
    """One file of a `raw` input, as a stream over the batches that carry it."""

    def __init__(self, first: Records, read: Callable[[], Records | None]) -> None:
        self._rest = memoryview(first.values.data)
        self._read = read
        self._ended = False
        self._following: Records | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest and not self._ended:
            self._advance()
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def following(self) -> Records | None:
        """Passes over what is unread, and returns the first batch of the next file."""
        while not self._ended:
            self._advance()
        return self._following

    def _advance(self) -> None:
        batch = self._read()
        if batch is None or batch.source is not None:
            self._ended, self._following, self._rest = True, batch, memoryview(b"")
        else:
            self._rest = memoryview(batch.values.data)

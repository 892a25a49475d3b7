"""A table from encoded keys to their combined values. `../native/table.c` is its twin."""

from collections.abc import Callable, Iterator
from typing import Any

from ._keys import encode_key
from ._values import decode_value, encode_value

_ENTRY_BYTES = 128


class Table:
    """Merges the values of equal keys, in about `budget` bytes."""

    def __init__(self, combine: Callable[[Any, Any], Any], budget: int) -> None:
        self._combine = combine
        self._budget = self._bytes_left = budget
        self._values: dict[bytes, Any] = {}
        self._inputs = 0

    def add(self, pairs: Iterator[tuple[Any, ...]]) -> bool:
        """Adds pairs until they run out or the table is full. Returns whether it is full."""
        while self._bytes_left > 0 and (pair := next(pairs, None)):
            key, encoded = encode_key(pair[0]), encode_value(pair[1])
            # The round trip gives the combiner its own copy, with the same types as after a spill.
            value = decode_value(encoded)
            if key in self._values:
                self._values[key] = self._combine(self._values[key], value)
            else:
                self._values[key] = value
                self._bytes_left -= _ENTRY_BYTES + len(key)
            self._bytes_left -= 16 * len(encoded)
            self._inputs += 1
        return self._bytes_left <= 0

    def counts(self) -> tuple[int, int]:
        """How many pairs it has taken, and how many keys it holds. Ask before draining."""
        return self._inputs, len(self._values)

    def drain(self, most_bytes: int) -> tuple[list[bytes], list[bytes]]:
        """Removes some keys and their values, both encoded. Call it until it gives none."""
        keys, values = [], []
        while self._values and most_bytes > 0:
            key, value = self._values.popitem()
            keys.append(key)
            values.append(encode_value(value))
            most_bytes -= len(key) + len(values[-1]) + 1
        self._inputs, self._bytes_left = 0, self._budget
        return keys, values

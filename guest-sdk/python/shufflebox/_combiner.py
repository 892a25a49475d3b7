"""Applies a stage's combiner in a bounded table, before pairs leave the guest."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, count, islice
from operator import add
from typing import Any, cast

from ._host import Column, Host, pack
from ._keys import decode_key, encode_key
from ._output_buffer import Each, OutputBuffer, not_a_pair
from ._task import task
from ._values import decode_value, encode_value

_ENTRY_BYTES = 96
_CHUNK_PAIRS = 1024
_ONE_BYTE_ENDS = list(range(1, _CHUNK_PAIRS + 1))
_NUMBERS = frozenset({int, float})
_WORDS = frozenset({str, bytes})


class CombiningTable:
    """Merges the values of equal keys on their way to the host. It is bypassed if keys do not repeat."""

    def __init__(
        self, combine: Callable[[Any, Any], Any], host: Host, output: OutputBuffer, budget: int
    ) -> None:
        self._combine = combine
        self._host = host
        self._output = output
        self._budget = self._bytes_left = budget
        self._merged = 0
        self._is_worthwhile = True
        # Text and bytes are looked up as they are. Other keys are encoded first, because Python holds
        # 1, 1.0 and True equal, and as keys they differ.
        self._by_key: dict[Any, Any] = {}
        self._by_encoding: dict[bytes, Any] = {}
        self._uncounted: list[Any] = []

    def add(self, pairs: Iterable[Any]) -> None:
        """Takes a mapper's pairs.

        This is the hottest loop of most jobs, so a text key with an integer value is handled in line.
        """
        if not self._is_worthwhile:
            return self._output.add(pairs)
        table, combine, uncounted = self._by_key, self._combine, self._uncounted
        lookup, is_sum = table.get, combine is add
        merged = 0
        for pair in pairs:
            try:
                key, value = pair
                old = None if type(key) is Each else lookup(key)
            except (TypeError, ValueError):
                old = value = None
            if type(value) is int:
                if old is not None:
                    table[key] = combine(old, value)
                    merged += 1
                    continue
                if type(key) is Each:
                    if is_sum and value == 1 and key and type(key[0]) in _WORDS:
                        uncounted += key
                        if len(uncounted) > _CHUNK_PAIRS:
                            self._count()
                        continue
                elif (type(key) is str or type(key) is bytes) and self._bytes_left > 0 and key not in table:
                    table[key] = value
                    self._bytes_left -= len(key) + _ENTRY_BYTES
                    continue
            self._merged += merged
            merged = 0
            self._add_any(pair)
        self._merged += merged
        self._count()

    def _count(self) -> None:
        """Adds one for each key that `Each` gave, with no Python code per key.

        A key that is not text or bytes is never in the table, so it turns up among the new keys. It is
        then taken out again, and added the slow way.
        """
        table, keys = self._by_key, self._uncounted
        known = len(table)
        try:
            # `Counter`'s loop is in C and takes any dict, while a real `Counter` would slow down `add`.
            Counter.update(cast(Counter[Any], table), keys)
            new = list(islice(reversed(table), len(table) - known))
            others = [] if _WORDS.issuperset(map(type, new)) else self._take_back(new)
            self._merged += len(keys) - len(others) - len(new)
            self._bytes_left -= sum(map(len, new)) + len(new) * _ENTRY_BYTES
            for key in others:
                self._add_any((key, 1))
        except Exception:
            _clear_current_record()
            raise
        keys.clear()
        self._make_room()

    def _take_back(self, new: list[Any]) -> list[Any]:
        """Removes all keys but text and bytes from `new` and the table, and returns their occurrences."""
        strays = {key for key in new if type(key) not in _WORDS}
        new[:] = [key for key in new if type(key) in _WORDS]
        for key in strays:
            del self._by_key[key]
        return [key for key in self._uncounted if key in strays]

    def _make_room(self) -> None:
        if self._bytes_left <= 0:
            self._is_worthwhile = 4 * self._merged > len(self._by_key) + len(self._by_encoding)
            self.flush()

    def _add_any(self, pair: Any) -> None:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise not_a_pair(pair)
        key, value = pair
        if type(key) is Each:
            for each in key:
                self._add_any((each, value))
            return
        self._make_room()
        table = self._by_key
        if type(key) is not str and type(key) is not bytes:
            table, key = self._by_encoding, encode_key(key)
        if not _NUMBERS.issuperset(map(type, value if type(value) is tuple else (value,))):
            # The combiner then sees the same types here as after a spill, and owns what it is given.
            encoded = encode_value(value)
            value = decode_value(encoded)
            self._bytes_left -= 16 * len(encoded)
        elif type(value) is tuple:
            self._bytes_left -= 32 * len(value)
        if key in table:
            table[key] = self._combine(table[key], value)
            self._merged += 1
        else:
            table[key] = value
            self._bytes_left -= len(key) + _ENTRY_BYTES

    def flush(self) -> None:
        try:
            self._drain()
        except Exception:
            _clear_current_record()
            raise

    def _drain(self) -> None:
        outputs = len(self._by_key) + len(self._by_encoding)
        keys, values = iter(self._by_key), iter(self._by_key.values())
        while chunk := list(islice(keys, _CHUNK_PAIRS)):
            self._emit(chunk, list(islice(values, _CHUNK_PAIRS)))
        self._output.add((decode_key(key), value) for key, value in self._by_encoding.items())
        self._output.flush()
        self._host.combined(outputs + self._merged, outputs)
        self._by_key.clear()
        self._by_encoding.clear()
        self._merged, self._bytes_left = 0, self._budget

    def _emit(self, keys: list[Any], values: list[Any]) -> None:
        column = _pack_words(keys) if set(map(type, values)) == {int} and not self._output.partition else None
        if column is None:
            return self._output.add(zip(keys, values, strict=True))
        self._host.emit(column, pack(()), _pack_integers(values), [])


def _clear_current_record() -> None:
    """Keeps a failure among the keys of many records from naming the current record."""
    if task.attempt:
        task.attempt.cursor = None


def _pack_integers(numbers: list[int]) -> Column:
    distinct = set(numbers)
    if all(0 <= number < 0x80 for number in distinct):
        return Column(bytes(numbers), _ONE_BYTE_ENDS[: len(numbers)])
    encodings = {number: encode_value(number) for number in distinct}
    return pack(list(map(encodings.__getitem__, numbers)))


def _pack_words(keys: Sequence[Any]) -> Column | None:
    """Encodes keys with no Python code per key, if all are text or all bytes, and none needs escaping."""
    kinds = set(map(type, keys))
    if len(kinds) > 1:
        return None
    code, words = (b"\x02", list(map(str.encode, keys))) if str in kinds else (b"\x01", keys)
    data = code + (b"\0" + code).join(words) + b"\0"
    if data.count(0) != len(words):
        return None
    return Column(data, list(map(add, accumulate(map(len, words)), count(2, 2))))

"""Pairs and counts on their way to the host, gathered into batches."""

import operator
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

from ._host import Host, pack
from ._keys import decode_key, encode_key
from ._values import encode_value

_BATCH_BYTES = 256 << 10
_PAIR_OVERHEAD_BYTES = 32


class Each(list[Any]):
    """Several keys that get the same value: `yield Each(words), 1` is one pair for each word."""

    __slots__ = ()


def not_a_pair(pair: Any, shape: str = "key, value") -> TypeError:
    """The error for something yielded that is not a pair."""
    return TypeError(f"expected `yield {shape}`, but got {reprlib.repr(pair)}")


class OutputBuffer:
    """Encodes and buffers what a task yields, writes and counts, until there is a batch for the host."""

    def __init__(
        self, host: Host, partition: Callable[[Any, int], int] | None, reducers: int, ordered: bool
    ) -> None:
        self.partition = partition
        self._host = host
        self._reducers = reducers
        self._ordered = ordered
        self._keys: list[bytes] = []
        self._orders: list[bytes] = []
        self._values: list[bytes] = []
        self._partitions: list[int] = []
        self._named: list[tuple[str, bytes, bytes, bytes]] = []
        self._counts: list[tuple[str, int]] = []
        self._lists: list[list[Any]] = [self._keys, self._orders, self._values, self._partitions]
        self._lists += self._named, self._counts
        self._size = 0
        self._in_transaction = False

    def add(self, pairs: Iterable[Any]) -> None:
        keys, values, ordered, partition = self._keys, self._values, self._ordered, self.partition
        for pair in pairs:
            if not (type(pair) is tuple or isinstance(pair, (tuple, list))) or len(pair) != 2 + ordered:
                raise not_a_pair(pair, "key, order, value") if ordered else not_a_pair(pair)
            if type(pair[0]) is Each:
                self.add((key, *pair[1:]) for key in pair[0])
                continue
            key, value = encode_key(pair[0]), encode_value(pair[-1])
            if ordered:
                self._orders.append(encode_key(pair[1]))
                self._size += len(self._orders[-1])
            if partition:
                # Decoded, so that keys which are equal to the shuffle look alike here too.
                self._partitions.append(self._checked(partition(decode_key(key), self._reducers)))
            keys.append(key)
            values.append(value)
            self._size += len(key) + len(value) + _PAIR_OVERHEAD_BYTES
            if self._size > _BATCH_BYTES:
                self.flush()

    def add_encoded(self, key: bytes, values: Iterable[bytes]) -> None:
        """Adds a pair for each value of one key, in a task that neither partitions nor orders."""
        for value in values:
            self._keys.append(key)
            self._values.append(value)
            self._grow(len(key) + len(value))

    def _checked(self, partition: Any) -> int:
        if not isinstance(partition, int) or not 0 <= partition < self._reducers:
            raise ValueError(f"the partitioner chose {partition!r}, but there are {self._reducers} reducers")
        return partition

    def add_named(self, output: str, folders: Mapping[str, Any], key: Any, value: Any) -> None:
        encoded = encode_key(tuple(chain(*folders.items()))), encode_key(key), encode_value(value)
        self._named.append((output, *encoded))
        self._grow(sum(map(len, encoded)))

    def count(self, name: str, amount: int) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a counter's name must be text, not {name!r}")
        self._counts.append((name, operator.index(amount)))
        self._grow(len(name))

    def _grow(self, size: int) -> None:
        self._size += size + _PAIR_OVERHEAD_BYTES
        if self._size > _BATCH_BYTES:
            self.flush()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes back whatever the block added, if it raises."""
        lengths = list(map(len, self._lists))
        self._in_transaction = True
        try:
            yield
        except BaseException:
            for items, length in zip(self._lists, lengths, strict=True):
                del items[length:]
            raise
        finally:
            self._in_transaction = False
        self._grow(0)

    def flush(self) -> None:
        if self._in_transaction:
            return
        if self._keys:
            self._host.emit(pack(self._keys), pack(self._orders), pack(self._values), self._partitions)
            for items in (self._keys, self._orders, self._values, self._partitions):
                items.clear()
        self._flush_named()
        self._flush_counts()
        self._size = 0

    def _flush_named(self) -> None:
        batches = defaultdict(list)
        for output, *row in self._named:
            batches[output].append(row)
        self._named.clear()
        for output, rows in batches.items():
            folders, keys, values = zip(*rows, strict=True)
            self._host.emit_to(output, pack(folders), pack(keys), pack(values))

    def _flush_counts(self) -> None:
        totals: defaultdict[str, int] = defaultdict(int)
        for name, amount in self._counts:
            totals[name] += amount
        self._counts.clear()
        for name, total in totals.items():
            self._host.count(name, total)

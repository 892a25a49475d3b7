"""Pairs and counts on their way to the host, gathered into batches."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

from ._accelerated import decode_key, encode_key, encode_value
from ._host import Host, pack

BATCH_BYTES = 256 << 10
_PAIR_OVERHEAD_BYTES = 32


class OutputBuffer:
    """Encodes and buffers what a task yields, writes and counts, until there is a batch for the host."""

    def __init__(
        self, host: Host, partition: Callable[[Any, int], int] | None, reducers: int, ordered: bool
    ) -> None:
        self._partition = partition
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

    def add(self, pairs: Iterable[tuple[Any, ...]]) -> None:
        keys, values, ordered, partition = self._keys, self._values, self._ordered, self._partition
        for pair in pairs:
            key, value = encode_key(pair[0]), encode_value(pair[-1])
            if ordered:
                self._orders.append(encode_key(pair[1]))
                self._size += len(self._orders[-1])
            if partition:
                self._partitions.append(self._place(partition, key))
            keys.append(key)
            values.append(value)
            self._size += len(key) + len(value) + _PAIR_OVERHEAD_BYTES
            if self._size > BATCH_BYTES:
                self.flush()

    def add_encoded(self, keys: list[bytes], values: list[bytes]) -> None:
        """Adds a batch's worth of pairs, in a task that has no secondary sort."""
        if self._partition:
            self._partitions += [self._place(self._partition, key) for key in keys]
        self._keys += keys
        self._values += values
        self._grow(sum(map(len, chain(keys, values))) + _PAIR_OVERHEAD_BYTES * len(keys))

    def _place(self, partitioner: Callable[[Any, int], int], key: bytes) -> int:
        # The partitioner gets the decoded key, so that keys which the shuffle treats as equal look the same.
        partition = partitioner(decode_key(key), self._reducers)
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
        if self._size > BATCH_BYTES:
            self.flush()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Rolls back whatever the block added, if it raises."""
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

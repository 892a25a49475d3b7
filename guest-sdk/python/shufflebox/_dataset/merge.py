"""Pairs up one key's values in the reducer of a shuffled join.

The values of one side come first, and are held. Those of the other then stream past them. If the held values
outgrow a block of memory, they are spilled to the worker's disk. The other side's are then gathered into
blocks too, and each of those is paired with every spilled block: a block nested-loop join, in bounded memory.
"""

from collections.abc import Iterator
from pickle import dumps, loads

from .._task import current_host, task

_VALUE_BYTES = 64
"""The memory overhead of each value in a block."""
_KEY_ONLY = b"."
"""Stands for a record of which only the key was shuffled."""


class _Block(list[bytes]):
    """Pickled records, with the memory that they take."""

    size = 0

    def add(self, value: bytes) -> bool:
        """Appends a value, and returns whether the block is now full."""
        self.append(value)
        self.size += len(value) + _VALUE_BYTES
        return self.size >= task.memory // 32


class _Held:
    """The values of the side that comes first."""

    def __init__(self) -> None:
        self.spilled_blocks, self._latest = 0, _Block()

    def add(self, value: bytes) -> None:
        if self._latest.add(value):
            current_host().write_block(dumps(list(self._latest)))
            self.spilled_blocks, self._latest = self.spilled_blocks + 1, _Block()

    def __bool__(self) -> bool:
        return bool(self.spilled_blocks or self._latest)

    def __iter__(self) -> Iterator[bytes]:
        for index in range(self.spilled_blocks):
            yield from loads(current_host().read_block(index))
        yield from self._latest


def merge(
    values: Iterator[tuple[bool, bytes]], matches_nothing: bool, is_existence_join: bool, keeps_first: bool
) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Gives each value of the second side with each of the first, or with `None` if there are none.

    `values` yields `(is_second, value)`. With `keeps_first`, unmatched values of the first side are also
    given, paired with `None`. With `is_existence_join`, only one value of the first side is kept.
    """
    held, gathered, was_matched = _Held(), _Block(), False
    for is_second, value in values:
        if not is_second:
            if not (is_existence_join and held):
                held.add(value or _KEY_ONLY)
        elif matches_nothing or not held:
            yield None, value
        else:
            was_matched = True
            if gathered.add(value) or not held.spilled_blocks:
                yield from ((first, second) for first in held for second in gathered)
                gathered = _Block()
    if gathered:
        yield from ((first, second) for first in held for second in gathered)
    if keeps_first and not was_matched:
        yield from ((first, None) for first in held)
    if held.spilled_blocks:
        current_host().clear_blocks()

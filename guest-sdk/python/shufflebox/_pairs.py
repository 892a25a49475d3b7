"""Checks that what a mapper or reducer yields are pairs. `../native/pairs.c` is the twin of `Pairs`."""

import reprlib
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeAlias

Call: TypeAlias = Generator[Any, None, Any]
"""One call of a mapper or reducer."""


class Each(list[Any]):
    """Several keys that get the same value: `yield Each(words), 1` is one pair for each word."""

    __slots__ = ()


class Pairs:
    """An iterator over all that some calls yield, as plain tuples of `width` items."""

    def __init__(self, calls: Iterable[Call], width: int) -> None:
        self._call: Call | None = None
        self._pairs = self._read(calls, width)

    def __iter__(self) -> "Pairs":
        return self

    def __next__(self) -> tuple[Any, ...]:
        return next(self._pairs)

    def current(self) -> Call | None:
        """The call that yielded the latest pair."""
        return self._call

    def _read(self, calls: Iterable[Call], width: int) -> Iterator[tuple[Any, ...]]:
        for self._call in calls:
            while True:
                try:
                    item = next(self._call)
                except StopIteration as end:
                    returned = end.value
                    break
                yield from regular_pairs(item, width)
            check_returned(returned)
            self._call = None


def regular_pairs(item: Any, width: int) -> Iterator[tuple[Any, ...]]:
    """The pairs that one yielded item stands for."""
    if not isinstance(item, tuple | list) or len(item) != width:
        shape = "key, value" if width == 2 else "key, order, value"
        raise TypeError(f"expected `yield {shape}`, but got {reprlib.repr(item)}")
    key, *rest = item
    return iter([(each, *rest) for each in key] if type(key) is Each else [tuple(item)])


def check_returned(value: Any) -> None:
    """Raises if a generator returned pairs rather than yielding them, since they would be lost."""
    if isinstance(value, tuple | list) and value:
        raise TypeError(f"a generator returned {reprlib.repr(value)}, which is dropped: say `yield`")

"""A dataset's steps as the author wrote them, and calling the author's functions."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from os.path import basename
from typing import Any, TypeAlias

from .._accelerated import decode_key, encode_key
from .._failure import blame, is_own_file

Function: TypeAlias = Callable[[Any], Any]
Key: TypeAlias = str | Sequence[str] | Callable[..., Any]
"""A field's name, several of them, or a function of the record."""


@dataclass(frozen=True)
class Step:
    """One call of a dataset's method in the job's source. It prints as `map at job.py:12`."""

    method: str
    file: str
    line: int

    @classmethod
    def here(cls, method: str) -> "Step":
        frame = sys._getframe()
        while frame.f_back and is_own_file(frame.f_code.co_filename):
            frame = frame.f_back
        return cls(method, basename(frame.f_code.co_filename), frame.f_lineno)

    def __str__(self) -> str:
        return f"{self.method} at {self.file}:{self.line}"

    def guard(self, function: Callable[..., Any]) -> Function:
        """Wraps a function of one record, so that its errors name this step."""
        spreads = _takes_several(function)

        def guarded(record: Any) -> Any:
            try:
                return function(*record) if spreads else function(record)
            except Exception as error:
                blame(error, str(self))
                raise

        return guarded

    def guard_merge(self, merge: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """As `guard`, for a function of two values."""

        def guarded(one: Any, other: Any) -> Any:
            try:
                return merge(one, other)
            except Exception as error:
                blame(error, str(self))
                raise

        return guarded

    def guard_items(self, function: Callable[..., Iterable[Any] | None]) -> Callable[[Any], Iterator[Any]]:
        """As `guard`, for a function that gives any number of records, or `None`."""
        call = self.guard(function)

        def guarded(record: Any) -> Iterator[Any]:
            try:
                yield from call(record) or ()
            except Exception as error:
                blame(error, str(self))
                raise

        return guarded

    def key(self, key: Key) -> Function:
        if callable(key):
            return self.guard(key)
        names = [key] if isinstance(key, str) else key
        if not isinstance(key, str) and len(names) < 2:
            fields = list(map(self.key, names))
            return lambda record: tuple(field(record) for field in fields)
        items, attributes = itemgetter(*names), attrgetter(*names)

        def fields_of(record: Any) -> Any:
            try:
                return items(record) if isinstance(record, dict) else attributes(record)
            except Exception as error:
                blame(error, str(self))
                raise

        return fields_of


def _takes_several(function: Callable[..., Any]) -> bool:
    """Whether the function has several required parameters, so that a record is unpacked into them."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(it.kind in positional and it.default is it.empty for it in parameters) > 1


def wrap_key(key: Any) -> tuple[Any]:
    """Wraps a key for emitting. Otherwise `(x,)` and `x` would have the same encoding."""
    return (key,)


def unwrap_key(decoded: Any) -> Any:
    return decoded[0] if type(decoded) is tuple else decoded


def lookup_key(key: Any) -> Any:
    """A key for a `dict`, which is equal to another only if the shuffle would find them equal."""
    if type(key) is int or type(key) is str:
        return key
    # A subclass of either, such as an enum, is the same key as its plain value.
    if isinstance(key, str | int) and not isinstance(key, bool):
        return decode_key(encode_key(key))
    return encode_key(wrap_key(key))

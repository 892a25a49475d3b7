"""Gives mappers and reducers one shape, whether they are generators, plain functions or classes."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from inspect import isgeneratorfunction
from typing import Any, NamedTuple, Protocol, TypeAlias

from ._accelerated import Pairs
from ._failure import note_call
from ._model import Step
from ._pairs import Call

Generator: TypeAlias = Callable[..., Call]


class StepFunctions(NamedTuple):
    """A mapper or reducer, ready to call: `each` for every record or key, then `finish` once."""

    each: Generator
    finish: Generator
    written: tuple[Step, ...]
    """The same functions, as the author wrote them."""


def start(step: Step, method: str) -> StepFunctions:
    """Prepares a mapper or reducer for calling. If it is a class, this instantiates it."""
    each: Step = step
    finish: Step = tuple
    if isinstance(step, type):
        instance = step()
        each, finish = getattr(instance, method), getattr(instance, "finish", finish)
    return StepFunctions(_as_generator(each), _as_generator(finish), (each, finish))


def _as_generator(function: Step) -> Generator:
    """Wraps a plain function in a generator.

    Unwrapped, it could return `None`, or leak a `StopIteration` that would end the batch early.
    """
    if isgeneratorfunction(function):
        return function

    def generator(*arguments: Any) -> Call:
        pairs = function(*arguments)
        if type(pairs) is not list and pairs:
            _check_unambiguous(function, pairs)
        return (yield from pairs or ())

    return generator


def _check_unambiguous(function: Step, pairs: Any) -> None:
    """Rejects a result that could be misread as pairs.

    `return (a, b), (c, d)` may be one pair or two, and iterating over a dict gives only its keys.
    """
    if isinstance(pairs, Mapping) or (isinstance(pairs, tuple) and len(pairs) in (2, 3)):
        error = TypeError(
            f"{getattr(function, '__name__', 'the function')} returned {reprlib.repr(pairs)}: "
            "say `yield key, value` in place of `return`, or return a list of pairs"
        )
        note_call(error, function)
        raise error


class Sink(Protocol):
    """Where a task's pairs go."""

    def add(self, pairs: Pairs) -> None: ...
    def flush(self) -> None: ...


def emit(calls: Iterable[Call], sink: Sink, width: int = 2) -> None:
    """Runs the calls of a mapper or reducer, and hands what they yield to the sink."""
    pairs = Pairs(calls, width)
    try:
        sink.add(pairs)
    except Exception as error:
        note_call(error, pairs.current())
        raise

"""Gives mappers and reducers one shape, whether they are generators, plain functions or classes."""

from collections.abc import Callable, Iterator
from inspect import isgeneratorfunction
from typing import Any, NamedTuple

from ._model import Step

Generator = Callable[..., Iterator[Any]]


class StepFunctions(NamedTuple):
    """A mapper or reducer that is set up: `each` takes a record or key, and `finish` follows the last."""

    each: Generator
    finish: Generator


def start(step: Step, method: str) -> StepFunctions:
    """Sets up a class, by making an instance of it."""
    if not isinstance(step, type):
        return StepFunctions(_as_generator(step), _nothing)
    instance = step()
    return StepFunctions(
        _as_generator(getattr(instance, method)), _as_generator(getattr(instance, "finish", _nothing))
    )


def _nothing() -> Iterator[Any]:
    yield from ()


def _as_generator(function: Step) -> Generator:
    """A plain function may return nothing, or leak a `StopIteration` that would end the batch early."""
    if isgeneratorfunction(function):
        return function

    def generator(*arguments: Any) -> Iterator[Any]:
        yield from function(*arguments) or ()

    return generator

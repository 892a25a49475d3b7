"""Built-in aggregate functions, for `aggregate`. As in SQL, all but `count` ignore `None`."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Any

from ._dataset.step import Key, Step

__all__ = ["Aggregate", "count", "max", "mean", "min", "sum"]


@dataclass(frozen=True)
class Aggregate:
    """An aggregate function. Each record starts a state, and states are merged in any order and grouping.

    The state `None` stands for no records. `merge` and `finish` never get it, and it gives the result `None`.
    """

    start: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] = lambda state: state


def count() -> Aggregate:
    """How many records there are."""
    return Aggregate(lambda _: 1, add)


def sum(of: Key) -> Aggregate:
    """The sum of a field, or of a function of the record."""
    return Aggregate(Step.here("sum").key(of), add)


def min(of: Key) -> Aggregate:
    """The minimum. NaN is ignored."""
    return Aggregate(Step.here("min").key(of), lambda a, b: b if a != a else builtins.min(a, b))


def max(of: Key) -> Aggregate:
    """The maximum. NaN is ignored."""
    return Aggregate(Step.here("max").key(of), lambda a, b: b if a != a else builtins.max(a, b))


def mean(of: Key) -> Aggregate:
    """The mean: a `Decimal` of decimals, and a `float` of other numbers."""
    number = Step.here("mean").key(of)
    return Aggregate(
        lambda record: None if (value := number(record)) is None else (value, 1),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        lambda state: state[0] / state[1],
    )

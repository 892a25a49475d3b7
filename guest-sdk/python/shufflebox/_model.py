"""What a job is made of, and how it describes itself to the host."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, TypeAlias

CONTRACT_VERSION = 1
_VERSION_WITH_GRAPHS = 2
"""The version of a description that has filters or a graph.

An older host rejects it rather than ignore them.
"""

PREVIOUS = ""
"""The input name that stands for the previous stage's output."""

Step: TypeAlias = Callable[..., Any]
"""A generator function, or a class with a `map` or `reduce` method and perhaps a `finish`."""

Comparison: TypeAlias = tuple[str, str, str | int | float | Decimal | date]
"""A column, one of `=`, `!=`, `<`, `<=`, `>` and `>=`, and a constant."""


@dataclass(frozen=True)
class Input:
    """How to read an input. `columns`, from name to type, picks the columns of a table.

    With `columns`, even empty, and no `format`, the input is a table whose format the host finds out.
    """

    format: str | None = None
    columns: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Output:
    """How to write a named output. `columns`, from name to type, are the key's fields and the value's."""

    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """A stage's place in a graph of stages, which datasets make. `docs/contract.md` has the keys."""

    id: int
    inputs: Sequence[str]
    reads: Sequence[int]
    broadcasts: Mapping[str, int]
    output: str | None
    is_provisional: bool
    strict_keys: bool


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One round of map, shuffle and reduce. With nothing but a mapper, it does not shuffle."""

    map: Step | Mapping[str, Step] | None = None
    """Yields pairs for a record. With a mapper for each input's name, the stage reads those inputs."""
    where: Sequence[Comparison] | Mapping[str, Sequence[Comparison]] = ()
    """What a row of the input `main`, or of each named input, must pass to reach the mapper.

    See `--where`.
    """
    combine: Callable[[Any, Any], Any] | None = None
    """Merges two values of one key, leaving each key exactly one. It must be associative and commutative."""
    partition: Callable[[Any, int], int] | None = None
    """Given a key and the number of reducers, returns the index of the key's reducer."""
    reduce: Step | None = None
    """Yields pairs for a key and an iterator over its values."""
    total_order: bool = False
    """Sorts keys across all the reducers, not only within each."""
    secondary_sort: bool = False
    """The mapper yields `key, order, value`, and the reducer gets `(order, value)` pairs, sorted."""
    reducers: int | None = None
    binary: bool = False
    """Hands lines and other plain records to the mapper as `bytes`, not as `str`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The output's columns, from name to type: the key's fields, then the value's."""
    name: str | None = None
    wiring: Wiring | None = None
    """Only datasets set it. Without it, stages form a chain."""

    def __post_init__(self) -> None:
        if self.partition and self.total_order:
            raise ValueError("a stage cannot have both `partition` and `total_order`")
        if self.combine and self.secondary_sort:
            raise ValueError("a stage cannot have both `combine` and `secondary_sort`")

    @property
    def shuffles(self) -> bool:
        grouping = (self.reduce, self.combine, self.partition, self.total_order, self.secondary_sort)
        return any(grouping) or bool(self.reducers)


class Job:
    """A pipeline of stages. In `job.py`, `job` is a `Job`, or a function `job(params)` that returns one."""

    def __init__(
        self,
        *stages: Stage,
        name: str | None = None,
        inputs: Mapping[str, Input] | None = None,
        output_format: str | None = None,
        outputs: Mapping[str, Output] | None = None,
        side_files: Sequence[str] = (),
    ) -> None:
        self.stages = stages
        self.description = {
            "version": _VERSION_WITH_GRAPHS
            if any(it.where or it.wiring for it in stages)
            else CONTRACT_VERSION,
            "provisional": sum(stage.wiring.is_provisional for stage in stages if stage.wiring),
            "name": name,
            "stages": [_describe_stage(stage) for stage in stages],
            "inputs": {key: describe_table(table) for key, table in (inputs or {}).items()},
            "output": {"format": output_format},
            "outputs": {key: describe_table(table) for key, table in (outputs or {}).items()},
            "side_files": side_files,
            "short_context": True,
        }


def describe_table(table: Input | Output) -> dict[str, Any]:
    description: dict[str, Any] = {"format": table.format, "columns": _describe_columns(table.columns or {})}
    if isinstance(table, Input):
        description["rows"] = table.columns is not None
    return description


def _describe_columns(columns: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "type": kind} for name, kind in columns.items()]


def _describe_stage(stage: Stage) -> dict[str, Any]:
    return {
        "name": stage.name,
        "inputs": [name for name in stage.map if name != PREVIOUS]
        if isinstance(stage.map, Mapping)
        else None,
        "reduce": stage.shuffles,
        "combine": stage.combine is not None,
        "partitioner": "own" if stage.partition else "range" if stage.total_order else "hash",
        "secondary_sort": stage.secondary_sort,
        "strict_keys": True,
        "reducers": stage.reducers,
        "columns": _describe_columns(stage.columns),
        "filters": _describe_filters(stage),
        **(vars(stage.wiring) if stage.wiring else {}),
    }


def _describe_filters(stage: Stage) -> dict[str, list[dict[str, str]]]:
    filters = stage.where if isinstance(stage.where, Mapping) else {"main": stage.where}
    return {name: [_describe_comparison(it) for it in where] for name, where in filters.items() if where}


def _describe_comparison(comparison: Comparison) -> dict[str, str]:
    match comparison:
        case [str(column), str(operator), str() | int() | float() | Decimal() | date() as value]:
            # `str` may give a decimal an exponent, and then it would be read as a float.
            text = format(value, "f") if isinstance(value, Decimal) else str(value)
            return {"column": column, "operator": operator, "value": text}
    raise TypeError(f'`where` takes a list of comparisons such as ("units", ">=", 1), not {comparison!r}')

"""The public dataset API. Each method only records a step, and how to lower it to stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from random import Random
from traceback import FrameSummary
from typing import Any, Generic, TypeVar, overload

from .._failure import emitted_at
from .._model import Comparison, Input, Job, Output
from .._task import current_host, task
from ..agg import Aggregate
from . import joins, shuffles
from .flow import Chain, Channel, Flow, Link, Pairs, extend, filtering, flat_mapping, mapping
from .joins import Kind
from .planner import Planner
from .schema import columns_of, row_reader, row_writer
from .step import Key, Step

T = TypeVar("T")
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")


@overload
def read(
    input: str, cls: type[T], *, format: str | None = ..., where: Sequence[Comparison] = ...
) -> Dataset[T]: ...
@overload
def read(
    input: str, *, format: str | None = ..., where: Sequence[Comparison] = ...
) -> Dataset[dict[str, Any]]: ...
def read(
    input: str, cls: type | None = None, *, format: str | None = None, where: Sequence[Comparison] = ()
) -> Dataset[Any]:
    """The rows of a table, as instances of an annotated class whose fields are the columns, or else as dicts.

    `main` is the name of `--input`. `where` is the engine's own filter, which can skip data that cannot match
    without reading it.
    """
    table = Input(format, columns_of(cls, for_output=False) if cls else {})
    step = Step.here("read")
    make = step.guard(row_reader(cls)) if cls else dict
    return _source(step, input, table, lambda record: make(record[0]), where, cls)


def lines(input: str = "main", *, format: str | None = None) -> Dataset[str]:
    """The lines of an input, or its records in the format `fixed` or `delimited`."""
    return _source(Step.here("lines"), input, Input(format), itemgetter(0))


def read_pairs(input: str = "main", *, format: str = "pairs") -> Dataset[tuple[Any, Any]]:
    """The keys and values of an input in the format `pairs`, `sequence` or `key-value`."""
    return _source(Step.here("read_pairs"), input, Input(format), tuple)


def _source(
    step: Step,
    name: str,
    input: Input,
    decode: Callable[[Any], Any],
    where: Sequence[Comparison] = (),
    cls: type | None = None,
) -> Dataset[Any]:
    def lower(planner: Planner) -> Flow:
        planner.declare_input(name, input)
        return [Channel(name, where=where, may_shrink=bool(where)).then(mapping(decode))]

    return Dataset(step, (), lower, cls)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Generic[T]):
    """Records of type `T`, which may be far more than fit in memory. It may be used any number of times.

    The functions that its steps take must depend only on their arguments. If a function has several required
    parameters, a tuple record is unpacked into them. A key is a field's name, several names, or a function.
    """

    _step: Step
    _parents: tuple[Dataset[Any], ...]
    _lower: Callable[..., Flow]
    """Builds this dataset's flow from the planner and each parent's flow."""
    _class: type | None = None
    """The class of its records, while they are still those that were read."""

    @overload
    def map(self, function: Callable[[T], U]) -> Dataset[U]: ...
    @overload
    def map(self: Dataset[tuple[K, V]], function: Callable[[K, V], U]) -> Dataset[U]: ...
    @overload
    def map(self, function: Callable[..., U]) -> Dataset[U]: ...
    def map(self, function: Callable[..., U]) -> Dataset[U]:
        """Turns each record into another."""
        step = Step.here("map")
        return self._then(step, mapping(step.guard(function)))

    def flat_map(self, function: Callable[..., Iterable[U] | None]) -> Dataset[U]:
        """Turns each record into any number of others. The function may be a generator, or return `None`."""
        step = Step.here("flat_map")
        return self._then(step, flat_mapping(step.guard_items(function)), may_shrink=True)

    @overload
    def filter(self, keeps: Callable[[T], object]) -> Dataset[T]: ...
    @overload
    def filter(self, keeps: Callable[..., object]) -> Dataset[T]: ...
    def filter(self, keeps: Callable[..., object]) -> Dataset[T]:
        """Keeps the records for which the function is true."""
        step = Step.here("filter")
        return self._then(step, filtering(step.guard(keeps)), may_shrink=True, cls=self._class)

    def sample(self, fraction: float) -> Dataset[T]:
        """Keeps each record with probability `fraction`.

        The choice depends on `--seed` and on how the input is split.
        """
        if not 0 <= fraction <= 1:
            raise ValueError(f"the fraction {fraction} is not from 0 to 1")

        def lower(planner: Planner, flow: Flow) -> Flow:
            stream = planner.step_number

            def link(rest: Chain) -> Chain:
                draw = Random(f"{task.seed} {stream}").random
                return filtering(lambda _: draw() < fraction)(rest)

            return extend(flow, link, may_shrink=True)

        return Dataset(Step.here("sample"), (self,), lower, self._class)

    def union(self, other: Dataset[T]) -> Dataset[T]:
        """The records of both, with any duplicates."""

        def lower(planner: Planner, first: Flow, second: Flow) -> Flow:
            return planner.side_by_side(planner.channels(first), planner.channels(second))

        return Dataset(
            Step.here("union"), (self, other), lower, self._class if other._class is self._class else None
        )

    def distinct(self) -> Dataset[T]:
        """Removes duplicate records. They are compared as keys are, so they cannot hold dicts."""
        step, as_key = Step.here("distinct"), row_writer({})
        pairs: Dataset[Any] = self._then(step, mapping(lambda record: (as_key(record), record)))
        firsts = pairs._combine(step, lambda first, _: first, grows=False)
        return firsts._then(step, mapping(itemgetter(1)), cls=self._class)

    def sort(self, by: Key) -> Dataset[T]:
        """Sorts the records over all the output's files. Those with equal keys keep their order."""
        return self._sort(Step.here("sort"), by, None)

    def top(self, count: int, by: Key) -> Dataset[T]:
        """The first `count` records that `sort` would give. Each task emits only its own first `count`."""
        if count < 0:
            raise ValueError(f"the count {count} is negative")
        return self._sort(Step.here("top"), by, count)

    def group_by(self, key: Key) -> Grouped[Any, T]:
        """Groups the records by a key. A key's named tuples and dataclasses come back as plain tuples."""
        step = Step.here("group_by")
        key_of = step.key(key)
        return Grouped(self._then(step, mapping(lambda record: (key_of(record), record))))

    def group_by_key(self: Dataset[tuple[K, V]]) -> Grouped[K, V]:
        """Groups the values of `(key, value)` records by their keys."""
        return Grouped(self)

    def reduce_by_key(self: Dataset[tuple[K, V]], merge: Callable[[V, V], V]) -> Dataset[tuple[K, V]]:
        """Merges the values of each key into one. The function must be associative and commutative."""
        return self._combine(Step.here("reduce_by_key"), merge, grows=True)

    def sum_by_key(self: Dataset[tuple[K, V]]) -> Dataset[tuple[K, V]]:
        """Adds up the numbers of each key."""
        return self._combine(Step.here("sum_by_key"), _sum_of_two, grows=False)

    def aggregate(self, *aggregates: Aggregate) -> Dataset[Any]:
        """Aggregates all records into one. An empty dataset stays empty. See `Grouped.aggregate`."""
        step = Step.here("aggregate")
        everything: Grouped[Any, T] = Grouped(self._then(step, mapping(lambda record: (0, record))))
        return everything._aggregate(step, aggregates, reducers=1)._then(step, mapping(itemgetter(1)))

    def join(self, right: Dataset[U], key: Key, right_key: Key | None = None) -> Dataset[tuple[T, U]]:
        """Inner join: pairs each record of this dataset with each record of `right` that has an equal key.

        A key that is `None`, or a tuple that holds one, matches nothing. If one side turns out small it is
        broadcast, and otherwise both are shuffled. Neither way depends on any key's records fitting in
        memory.
        """
        return self._join(Kind.INNER, right, key, right_key)

    def left_join(
        self, right: Dataset[U], key: Key, right_key: Key | None = None
    ) -> Dataset[tuple[T, U | None]]:
        """As `join`, but also keeps this dataset's unmatched records, paired with `None`."""
        return self._join(Kind.LEFT, right, key, right_key)

    def full_join(
        self, right: Dataset[U], key: Key, right_key: Key | None = None
    ) -> Dataset[tuple[T | None, U | None]]:
        """As `join`, but also keeps both sides' unmatched records, paired with `None`.

        It always shuffles.
        """
        return self._join(Kind.FULL, right, key, right_key)

    def semi_join(self, right: Dataset[U], key: Key, right_key: Key | None = None) -> Dataset[T]:
        """The records of this dataset that have a match in `right`, once each."""
        return self._join(Kind.SEMI, right, key, right_key)

    def anti_join(self, right: Dataset[U], key: Key, right_key: Key | None = None) -> Dataset[T]:
        """The records of this dataset that have no match in `right`, including those with a null key."""
        return self._join(Kind.ANTI, right, key, right_key)

    def write(
        self,
        cls: type | None = None,
        *,
        format: str | None = None,
        to: str = "",
        folders: Mapping[str, Key] | None = None,
    ) -> Write:
        """Writes the records to the main output, or to the named one `to`, in `name=value` subfolders if any
        are given.

        The annotated class gives the columns, and by default it is the one that was read. The default format
        is Parquet if there are columns, and otherwise text.
        """
        step, cls = Step.here("write"), cls or self._class
        columns = columns_of(cls, for_output=True) if cls else {}
        values = {name: step.key(key) for name, key in (folders or {}).items()}
        output = Output(format or ("parquet" if columns else "text"), columns)
        as_row = step.guard(row_writer(columns))
        return Write(self, step, to, output, values, lambda record: ((), as_row(record)))

    def write_pairs(self: Dataset[tuple[K, V]], *, to: str = "") -> Write:
        """Writes keys and values in the format `pairs`, for another job."""
        return Write(self, Step.here("write_pairs"), to, Output("pairs"), {}, tuple)

    def _then(
        self, step: Step, link: Link, *, may_shrink: bool = False, cls: type | None = None
    ) -> Dataset[Any]:
        return Dataset(step, (self,), lambda _, flow: extend(flow, link, may_shrink=may_shrink), cls)

    def _combine(self, step: Step, merge: Callable[[Any, Any], Any], **options: Any) -> Dataset[Any]:
        guarded = step.guard_merge(merge)
        return Dataset(
            step, (self,), lambda planner, flow: shuffles.combine(flow, planner, guarded, **options)
        )

    def _sort(self, step: Step, by: Key, first: int | None) -> Dataset[T]:
        key = step.key(by)
        return Dataset(
            step, (self,), lambda planner, flow: shuffles.sort(flow, planner, key, first), self._class
        )

    def _join(self, kind: Kind, right: Dataset[Any], key: Key, right_key: Key | None) -> Dataset[Any]:
        step = Step.here(kind.value)
        keys = step.key(key), step.key(key if right_key is None else right_key)
        cls = self._class if kind.is_existence_join else None
        return Dataset(
            step, (self, right), lambda planner, *flows: joins.join(kind, flows, keys, planner), cls
        )


def _sum_of_two(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


@dataclass(frozen=True, eq=False, repr=False)
class Grouped(Generic[K, V]):
    """Values in groups, one for each key. See `Dataset.group_by`."""

    _pairs: Dataset[tuple[K, V]]

    def aggregate(self, *aggregates: Aggregate) -> Dataset[tuple[K, Any]]:
        """Gives `(key, result)` per group. With several of `shufflebox.agg`, the result is a tuple."""
        return self._aggregate(Step.here("aggregate"), aggregates)

    def map_groups(self, function: Callable[[K, Iterator[V]], U]) -> Dataset[U]:
        """Turns each key and its values into one record.

        The values stream past, so there may be any number of them.
        """
        return self._reduce(Step.here("map_groups"), lambda key, values: [function(key, values)])

    def flat_map_groups(self, function: Callable[[K, Iterator[V]], Iterable[U] | None]) -> Dataset[U]:
        """As `map_groups`, but the function gives any number of records."""
        return self._reduce(Step.here("flat_map_groups"), lambda key, values: function(key, values))

    def _reduce(self, step: Step, function: Callable[[Any, Any], Iterable[Any] | None]) -> Dataset[Any]:
        reduce = step.guard_items(function)
        return Dataset(step, (self._pairs,), lambda planner, flow: shuffles.group(flow, planner, reduce))

    def _aggregate(self, step: Step, aggregates: Sequence[Aggregate], **options: Any) -> Dataset[Any]:
        starts, merges = [it.start for it in aggregates], [it.merge for it in aggregates]

        def merge(states: list[Any], others: list[Any]) -> list[Any]:
            return [
                b if a is None else a if b is None else merge(a, b)
                for merge, a, b in zip(merges, states, others, strict=False)
            ]

        def finish(key: Any, states: list[Any]) -> tuple[Any, Any]:
            results = tuple(
                None if it is None else of.finish(it) for of, it in zip(aggregates, states, strict=True)
            )
            return key, results[0] if len(results) == 1 else results

        start = step.guard(lambda key, value: (key, [start(value) for start in starts]))
        merged = self._pairs._then(step, mapping(start))._combine(step, merge, grows=False, **options)
        return merged._then(step, mapping(step.guard(finish)))


@dataclass(frozen=True, eq=False, repr=False)
class Write:
    """A dataset, and where it is written.

    `job.py` sets `job` to one `Write`, or to a list of them that are committed together.
    """

    dataset: Dataset[Any]
    step: Step
    to: str
    output: Output
    folders: Mapping[str, Callable[[Any], Any]]
    as_pair: Callable[[Any], tuple[Any, ...]]

    def start(self) -> Chain:
        """Makes the last step of a task's chain, which emits each record to the output."""
        current_host().set_stack(emitted_at([FrameSummary(self.step.file, self.step.line, self.step.method)]))
        return Chain(self._emit)

    def _emit(self, record: Any) -> Pairs:
        if not self.folders:
            return [self.as_pair(record)]
        key, value = self.as_pair(record)
        task.emit_to(self.to, key, value, {name: value_of(record) for name, value_of in self.folders.items()})
        return ()


def plan(writes: Sequence[Write], sizes: Callable[[], Mapping[str, Any]]) -> Job:
    """The stages that write these datasets, given what is known of sizes."""
    planner, order = Planner(sizes), list(_parents_first([write.dataset for write in writes]))
    uses = Counter([write.dataset for write in writes] + [parent for it in order for parent in it._parents])
    flows: dict[Dataset[Any], Flow] = {}
    for dataset in order:
        planner.enter(dataset._step)
        flow = dataset._lower(planner, *(flows[parent] for parent in dataset._parents))
        # A dataset that several steps use is computed once, by a stage that they all read. An input is just
        # read again.
        flows[dataset] = planner.materialize(flow) if uses[dataset] > 1 and dataset._parents else flow
    for write in writes:
        if write.to in planner.outputs:
            raise ValueError(
                f"{write.step}: another dataset is written to the same output: name one with `to`"
            )
        planner.enter(write.step)
        planner.outputs[write.to] = write.output
        planner.end(flows[write.dataset], write.start).output = write.to
    return planner.finish()


def _parents_first(roots: Sequence[Dataset[Any]]) -> Iterator[Dataset[Any]]:
    """Yields the roots and all their ancestors once each, in topological order.

    It does not recurse, since a loop can make a chain very long.
    """
    seen, stack = set(), [(root, False) for root in reversed(roots)]
    while stack:
        dataset, is_ready = stack.pop()
        if is_ready:
            yield dataset
        elif dataset not in seen:
            seen.add(dataset)
            stack += [(dataset, True), *((parent, False) for parent in reversed(dataset._parents))]

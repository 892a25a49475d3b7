"""The stages that group and sort a dataset's records."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pickle import loads
from typing import Any

from .._accelerated import decode_key, encode_key
from .._scalars import Descending
from .._task import task
from .flow import Chain, Flow, Pairs, Reducing, dumps, extend, flat_mapping, mapping
from .planner import Planner
from .step import Function, lookup_key, unwrap_key, wrap_key

_ENTRY_BYTES = 200
_PICKLE_EXPANSION = 8
"""About how many times larger objects are than their pickles."""
_NUMBERS = frozenset({int, float, Decimal})


def combine(
    flow: Flow,
    planner: Planner,
    merge: Callable[[Any, Any], Any],
    *,
    grows: bool,
    role: str = "",
    **options: Any,
) -> Reducing:
    """Adds a stage that merges each key's values into one.

    `grows` says whether merging can make a value much larger.
    """
    mappers = [(channel, lambda: _combining(merge, grows)) for channel in planner.channels(flow)]
    draft = planner.draft(role, mappers, combine=lambda a, b: dumps(merge(loads(a), loads(b))), **options)
    return Reducing(draft, (mapping(lambda group: (unwrap_key(group[0]), loads(next(group[1])))),))


def _combining(merge: Callable[[Any, Any], Any], grows: bool) -> Chain:
    """Combines values in the mapper as objects, and pickles only each key's merged result."""
    table: dict[Any, list[Any]] = {}
    budget = bytes_left = task.memory // 8

    def drain() -> Pairs:
        nonlocal bytes_left
        bytes_left = budget
        while table:
            _, (key, value) = table.popitem()
            yield wrap_key(key), dumps(value)

    def push(pair: Any) -> Pairs:
        nonlocal bytes_left
        key, value = pair
        entry = table.get(lookup := lookup_key(key))
        if entry is None:
            # A copy, since a merge may change its first argument, and the value may be shared with other
            # records.
            pickled = dumps(pair)
            table[lookup] = list(loads(pickled))
            bytes_left -= _ENTRY_BYTES + _PICKLE_EXPANSION * len(pickled)
        else:
            entry[1] = merge(entry[1], value)
            if grows and type(value) not in _NUMBERS:
                bytes_left -= _PICKLE_EXPANSION * len(dumps(value))
        return drain() if bytes_left < 0 else ()

    # A merge cannot be rolled back, so do not combine here if records may be skipped.
    return Chain(_keyed_pair) if task.may_skip else Chain(push, drain)


def _keyed_pair(pair: Any) -> Pairs:
    key, value = pair
    return [(wrap_key(key), dumps(value))]


def group(flow: Flow, planner: Planner, reduce: Callable[[Any], Iterator[Any]]) -> Reducing:
    """Adds a stage that hands `reduce` each key with an iterator over its values."""
    draft = planner.draft("", [(channel, lambda: Chain(_keyed_pair)) for channel in planner.channels(flow)])
    return Reducing(
        draft, (flat_mapping(lambda group: reduce((unwrap_key(group[0]), map(loads, group[1])))),)
    )


def sort(flow: Flow, planner: Planner, key: Function, first: int | None = None) -> Reducing:
    """Adds a stage that sorts all the records, and keeps only the top `first` of them if that is given."""

    def take(rest: Chain) -> Chain:
        left = first

        def push(group: Any) -> Pairs:
            nonlocal left
            for value in islice(group[1], left):
                left = left and left - 1
                yield from rest.push(loads(value))

        return Chain(push, rest.finish)

    if first is not None:
        flow = extend(flow, lambda rest: _top_k(first, key, rest), may_shrink=True)
    ending = Chain(lambda record: _keyed_pair((key(record), record)))
    mappers = [(channel, lambda: ending) for channel in planner.channels(flow)]
    options: dict[str, Any] = {"total_order": True} if first is None else {"reducers": 1}
    return Reducing(planner.draft("", mappers, **options), (take,))


def _types(key: Any) -> Any:
    if type(key) is Descending:
        return _types(key.value)
    return tuple(map(_types, key)) if type(key) is tuple else type(key)


def _top_k(count: int, key: Function, rest: Chain) -> Chain:
    """Keeps a task's first `count` records in key order.

    It sorts whenever it has twice as many, and keeps the better half. Keys of different types are ranked
    separately, since `3` would beat `0.5` here, and the reducer must see both to refuse them.
    """
    held: defaultdict[Any, list[tuple[bytes, int, bytes]]] = defaultdict(list)
    last: dict[Any, bytes] = {}
    arrivals, held_bytes, most_bytes = 0, 0, task.memory // 8

    def trim(types: Any) -> None:
        nonlocal held_bytes
        entries = held[types]
        entries.sort()
        held_bytes -= sum(len(rank) + len(record) + _ENTRY_BYTES for rank, _, record in entries[count:])
        del entries[count:]
        if entries and len(entries) == count:
            last[types] = entries[-1][0]

    def pass_on() -> Pairs:
        nonlocal held_bytes
        for types in held:
            trim(types)
        for *_, record in sorted(chain(*held.values())):
            yield from rest.push(loads(record))
        held.clear()
        last.clear()
        held_bytes = 0

    def push(record: Any) -> Pairs:
        nonlocal arrivals, held_bytes
        rank = encode_key(wrap_key(key(record)))
        types = _types(decode_key(rank))
        if types not in last or rank < last[types]:
            pickled, arrivals = dumps(record), arrivals + 1
            held[types].append((rank, arrivals, pickled))
            held_bytes += len(rank) + len(pickled) + _ENTRY_BYTES
            if len(held[types]) > 2 * count:
                trim(types)
        return pass_on() if held_bytes > most_bytes else ()

    def finish() -> Pairs:
        yield from pass_on()
        yield from rest.finish()

    # Held records cannot be rolled back, so hold none if records may be skipped.
    return rest if task.may_skip else Chain(push, finish)

"""Joins, and choosing how each runs by the real sizes of its sides.

- **Broadcast.** A stage writes the small side with its keys. Each mapper of the other side loads all of that
  into a `dict`, and looks its own records up.
- **Shuffle.** Both sides go to the reducers by key, the smaller one's values first. A Bloom filter of the
  smaller side's keys drops most of the other's records that have no match.

A side's real size is known only once a stage has written it, which is called *measuring* it here.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from pickle import loads
from typing import Any

from . import bloom
from .flow import Chain, Channel, Ending, Flow, Link, Pairs, Reducing, dumps, flat_mapping, records_of
from .merge import merge
from .planner import Draft, Planner
from .step import Function, lookup_key, unwrap_key, wrap_key

_LARGEST_BROADCAST = 256 << 20
"""Each mapper loads the whole broadcast, so above this size a shuffle is cheaper whatever the memory."""
_TOO_LARGE_TO_MEASURE = 64
"""A side that reads more than this multiple of the broadcast budget, and drops no records, is not measured.

It has too many keys for a Bloom filter to help.
"""
_LARGEST_INTEGER_KEY = 2.0**128
_MOST_BROADCASTS = 30
_TABLE_ENTRY_BYTES = 200


class Kind(Enum):
    """Which records a join gives."""

    INNER = "join"
    LEFT = "left_join"
    FULL = "full_join"
    SEMI = "semi_join"
    ANTI = "anti_join"

    @property
    def is_existence_join(self) -> bool:
        """Whether the join needs only the right side's keys, and not its records."""
        return self in (Kind.SEMI, Kind.ANTI)


def has_null(key: Any) -> bool:
    return key is None or (isinstance(key, tuple | list) and any(map(has_null, key)))


def _by_value(key: Any) -> Any:
    """Gives equal keys one type, since one table's `1` is often another's `1.0`."""
    if type(key) is int or type(key) is str:
        return key
    if isinstance(key, tuple | list):
        return tuple(map(_by_value, key))
    if isinstance(key, bytes):
        with suppress(UnicodeDecodeError):
            return key.decode()
    if isinstance(key, bool | float | Decimal) and abs(float(key)) < _LARGEST_INTEGER_KEY:
        return next((it for it in (int(key), float(key)) if it == key), key)
    return key


class _Side:
    """One side of a join."""

    def __init__(self, flow: Flow, key: Function, kind: Kind, is_left: bool, planner: Planner) -> None:
        self.key: Function = lambda record: _by_value(key(record))
        self.is_left = is_left
        self.keeps_unmatched = kind is Kind.FULL or (is_left and kind in (Kind.LEFT, Kind.ANTI))
        # No mapper sees all of the other side, so a side cannot be broadcast if the join must know which of
        # its records have a match.
        self.can_broadcast = kind is Kind.INNER or (not is_left and kind is not Kind.FULL)
        self.filter: bloom.PlannedFilter | None = None
        """A Bloom filter of the other side's keys, applied by the next stage that emits this side."""
        self._has_value = is_left or not kind.is_existence_join
        self._planner = planner
        self.channels = [] if isinstance(flow, Reducing) else flow
        """The channels that compute this side. Empty once the side is measured."""
        self.stage = planner.end(flow, self._ending()) if isinstance(flow, Reducing) else None
        """The stage that writes this side with its keys, once it is measured.

        A side that is computed in reducers needs no extra stage for that.
        """

    @property
    def size(self) -> int:
        """The side's size in bytes if it is measured, and otherwise the size of its input."""
        if self.stage:
            return self._planner.size_of(self.stage).bytes
        return sum(map(self._planner.bytes_read_by, self.channels))

    @property
    def may_shrink(self) -> bool:
        return any(channel.may_shrink for channel in self.channels)

    def measure(self) -> None:
        if self.stage is None:
            self.stage = self._planner.draft(f", {'left' if self.is_left else 'right'} side", self.mappers())
            self.channels, self.filter = [], None

    def mappers(self, *order: bool) -> list[tuple[Channel, Ending]]:
        """The mappers that emit its records under their keys, with the `order` key if there is one."""
        extra = (self.filter.stage,) if self.filter else ()
        channels = [Channel(self.stage)] if self.stage else self.channels
        ending = self._ending(*order, is_keyed=self.stage is not None)
        return [(replace(channel, broadcasts=channel.broadcasts + extra), ending) for channel in channels]

    def _ending(self, *order: bool, is_keyed: bool = False) -> Ending:
        planned = self.filter

        def start() -> Chain:
            may_match = planned.load() if planned else None

            def push(record: Any) -> Pairs:
                key = unwrap_key(record[0]) if is_keyed else self.key(record)
                if (has_null(key) and not self.keeps_unmatched) or (may_match and not may_match(key)):
                    return ()
                value = record[1] if is_keyed else dumps(record) if self._has_value else None
                return [(wrap_key(key), *order, value)]

            return Chain(push)

        return start


def join(kind: Kind, flows: tuple[Flow, Flow], keys: tuple[Function, Function], planner: Planner) -> Flow:
    left = _Side(flows[0], keys[0], kind, True, planner)
    right = _Side(flows[1], keys[1], kind, False, planner)
    smaller, larger = (left, right) if left.size < right.size else (right, left)
    built = None if kind is Kind.FULL else _choose_broadcast(smaller, larger, planner)
    if built:
        return _broadcast(kind, right if built is left else left, built, planner)
    first = right if kind.is_existence_join else smaller
    if any(one.origin == other.origin for one, _ in left.mappers() for other in right.channels):
        right.measure()
    second = right if first is left else left
    draft = planner.draft(
        "", left.mappers(first is right) + right.mappers(first is left), secondary_sort=True
    )
    # Equal keys have one type by now, and the order of the others does not matter.
    draft.strict_keys = False

    def reduce(group: Any) -> Iterator[Any]:
        matches_nothing = has_null(unwrap_key(group[0]))
        for one, other in merge(group[1], matches_nothing, kind.is_existence_join, first.keeps_unmatched):
            if kind.is_existence_join:
                yield from [loads(other)] if other and (one is None) == (kind is Kind.ANTI) else ()
            elif one is not None or second.keeps_unmatched:
                pair = (one and loads(one), other and loads(other))
                yield pair if first is left else pair[::-1]

    return Reducing(draft, (flat_mapping(reduce),))


def _choose_broadcast(smaller: _Side, larger: _Side, planner: Planner) -> _Side | None:
    """Gives the side to broadcast, if there is one.

    It also adds the stages that measure and filter the sides.
    """
    budget = min(planner.memory // 4, _LARGEST_BROADCAST)

    def fits(side: _Side) -> bool:
        if not (side.stage and side.can_broadcast):
            return False
        probing = (larger if side is smaller else smaller).channels
        held = max((channel.table_bytes for channel in probing), default=0)
        has_room = sum(len(channel.broadcasts) for channel in probing) < _MOST_BROADCASTS
        return has_room and held + _table_bytes(side.stage, planner) <= budget

    def fits_once_measured(side: _Side) -> bool:
        side.measure()
        return fits(side)

    # 1. A side that is measured already costs nothing to try.
    for side in (smaller, larger):
        if fits(side):
            return side
    # 2. Where only the larger side can be broadcast, it is tried first if even its input is small.
    if not smaller.can_broadcast and larger.size <= budget and fits_once_measured(larger):
        return larger
    # 3. Measure the smaller side. If it cannot be broadcast, its keys can still filter the larger.
    if smaller.may_shrink or smaller.size <= _TOO_LARGE_TO_MEASURE * budget:
        if fits_once_measured(smaller):
            return smaller
        if smaller.stage and not larger.keeps_unmatched:
            larger.filter = bloom.plan(smaller.stage, planner)
    # 4. The side with the larger input may still fit, if its steps drop most of its records.
    return larger if larger.can_broadcast and larger.may_shrink and fits_once_measured(larger) else None


def _table_bytes(stage: Draft, planner: Planner) -> int:
    size = planner.size_of(stage)
    return size.bytes + _TABLE_ENTRY_BYTES * size.records


def _broadcast(kind: Kind, probe: _Side, built: _Side, planner: Planner) -> Flow:
    assert built.stage, "a side is measured before it is broadcast"
    stage, link = built.stage, _lookup(kind, probe, built.stage)
    return [
        replace(
            channel.then(link, may_shrink=kind is not Kind.LEFT),
            broadcasts=(*channel.broadcasts, stage),
            table_bytes=channel.table_bytes + _table_bytes(stage, planner),
            is_guess=channel.is_guess or planner.is_guessing,
        )
        for channel in ([records_of(probe.stage)] if probe.stage else probe.channels)
    ]


def _lookup(kind: Kind, probe: _Side, stage: Draft) -> Link:
    def link(rest: Chain) -> Chain:
        table: dict[Any, list[bytes]] = {}
        for key, value in stage.broadcast_pairs():
            table.setdefault(lookup_key(unwrap_key(key)), []).append(value)

        def push(record: Any) -> Pairs:
            matches = table.get(lookup_key(probe.key(record)))
            if kind.is_existence_join:
                return rest.push(record) if (matches is None) == (kind is Kind.ANTI) else ()
            if matches is None:
                return rest.push((record, None)) if kind is Kind.LEFT else ()
            pairs = ((record, other) if probe.is_left else (other, record) for other in map(loads, matches))
            return (result for pair in pairs for result in rest.push(pair))

        return Chain(push, rest.finish)

    return link

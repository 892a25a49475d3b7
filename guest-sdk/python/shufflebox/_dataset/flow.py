"""Flows: sequences of fused steps that are not yet assigned to a stage.

At run time, fused steps are a `Chain`: a function from a record to the pairs that the last step emits for it.
A chain is built backwards, so each step is a `Link`: a function that wraps the rest of the chain.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .._model import Comparison

if TYPE_CHECKING:
    from .planner import Draft

Pairs: TypeAlias = Iterable[tuple[Any, ...]]


class Chain(NamedTuple):
    """Fused steps at run time. `push` takes each record, and `finish` is called after the last one."""

    push: Callable[[Any], Pairs]
    finish: Callable[[], Pairs] = tuple


Link: TypeAlias = Callable[[Chain], Chain]
Ending: TypeAlias = Callable[[], Chain]
"""Makes the end of a chain, which turns records into pairs."""


def dumps(record: Any) -> bytes:
    """Pickles a record for a later stage, so that it keeps its class."""
    try:
        return pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"a record must be picklable, so its class must be defined in a module: {error}"
        ) from None


def mapping(function: Callable[[Any], Any]) -> Link:
    def link(rest: Chain) -> Chain:
        push = rest.push
        return Chain(lambda record: push(function(record)), rest.finish)

    return link


def filtering(keeps: Callable[[Any], Any]) -> Link:
    def link(rest: Chain) -> Chain:
        push = rest.push
        return Chain(lambda record: push(record) if keeps(record) else (), rest.finish)

    return link


def flat_mapping(function: Callable[[Any], Iterable[Any]]) -> Link:
    def link(rest: Chain) -> Chain:
        def push(record: Any) -> Iterator[tuple[Any, ...]]:
            for item in function(record):
                yield from rest.push(item)

        return Chain(push, rest.finish)

    return link


def build(links: Sequence[Link], chain: Chain) -> Chain:
    for link in reversed(links):
        chain = link(chain)
    return chain


@dataclass(frozen=True)
class Channel:
    """The fused steps from one origin.

    The first step gets the mapper's arguments: `(record,)` or `(key, value)`.
    """

    origin: "str | Draft"
    """An input's name, or an earlier stage."""
    links: tuple[Link, ...] = ()
    where: Sequence[Comparison] = ()
    broadcasts: tuple["Draft", ...] = ()
    table_bytes: int = 0
    """The memory that the tables of its broadcast joins take."""
    may_shrink: bool = False
    """Whether any of its steps may drop records."""
    is_guess: bool = False
    """Whether an upstream planning choice was made before the sizes that it needs were known."""

    def then(self, link: Link, *, may_shrink: bool = False) -> "Channel":
        return replace(self, links=(*self.links, link), may_shrink=self.may_shrink or may_shrink)


def records_of(stage: "Draft") -> Channel:
    """The values of the pairs that a stage wrote."""
    return Channel(stage).then(mapping(lambda pair: pickle.loads(pair[1])))


@dataclass(frozen=True)
class Reducing:
    """Steps that run in the reducers of an already drafted stage.

    The first step gets a key and its values.
    """

    draft: "Draft"
    links: tuple[Link, ...]


Flow: TypeAlias = list[Channel] | Reducing
"""How a dataset's records are computed: in mappers (channels), or in a stage's reducers.

A list has a channel for each part of a union, no two with the same origin.
"""


def extend(flow: Flow, link: Link, *, may_shrink: bool = False) -> Flow:
    if isinstance(flow, Reducing):
        return Reducing(flow.draft, (*flow.links, link))
    return [channel.then(link, may_shrink=may_shrink) for channel in flow]

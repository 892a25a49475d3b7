"""Turns flows into stages, and the stages into a job.

A join chooses its strategy by the sizes of stages that may not have run yet. It assumes that those are empty,
and the stages that follow from that guess are provisional. The host runs the others, and describes the job
again with their sizes. So a stage has an id, which stays the same in every round, and gets its index only at
the end:

    | complete, in the host's order | settled in this round | provisional |
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._model import Input, Job, Output, Stage, Wiring
from .._task import current_origin, task
from .flow import Chain, Channel, Ending, Flow, Link, Pairs, Reducing, build, dumps, records_of
from .step import Step

_STAGES_PER_STEP = 16


class Size(NamedTuple):
    """How much a stage has written."""

    bytes: int = 0
    records: int = 0


@dataclass(eq=False)
class Draft:
    """A stage that has no index yet."""

    id: int
    mappers: Sequence[tuple[Channel, Ending]]
    is_provisional: bool
    options: dict[str, Any] = field(default_factory=dict)
    """Arguments for `Stage`."""
    output: str | None = None
    strict_keys: bool = True
    """Whether it fails on keys that only their types put in order, such as `1` and `2.5`."""

    @property
    def side_file(self) -> str:
        """The name of the side file that it is broadcast as."""
        return f"broadcast-{self.id}"

    def broadcast_pairs(self) -> Iterator[tuple[Any, Any]]:
        return task.side_file(self.side_file).records("pairs")


class Planner:
    """Collects the drafted stages, and the known sizes that joins choose their strategies by."""

    def __init__(self, ask_sizes: Callable[[], Mapping[str, Any]]) -> None:
        """`ask_sizes` is called lazily, and only for joins.

        An incremental run cannot reuse a task that called it once the sizes have changed.
        """
        self._ask_sizes = ask_sizes
        self._sizes: Mapping[str, Any] = {}
        self.inputs: dict[str, Input] = {}
        self.outputs: dict[str, Output] = {}
        self.step_number = 0
        self.is_guessing = False
        """Whether the current step has asked for a size that is not known yet."""
        self._complete: dict[int, Size] = {}
        self._drafts: list[Draft] = []
        self._step: Step | None = None
        self._stages_of_step = 0

    def _asked_sizes(self) -> Mapping[str, Any]:
        if not self._sizes:
            self._sizes = self._ask_sizes()
            self._complete = {it["id"]: Size(it["bytes"], it["records"]) for it in self._sizes["stages"]}
        return self._sizes

    @property
    def memory(self) -> int:
        """The bytes of memory that a task's code may use."""
        return int(self._asked_sizes()["memory"])

    def enter(self, step: Step) -> None:
        """Begins lowering a step. Its parents must be lowered already.

        The order of these calls does not depend on any size, which keeps stage ids the same in every round.
        """
        self._step, self._stages_of_step, self.is_guessing = step, 0, False
        self.step_number += 1

    def declare_input(self, name: str, new: Input) -> None:
        known = self.inputs.setdefault(name, new)
        old_columns, new_columns = known.columns or {}, new.columns or {}
        is_same_kind = (known.columns is None, not known.columns) == (new.columns is None, not new.columns)
        if known.format != new.format or not is_same_kind:
            raise ValueError(f"{self._step}: the input {name!r} is also read as another kind of record")
        if any(old_columns.get(column, kind) != kind for column, kind in new_columns.items()):
            raise ValueError(f"{self._step}: a column of the input {name!r} is also read as another type")
        if new_columns:
            self.inputs[name] = Input(new.format, {**old_columns, **new_columns})

    def size_of(self, stage: Draft) -> Size:
        """The size of a stage's output. If it has not run, returns zero and marks the step as guessing."""
        self._asked_sizes()
        self.is_guessing |= stage.id not in self._complete
        return self._complete.get(stage.id, Size())

    def bytes_read_by(self, channel: Channel) -> int:
        self.is_guessing |= channel.is_guess
        origin = channel.origin
        if isinstance(origin, str):
            return int(self._asked_sizes()["inputs"].get(origin, 0))
        return self.size_of(origin).bytes

    def draft(self, role: str, mappers: Sequence[tuple[Channel, Ending]], **options: Any) -> Draft:
        """Adds a stage with these mappers. The stage's name is the current step followed by `role`."""
        is_provisional = self.is_guessing or any(_is_provisional(channel) for channel, _ in mappers)
        stage_id = self.step_number * _STAGES_PER_STEP + self._stages_of_step
        self._stages_of_step += 1
        self._drafts.append(
            Draft(stage_id, mappers, is_provisional, {"name": f"{self._step}{role}", **options})
        )
        return self._drafts[-1]

    def end(self, flow: Flow, ending: Ending, role: str = "") -> Draft:
        """Attaches `ending` to a flow: in its reducers if it has any, or else in a new map-only stage."""
        if not isinstance(flow, Reducing):
            return self.draft(role, [(channel, ending) for channel in flow])
        flow.draft.options["reduce"] = _reducer(flow.links, ending)
        return flow.draft

    def materialize(self, flow: Flow) -> list[Channel]:
        """Ends a flow with a stage that writes its records, and gives the flow that reads them back."""
        return [records_of(self.end(flow, lambda: Chain(lambda record: [((), dumps(record))])))]

    def channels(self, flow: Flow) -> list[Channel]:
        """Returns the flow as mapper channels. A flow that runs in reducers is materialized first."""
        return self.materialize(flow) if isinstance(flow, Reducing) else flow

    def side_by_side(self, first: list[Channel], second: list[Channel]) -> list[Channel]:
        """The union of two lists of channels.

        A stage reads each origin only once, so if the lists share an origin, the second is materialized
        first.
        """
        self.is_guessing |= any(map(_is_provisional, first))
        is_shared = any(one.origin == other.origin for one in first for other in second)
        return first + (self.materialize(second) if is_shared else second)

    def finish(self) -> Job:
        """Gives each stage its index, and makes the job."""
        places = {stage_id: place for place, stage_id in enumerate(self._complete)}
        # The sort is stable, and a stage is made after all that it reads.
        drafts = sorted(self._drafts, key=lambda it: (places.get(it.id, len(places)), it.is_provisional))
        indexes = {draft: index for index, draft in enumerate(drafts)}
        main = self.outputs.get("", Output())
        stages = [_stage(draft, indexes, main.columns if draft.output == "" else {}) for draft in drafts]
        named = {name: output for name, output in self.outputs.items() if name}
        return Job(*stages, inputs=self.inputs, output_format=main.format, outputs=named)


def _is_provisional(channel: Channel) -> bool:
    stages = (channel.origin, *channel.broadcasts)
    return channel.is_guess or any(isinstance(it, Draft) and it.is_provisional for it in stages)


def _stage(draft: Draft, indexes: Mapping[Draft, int], columns: Mapping[str, str]) -> Stage:
    channels = [channel for channel, _ in draft.mappers]
    origins = [it.origin if isinstance(it.origin, str) else indexes[it.origin] for it in channels]
    wiring = Wiring(
        id=draft.id,
        inputs=[origin for origin in origins if isinstance(origin, str)],
        reads=[origin for origin in origins if isinstance(origin, int)],
        broadcasts={stage.side_file: indexes[stage] for channel in channels for stage in channel.broadcasts},
        output=draft.output,
        is_provisional=draft.is_provisional,
        strict_keys=draft.strict_keys,
    )
    where = {channel.origin: channel.where for channel in channels if isinstance(channel.origin, str)}
    mapper = _mapper(dict(zip(origins, draft.mappers, strict=True)))
    return Stage(map=mapper, where=where, columns=columns, wiring=wiring, **draft.options)


def _mapper(by_origin: Mapping[str | int, tuple[Channel, Ending]]) -> type:
    class Mapper:
        """Sends each record through its origin's chain.

        A split keeps each origin's records together, so only one chain and its join tables are in memory at a
        time.
        """

        _origin: str | int | None = None
        _chain = Chain(lambda _: ())

        def map(self, *record: Any) -> Pairs:
            origin = current_origin()
            if origin != self._origin:
                yield from self.finish()
                channel, ending = by_origin[origin]
                self._origin, self._chain = origin, Mapper._chain
                self._chain = build(channel.links, ending())
            yield from self._chain.push(record)

        def finish(self) -> Pairs:
            return self._chain.finish()

    return Mapper


def _reducer(links: Sequence[Link], ending: Ending) -> type:
    class Reducer:
        def __init__(self) -> None:
            self._chain = build(links, ending())

        def reduce(self, key: Any, values: Iterator[Any]) -> Pairs:
            return self._chain.push((key, values))

        def finish(self) -> Pairs:
            return self._chain.finish()

    return Reducer

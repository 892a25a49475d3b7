"""What a running task can ask for and do, besides yielding pairs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._accelerated import decode_value, encode_value
from ._host import Host
from ._model import Input, describe_table
from ._output_buffer import OutputBuffer
from ._records import Cursor, decode

_MAX_READ_BYTES = 16 << 20


@dataclass
class Attempt:
    """The state of the one task that this instance runs."""

    host: Host
    context: Mapping[str, Any]
    output: OutputBuffer
    source: Mapping[str, Any] = field(default_factory=dict)
    offsets: list[int] = field(default_factory=list)
    cursor: Cursor | None = None
    """Points at the record or key that the job's code is working on."""


class SideFile:
    """A file given with `--file NAME=PATH`."""

    def __init__(self, host: Host, name: str) -> None:
        size = host.side_file_size(name)
        if size is None:
            raise FileNotFoundError(f"the job has no side file {name!r}: give it with --file {name}=PATH")
        self.name = name
        self.size = size
        self._host = host

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        """The whole file, or a range of it, which is shorter only at the file's end."""
        end = self.size if length is None else min(self.size, offset + length)
        return b"".join(
            self._host.read_side_file(self.name, start, min(end - start, _MAX_READ_BYTES))
            for start in range(offset, end, _MAX_READ_BYTES)
        )

    def records(
        self, format: str = "lines", *, columns: Mapping[str, str] | None = None, binary: bool = False
    ) -> Iterator[Any]:
        """The records, as a mapper would get them. Those with keys come as pairs."""
        description = encode_value(describe_table(Input(format, columns)))
        reader, kind = self._host.open_side_records(self.name, description), ""
        while batch := self._host.read_batch(reader):
            kind = decode_value(batch.records.source)["kind"] if batch.records.source else kind
            yield from decode(batch, kind, binary)[1]


class Task:
    """The running task. There is one: `shufflebox.task`."""

    attempt: Attempt | None = None

    @property
    def _running(self) -> Attempt:
        if self.attempt is None:
            raise RuntimeError("`task` works only in a mapper or reducer, not while the job is being defined")
        return self.attempt

    def _source(self, key: str) -> Any:
        if not self._running.source:
            raise RuntimeError("there is a current record only while a mapper handles one")
        return self._running.source[key]

    @property
    def params(self) -> Mapping[str, str]:
        """What `--param` gave."""
        params: Mapping[str, str] = self._running.context["params"]
        return params

    @property
    def stage(self) -> int:
        """The stage's index, from 0."""
        return int(self._running.context["stage"])

    @property
    def index(self) -> int:
        """This task's index among the stage's mappers or reducers, from 0."""
        return self._running.host.index()

    @property
    def reducers(self) -> int:
        """How many reducers the stage has."""
        return int(self._running.context["reducers"])

    @property
    def seed(self) -> int:
        """A seed for random numbers, from the job's seed, the stage and the task. `random` starts from it."""
        return int(self._running.context["seed"])

    @property
    def memory(self) -> int:
        """The bytes of memory that the job's code may use."""
        return int(self._running.context["memory"])

    @property
    def may_skip(self) -> bool:
        """Whether a record that the mapper fails on is skipped."""
        return bool(self._running.context["skipping"])

    @property
    def input(self) -> str:
        """The name of the record's input."""
        return str(self._source("input"))

    @property
    def file(self) -> str:
        """The record's file, relative to its input."""
        return str(self._source("file"))

    @property
    def folders(self) -> Mapping[str, str]:
        """The `name=value` folders on the path of the record's file."""
        return dict(self._source("folders"))

    @property
    def offset(self) -> int:
        """Where the record starts in its file."""
        self._source("file")
        attempt = self._running
        return attempt.offsets[attempt.cursor.index] if attempt.cursor else 0

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to one of the job's own counters."""
        self._running.output.count(name, amount)

    def emit_to(self, output: str, key: Any, value: Any, folders: Mapping[str, Any] | None = None) -> None:
        """Writes a pair to a named output, under `name=value` folders if there are any."""
        self._running.output.add_named(output, folders or {}, key, value)

    def emit_in(self, folders: Mapping[str, Any], key: Any, value: Any) -> None:
        """Writes a pair to the main output, under `name=value` folders."""
        self.emit_to("", key, value, folders)

    def side_file(self, name: str) -> SideFile:
        """The file that was given with `--file NAME=PATH`."""
        return SideFile(self._running.host, name)


task = Task()


def current_origin() -> str | int:
    """The name of the current record's input, or else the index of the stage that wrote it."""
    source = task._running.source
    origin: str | int = source["input"] or source["stage"]
    return origin


def current_host() -> Host:
    return task._running.host

"""Runs a job natively, for unit tests. Keys and values go through their real encodings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeAlias

from ._guest import Guest
from ._host import Column, Groups, Problem, Records, pack, unpack
from ._keys import decode_key, encode_key
from ._model import CONTRACT_VERSION, PREVIOUS, Definition
from ._task import task
from ._values import decode_value, encode_value

Content: TypeAlias = str | bytes | Sequence[Any]
"""A file: its text, or a list of its records, which are lines, rows (dicts) or pairs (tuples)."""

Files: TypeAlias = Content | Mapping[str, Content]
"""One file, or several by their paths."""


@dataclass
class Finished:
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    """The main output, reducer after reducer."""
    outputs: dict[str, list[tuple[Any, Any]]] = field(default_factory=dict)
    """What went to subfolders, by path: `rejected`, `dt=2026-01-02` or `rejected/dt=2026-01-02`."""
    counters: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    """The error of each skipped record."""


def run(
    job: Definition,
    input: Files = (),
    *,
    inputs: Mapping[str, Files] | None = None,
    params: Mapping[str, str] | None = None,
    side_files: Mapping[str, Content] | None = None,
    reducers: int = 1,
    skip_bad_records: bool = False,
    memory: int = 256 << 20,
) -> Finished:
    """Only a job's own partitioner spreads keys over reducers. What the job raises is raised here.

    `memory` is in bytes. The table of a combiner takes a part of it.
    """
    host = _Host(side_files or {})
    guest = Guest(job, host)
    description = decode_value(guest.describe(encode_value(dict(params or {}))))
    named = {"main": input, **(inputs or {})}
    claimed = {name for stage in description["stages"] for name in stage["inputs"] or ()}
    context = {"version": CONTRACT_VERSION, "params": dict(params or {}), "seed": 0, "memory": memory}
    pairs: list[_Pair] = []
    try:
        for index, stage in enumerate(description["stages"]):
            host.batches = [_batch(PREVIOUS, "", "pairs", [(key, value) for _, key, _, value in pairs])]
            unclaimed = [name for name in named if name not in claimed and index == 0]
            for name in unclaimed if stage["inputs"] is None else stage["inputs"]:
                host.batches += _batches(name, named.get(name, ()), description["inputs"].get(name, {}))
            count = (stage["reducers"] or reducers) if stage["reduce"] else 0
            context |= {"stage": index, "task": 0, "reducers": count, "skipping": skip_bad_records}
            pairs = _run_stage(guest, host, context, count)
    finally:
        task.attempt = None
    host.result.pairs = [(decode_key(key), decode_value(value)) for _, key, _, value in pairs]
    return host.result


_Pair: TypeAlias = tuple[int, bytes, bytes, bytes]
"""Partition, key, order and value."""


def _run_stage(guest: Guest, host: "_Host", context: dict[str, Any], reducers: int) -> list[_Pair]:
    mapped: list[_Pair] = []
    host.emitted = mapped
    guest.map(encode_value(context))
    if not reducers:
        return mapped
    mapped.sort(key=lambda pair: pair[:3])
    host.emitted = []
    for index in range(reducers):
        host.groups = _groups([pair for pair in mapped if pair[0] == index])
        guest.reduce(encode_value({**context, "task": index}))
    return host.emitted


def _groups(pairs: list[_Pair]) -> list[Groups]:
    """Gives each value a batch of its own, as the host may."""
    return [
        Groups(pack([key]), [1], pack([order]), pack([value]), unfinished=index < len(group))
        for group in (list(same) for _, same in groupby(pairs, lambda pair: pair[1]))
        for index, (_, key, order, value) in enumerate(group, 1)
    ]


def _batches(name: str, files: Files, description: Mapping[str, Any]) -> list[Records]:
    format = description.get("format") or "lines"
    by_path = files if isinstance(files, Mapping) else {"input": files}
    return [_batch(name, path, *_encode(content, format)) for path, content in by_path.items()]


def _encode(file: Content, format: str) -> tuple[str, list[tuple[bytes, bytes]]]:
    """A file's kind, and its records as keys and values."""
    if isinstance(file, str | bytes) and format not in ("lines", "key-value", "raw"):
        raise ValueError(f"the test helper cannot read text as {format}: give it a list of the records")
    format = format.partition(":")[0]
    if isinstance(file, str | bytes) and format == "raw":
        return "chunks", [(b"", _bytes(file))]
    content: Sequence[Any] = _bytes(file).splitlines() if isinstance(file, str | bytes) else file
    if content and isinstance(content[0], dict):
        return "rows", [(b"", encode_value(row)) for row in content]
    if content and isinstance(content[0], tuple):
        if format == "key-value":
            return format, [(_bytes(key), _bytes(value)) for key, value in content]
        return "pairs", [(encode_key(key), encode_value(value)) for key, value in content]
    if format == "key-value":
        return format, [_bytes(line).partition(b"\t")[::2] for line in content]
    return "bytes", [(b"", _bytes(line)) for line in content]


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _batch(name: str, path: str, kind: str, records: list[tuple[bytes, bytes]]) -> Records:
    folders = dict(folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    source = encode_value({"input": name, "file": path, "folders": folders, "kind": kind})
    keys, values = pack([key for key, _ in records]), pack([value for _, value in records])
    offsets = [start + index for index, start in enumerate([0, *values.ends][:-1])]
    return Records(source, keys, values, offsets)


class _Host:
    def __init__(self, side_files: Mapping[str, Content]) -> None:
        self.result = Finished()
        self.batches: list[Records] = []
        self.groups: list[Groups] = []
        self.emitted: list[_Pair] = []
        self._side_files = side_files
        self._readers: list[list[Records]] = []

    def read_records(self) -> Records | None:
        return self.batches.pop(0) if self.batches else None

    def read_groups(self) -> Groups | None:
        return self.groups.pop(0) if self.groups else None

    def emit(self, keys: Column, orders: Column, values: Column, partitions: list[int]) -> None:
        count = len(keys.ends)
        columns = partitions or [0] * count, unpack(keys), unpack(orders) or [b""] * count, unpack(values)
        self.emitted += zip(*columns, strict=True)

    def emit_to(self, output: str, folders: Column, keys: Column, values: Column) -> None:
        paths = unpack(folders) or [b""] * len(keys.ends)
        for path, key, value in zip(paths, unpack(keys), unpack(values), strict=True):
            parts = decode_key(path)
            names = [output, *(f"{name}={part}" for name, part in zip(parts[::2], parts[1::2], strict=True))]
            pairs = self.result.outputs.setdefault("/".join(filter(None, names)), [])
            pairs.append((decode_key(key), decode_value(value)))

    def combined(self, inputs: int, outputs: int) -> None:
        """The built-in counters are not kept."""

    def count(self, name: str, amount: int) -> None:
        self.result.counters[name] += amount

    def side_file_size(self, name: str) -> int | None:
        return len(self._side_bytes(name)) if name in self._side_files else None

    def read_side_file(self, name: str, offset: int, length: int) -> bytes:
        return self._side_bytes(name)[offset : offset + length]

    def _side_bytes(self, name: str) -> bytes:
        content = self._side_files[name]
        if isinstance(content, str | bytes):
            return _bytes(content)
        return b"".join(value + b"\n" for _, value in _encode(content, "lines")[1])

    def open_side_records(self, name: str, description: bytes) -> int:
        self._readers.append(_batches(name, self._side_files[name], decode_value(description)))
        return len(self._readers) - 1

    def read_side_records(self, reader: int) -> Records | None:
        return self._readers[reader].pop() if self._readers[reader] else None

    def skip(self, problem: Problem) -> None:
        self.result.skipped.append(problem.message)

    def fail(self, problem: Problem) -> None:
        """Returns, so that the job's own exception goes on to the test."""

"""Runs a job natively, for unit tests. Keys and values go through their real encodings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeAlias

from ._accelerated import decode_key, decode_value, encode_key, encode_value, unpack
from ._clash import check_sorted
from ._guest import Definition, Guest
from ._host import Batch, Column, Groups, Problem, Records, pack
from ._model import CONTRACT_VERSION, PREVIOUS
from ._task import task

Content: TypeAlias = str | bytes | Sequence[Any]
"""A file: its text, or a list of its records, which are lines, rows (dicts) or pairs (tuples)."""

Files: TypeAlias = Content | Mapping[str, Content]
"""One file, or several by their paths."""


@dataclass
class Finished:
    """The results of a test run."""

    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    """The main output, with the reducers' pairs in order of reducer."""
    outputs: dict[str, list[tuple[Any, Any]]] = field(default_factory=dict)
    """What went to subfolders, by path: `rejected`, `dt=2026-01-02` or `rejected/dt=2026-01-02`."""
    counters: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    """The error of each skipped record."""
    stages: list[str | None] = field(default_factory=list)
    """The name of each stage that ran."""

    @property
    def records(self) -> list[Any]:
        """The records of the dataset that is the main output. Instances come as tuples of their fields."""
        return [value for _, value in self.pairs]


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
    """Runs a job in memory, and raises whatever the job raises.

    All keys go to the first reducer, unless the stage has its own partitioner. `memory` is in bytes. It sizes
    the combiner's table, and a small value makes joins shuffle.
    """
    host = _Host(side_files or {})
    guest, named = Guest(lambda: job, host), {"main": input, **(inputs or {})}
    context = {"version": CONTRACT_VERSION, "params": dict(params or {}), "memory": memory}
    context |= {"skipping": skip_bad_records, "combine_only": False}
    sizes: dict[str, Any] = {"memory": memory, "inputs": {name: len(repr(it)) for name, it in named.items()}}
    written: list[Records] = []
    sizes["stages"] = []
    try:
        # As in the engine, the job is described again while some of its stages are provisional.
        while True:
            host.encoded_sizes = encode_value(sizes)
            description = decode_value(guest.describe(encode_value(context["params"])))
            stages = description["stages"]
            for index in range(len(written), len(stages) - description["provisional"]):
                stage = stages[index]
                host.batches = _stage_input(description, index, named, written)
                host.broadcasts = {name: written[it] for name, it in stage.get("broadcasts", {}).items()}
                count = (stage["reducers"] or reducers) if stage["reduce"] else 0
                context |= {"stage": index, "seed": index, "reducers": count}
                pairs = [(key, value) for _, key, _, value in _run_stage(guest, host, context, stage)]
                host.finish_stage(
                    stage["name"], stage.get("output", "" if index == len(stages) - 1 else None), pairs
                )
                written.append(_batch(PREVIOUS, "", "pairs", pairs, index))
                size = sum(8 + len(key) + len(value) for key, value in pairs)
                sizes["stages"].append({"id": stage.get("id", 0), "bytes": size, "records": len(pairs)})
            if not description["provisional"]:
                return host.result
    finally:
        task.attempt = None


def _stage_input(
    description: Mapping[str, Any], index: int, named: Mapping[str, Files], written: Sequence[Records]
) -> list[Records]:
    stage = description["stages"][index]
    batches = [written[earlier] for earlier in stage.get("reads", [index - 1] if index else [])]
    claimed = {name for other in description["stages"] for name in other["inputs"] or ()}
    unclaimed = [name for name in named if name not in claimed and index == 0]
    for name in unclaimed if stage["inputs"] is None else stage["inputs"]:
        batches += _batches(name, named.get(name, ()), description["inputs"].get(name, {}))
    return batches


_Pair: TypeAlias = tuple[int, bytes, bytes, bytes]
"""Partition, key, order and value."""


def _run_stage(guest: Guest, host: "_Host", context: dict[str, Any], stage: Mapping[str, Any]) -> list[_Pair]:
    reducers = context["reducers"]
    mapped: list[_Pair] = []
    host.emitted, host.task_index = mapped, 0
    guest.map(encode_value(context))
    if not reducers:
        return mapped
    mapped.sort(key=lambda pair: pair[:3])
    if stage["strict_keys"]:
        check_sorted(sorted({key for _, key, _, _ in mapped}))
        for (_, key), same in groupby(mapped, lambda pair: pair[:2]):
            check_sorted((order for _, _, order, _ in same), key)
    if stage["combine"]:
        guest.map(encode_value({**context, "combine_only": True}))
        mapped = [_combine(guest, list(same)) for _, same in groupby(mapped, lambda pair: pair[:2])]
    host.emitted = []
    for index in range(reducers):
        host.groups = _groups([pair for pair in mapped if pair[0] == index])
        host.task_index = index
        guest.reduce(encode_value(context))
    return host.emitted


def _combine(guest: Guest, pairs: list[_Pair]) -> _Pair:
    """Merges the pairs of one key into one.

    As in the engine, the combiner is not called for a single value.
    """
    if len(pairs) == 1:
        return pairs[0]
    partition, key, order, _ = pairs[0]
    values = pack([value for *_, value in pairs])
    merged = guest.combine(Groups(pack([key]), [len(pairs)], pack(()), values, unfinished=False))
    return partition, key, order, merged.data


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


def _batch(
    name: str, path: str, kind: str, records: list[tuple[bytes, bytes]], stage: int | None = None
) -> Records:
    folders = dict(folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    source = encode_value({"input": name, "stage": stage, "file": path, "folders": folders, "kind": kind})
    keys, values = pack([key for key, _ in records]), pack([value for _, value in records])
    offsets = [start + index for index, start in enumerate([0, *values.ends][:-1])]
    return Records(source, keys, values, offsets)


class _Host:
    """The stand-in for the engine, which keeps everything in memory."""

    def __init__(self, side_files: Mapping[str, Content]) -> None:
        self.result = Finished()
        self.batches: list[Records] = []
        self.groups: list[Groups] = []
        self.emitted: list[_Pair] = []
        self.broadcasts: Mapping[str, Records] = {}
        self.encoded_sizes = b""
        self.task_index = 0
        self._side_files = side_files
        self._readers: list[list[Records]] = []
        self._blocks: list[bytes] = []

    def finish_stage(self, name: str | None, output: str | None, pairs: list[tuple[bytes, bytes]]) -> None:
        self.result.stages.append(name)
        if output is not None:
            kept = self.result.outputs.setdefault(output, []) if output else self.result.pairs
            kept += [(decode_key(key), decode_value(value)) for key, value in pairs]

    def read_batch(self, side_reader: int | None) -> Batch | None:
        batches = self.batches if side_reader is None else self._readers[side_reader]
        return Batch(batches.pop(0)) if batches else None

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
        if name in self.broadcasts:
            return len(self.broadcasts[name].values.data)
        return len(self._side_bytes(name)) if name in self._side_files else None

    def read_side_file(self, name: str, offset: int, length: int) -> bytes:
        return self._side_bytes(name)[offset : offset + length]

    def _side_bytes(self, name: str) -> bytes:
        content = self._side_files[name]
        if isinstance(content, str | bytes):
            return _bytes(content)
        return b"".join(value + b"\n" for _, value in _encode(content, "lines")[1])

    def open_side_records(self, name: str, description: bytes) -> int:
        if name in self.broadcasts:
            self._readers.append([self.broadcasts[name]])
        else:
            self._readers.append(_batches(name, self._side_files[name], decode_value(description)))
        return len(self._readers) - 1

    def index(self) -> int:
        return self.task_index

    def sizes(self) -> bytes:
        return self.encoded_sizes

    def write_block(self, block: bytes) -> None:
        self._blocks.append(block)

    def read_block(self, index: int) -> bytes:
        return self._blocks[index]

    def clear_blocks(self) -> None:
        self._blocks.clear()

    def set_stack(self, stack: str) -> None:
        """Does nothing. Only the real host shows this stack, when it fails a task itself."""

    def skip(self, problem: Problem) -> None:
        self.result.skipped.append(problem.message)

    def fail(self, problem: Problem) -> None:
        """Returns, so that the job's own exception goes on to the test."""

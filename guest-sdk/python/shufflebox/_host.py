"""The host's side of `wit/`. A component gets generated bindings, and a test gets a fake."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol


@dataclass(slots=True)
class Column:
    """Byte strings laid end to end: item `i` is `data[ends[i - 1]:ends[i]]`."""

    data: bytes
    ends: list[int]


@dataclass(slots=True)
class Records:
    """Consecutive records of one file. Only the first batch from each file has a `source`."""

    source: bytes | None
    keys: Column
    values: Column
    offsets: list[int]


@dataclass(slots=True)
class Batch:
    """A batch of records. A table's rows may come as columns in `arrays`, and `values` is then empty."""

    records: Records
    arrays: Sequence[Any] = ()


@dataclass(slots=True)
class Groups:
    """Sorted keys, each with its values. If `unfinished`, the last key continues in the next batch."""

    keys: Column
    ends: list[int]
    orders: Column
    values: Column
    unfinished: bool


@dataclass(slots=True)
class Problem:
    """An error in the job's code, with the index of the record or key at fault in the latest batch."""

    item: int | None
    message: str
    stack: str


class Host(Protocol):
    """The functions that the host offers to a task."""

    def read_batch(self, side_reader: int | None) -> Batch | None: ...
    def read_groups(self) -> Groups | None: ...
    def emit(self, keys: Column, orders: Column, values: Column, partitions: list[int]) -> None: ...
    def emit_to(self, output: str, folders: Column, keys: Column, values: Column) -> None: ...
    def combined(self, inputs: int, outputs: int) -> None: ...
    def count(self, name: str, amount: int) -> None: ...
    def side_file_size(self, name: str) -> int | None: ...
    def read_side_file(self, name: str, offset: int, length: int) -> bytes: ...
    def open_side_records(self, name: str, description: bytes) -> int: ...
    def skip(self, problem: Problem) -> None: ...
    def fail(self, problem: Problem) -> None: ...
    def index(self) -> int: ...
    def sizes(self) -> bytes: ...
    def write_block(self, block: bytes) -> None: ...
    def read_block(self, index: int) -> bytes: ...
    def clear_blocks(self) -> None: ...
    def set_stack(self, stack: str) -> None: ...


def pack(items: Sequence[bytes]) -> Column:
    return Column(b"".join(items), list(accumulate(map(len, items))))


def unpack(column: Column) -> list[bytes]:
    data, start = column.data, 0
    return [data[start : (start := end)] for end in column.ends]

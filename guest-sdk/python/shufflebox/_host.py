"""The host's side of `wit/job.wit`. In a component the generated bindings play it, and in tests a fake."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol


@dataclass(slots=True)
class Column:
    data: bytes
    ends: list[int]


@dataclass(slots=True)
class Records:
    source: bytes | None
    keys: Column
    values: Column
    offsets: list[int]


@dataclass(slots=True)
class Groups:
    keys: Column
    ends: list[int]
    orders: Column
    values: Column
    unfinished: bool


@dataclass(slots=True)
class Problem:
    item: int | None
    message: str
    stack: str


class Host(Protocol):
    def read_records(self) -> Records | None: ...
    def read_groups(self) -> Groups | None: ...
    def emit(self, keys: Column, orders: Column, values: Column, partitions: list[int]) -> None: ...
    def emit_to(self, output: str, folders: Column, keys: Column, values: Column) -> None: ...
    def combined(self, inputs: int, outputs: int) -> None: ...
    def count(self, name: str, amount: int) -> None: ...
    def side_file_size(self, name: str) -> int | None: ...
    def read_side_file(self, name: str, offset: int, length: int) -> bytes: ...
    def open_side_records(self, name: str, description: bytes) -> int: ...
    def read_side_records(self, reader: int) -> Records | None: ...
    def skip(self, problem: Problem) -> None: ...
    def fail(self, problem: Problem) -> None: ...


def pack(items: Sequence[bytes]) -> Column:
    return Column(b"".join(items), list(accumulate(map(len, items))))


def unpack(column: Column) -> list[bytes]:
    data, start = column.data, 0
    return [data[start : (start := end)] for end in column.ends]

"""Makes a table's rows from a batch of columns. `../native/rows.c` is the twin of `Rows`."""

import struct
from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from ._scalars import from_days, from_epoch
from ._values import decode_value


class Row(dict[str, Any]):
    """A row of a table."""

    __slots__ = ()

    def __missing__(self, column: str) -> NoReturn:
        raise KeyError(f"there is no column {column!r}: the row has {', '.join(self) or 'none'}")


class Layout(IntEnum):
    """What an array's values are, as in `wit/tables/tables.wit`."""

    BOOL, INT, FLOAT, DECIMAL, DATE, TIMESTAMP, TEXT, BYTES, ENCODED = range(9)


class Array(NamedTuple):
    """One column of a batch of rows."""

    name: str
    layout: int
    scale: int
    validity: bytes
    data: bytes
    ends: list[int]


class Rows:
    """The rows of a batch. Each is made when it is asked for, so that a bad value fails only its own row."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays

    def row(self, index: int) -> Row:
        return Row((array.name, cell(array, index)) for array in self._arrays)


_NUMBERS: dict[int, struct.Struct] = {
    Layout.BOOL: struct.Struct("<?"),
    Layout.INT: struct.Struct("<q"),
    Layout.FLOAT: struct.Struct("<d"),
    Layout.DECIMAL: struct.Struct("<Qq"),
    Layout.DATE: struct.Struct("<i"),
    Layout.TIMESTAMP: struct.Struct("<qI"),
}


def cell(array: Array, row: int) -> Any:
    _, layout, scale, validity, data, ends = array
    if validity and not validity[row // 8] >> row % 8 & 1:
        return None
    if layout not in _NUMBERS:
        content = data[ends[row - 1] if row else 0 : ends[row]]
        if layout == Layout.ENCODED:
            return decode_value(content)
        return content.decode() if layout == Layout.TEXT else content
    parts = _NUMBERS[layout].unpack_from(data, row * _NUMBERS[layout].size)
    if layout == Layout.TIMESTAMP:
        return from_epoch(*parts)
    if layout == Layout.DECIMAL:
        return Decimal(f"{parts[1] << 64 | parts[0]}e-{scale}")
    return from_days(*parts) if layout == Layout.DATE else parts[0]

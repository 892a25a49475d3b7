"""Values as MessagePack, always in the shortest form. `docs/contract.md` lists the extensions.

`../native/values.c` is the twin of `encode_value` and `decode_value`.
"""

import struct
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from ._scalars import Descending, fields_of, from_days, from_epoch, to_days, to_epoch

_TIMESTAMP, _DATE, _DECIMAL, _BIG_INTEGER = 0xFF, 1, 2, 3

_BYTE = [bytes((byte,)) for byte in range(256)]
_FIXED_EXTENSIONS = {1: b"\xd4", 2: b"\xd5", 4: b"\xd6", 8: b"\xd7", 16: b"\xd8"}


def encode_value(value: Any, depth: int = 0) -> bytes:
    if type(value) in _ENCODERS:
        return _ENCODERS[type(value)](value)
    if isinstance(value, _SCALARS):
        return next(encode for kind, encode in _ENCODERS.items() if isinstance(value, kind))(value)
    if isinstance(value, Descending):
        return encode_value(value.value, depth)
    if isinstance(value, dict):
        items = fields_of([item for entry in value.items() for item in entry], "value", depth)
        head = _BYTE[0x80 + len(value)] if len(value) < 16 else _wide(0xDE, len(value))
    else:
        items = fields_of(value, "value", depth)
        head = _BYTE[0x90 + len(items)] if len(items) < 16 else _wide(0xDC, len(items))
    return head + b"".join([encode_value(item, depth + 1) for item in items])


def _wide(code: int, length: int) -> bytes:
    """Encodes `code` and a 16-bit length, or `code + 1` and a 32-bit length."""
    return struct.pack(">BH", code, length) if length < 1 << 16 else struct.pack(">BI", code + 1, length)


def _sized(code: int, length: int) -> bytes:
    return bytes((code, length)) if length < 256 else _wide(code + 1, length)


def _integer(number: int) -> bytes:
    if -32 <= number < 128:
        return _BYTE[number]
    first_code, bits = (0xCC, number.bit_length()) if number > 0 else (0xD0, (~number).bit_length() + 1)
    if bits > 64:
        return _extension(_BIG_INTEGER, b"%d" % number)
    step = ((bits - 1) // 8).bit_length()
    return _BYTE[first_code + step] + number.to_bytes(1 << step, signed=number < 0)


def _text(text: str) -> bytes:
    data = text.encode()
    return (_BYTE[0xA0 + len(data)] if len(data) < 32 else _sized(0xD9, len(data))) + data


def _bytes(data: bytes) -> bytes:
    return _sized(0xC4, len(data)) + data


def _extension(kind: int, data: bytes) -> bytes:
    return (_FIXED_EXTENSIONS.get(len(data)) or _sized(0xC7, len(data))) + _BYTE[kind] + data


def _timestamp(time: datetime) -> bytes:
    seconds, nanoseconds = to_epoch(time)
    if not 0 <= seconds < 1 << 34:
        return _extension(_TIMESTAMP, struct.pack(">Iq", nanoseconds, seconds))
    packed = nanoseconds << 34 | seconds
    return _extension(_TIMESTAMP, packed.to_bytes(4 if packed < 1 << 32 else 8))


def _decimal(number: Decimal) -> bytes:
    if not number.is_finite():
        raise ValueError(f"a value cannot hold the decimal {number}")
    return _extension(_DECIMAL, f"{number:f}".encode())


# A subclass uses the first encoder that matches, so `bool` comes before `int` and `datetime` before `date`.
_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    bool: lambda truth: b"\xc3" if truth else b"\xc2",
    int: _integer,
    str: _text,
    bytes: _bytes,
    bytearray: _bytes,
    float: lambda number: struct.pack(">Bd", 0xCB, number),
    type(None): lambda _: b"\xc0",
    datetime: _timestamp,
    date: lambda day: _extension(_DATE, struct.pack(">i", to_days(day))),
    Decimal: _decimal,
}
_SCALARS = tuple(_ENCODERS)

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + index: struct.Struct(">" + letter) for index, letter in enumerate("fdBHIQbhiq")}


def decode_value(data: bytes) -> Any:
    return read_item(data, 0)[0]


def decode_values(data: bytes) -> list[Any]:
    """Decodes a sequence of concatenated values."""
    values, at = [], 0
    while at < len(data):
        value, at = read_item(data, at)
        values.append(value)
    return values


def read_item(data: bytes, at: int) -> tuple[Any, int]:
    """The item that starts at `at`, and where the next one does."""
    code = data[at]
    at += 1
    if code < 0x80:
        return code, at
    if code in _NUMBERS:
        layout = _NUMBERS[code]
        return layout.unpack_from(data, at)[0], at + layout.size
    if code in _COUNTED:
        read, width, length = _COUNTED[code]
        return read(data, at + width, int.from_bytes(data[at : at + width]) if width else length)
    return code - 256 if code >= 0xE0 else _CONSTANTS[code], at


def _read_text(data: bytes, at: int, length: int) -> tuple[str, int]:
    return data[at : at + length].decode(), at + length


def _read_bytes(data: bytes, at: int, length: int) -> tuple[bytes, int]:
    return data[at : at + length], at + length


def _read_array(data: bytes, at: int, length: int) -> tuple[tuple[Any, ...], int]:
    items = []
    for _ in range(length):
        item, at = read_item(data, at)
        items.append(item)
    return tuple(items), at


def _read_map(data: bytes, at: int, length: int) -> tuple[dict[Any, Any], int]:
    items, at = _read_array(data, at, 2 * length)
    return dict(zip(items[::2], items[1::2], strict=True)), at


def _read_extension(data: bytes, at: int, length: int) -> tuple[Any, int]:
    end = at + 1 + length
    if data[at] not in _EXTENSIONS:
        raise ValueError(f"a value holds the unknown extension {data[at]}")
    return _EXTENSIONS[data[at]](data[at + 1 : end]), end


def _decode_timestamp(data: bytes) -> datetime:
    if len(data) == 12:
        nanoseconds, seconds = struct.unpack(">Iq", data)
    else:
        nanoseconds, seconds = divmod(int.from_bytes(data), 1 << 34)
    return from_epoch(seconds, nanoseconds)


_EXTENSIONS: dict[int, Callable[[bytes], Any]] = {
    _TIMESTAMP: _decode_timestamp,
    _DATE: lambda data: from_days(int.from_bytes(data, signed=True)),
    _DECIMAL: lambda data: Decimal(data.decode()),
    _BIG_INTEGER: int,
}

# For each code: the reader, how many bytes hold the length, and the length if the code implies it.
_COUNTED: dict[int, tuple[Callable[[bytes, int, int], tuple[Any, int]], int, int]] = {
    **{0x80 + length: (_read_map, 0, length) for length in range(16)},
    **{0x90 + length: (_read_array, 0, length) for length in range(16)},
    **{0xA0 + length: (_read_text, 0, length) for length in range(32)},
    **{0xC4 + step: (_read_bytes, 1 << step, 0) for step in range(3)},
    **{0xC7 + step: (_read_extension, 1 << step, 0) for step in range(3)},
    **{0xD4 + step: (_read_extension, 0, 1 << step) for step in range(5)},
    **{0xD9 + step: (_read_text, 1 << step, 0) for step in range(3)},
    **{0xDC + step: (_read_array, 2 << step, 0) for step in range(2)},
    **{0xDE + step: (_read_map, 2 << step, 0) for step in range(2)},
}

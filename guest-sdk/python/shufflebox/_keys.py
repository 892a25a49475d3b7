"""Keys as FoundationDB tuples, whose bytes sort as the keys do. `docs/contract.md` has the table.

`../native/keys.c` is the twin of `encode_key` and `decode_key`.
"""

import struct
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from math import isnan
from typing import Any

from ._scalars import Descending, fields_of, from_days, from_epoch, to_days, to_epoch

NULL, BYTES, TEXT, NESTED = 0x00, 0x01, 0x02, 0x05
LONG_NEGATIVE, ZERO, LONG_POSITIVE = 0x0B, 0x14, 0x1D
FLOAT, FALSE, TRUE = 0x21, 0x26, 0x27
DESCENDING, TIMESTAMP, DATE, DECIMAL = 0x40, 0x41, 0x42, 0x43

_INVERSE = bytes(range(255, -1, -1))
_DECIMAL_PLACES = 38
_NAN = bytes.fromhex("7ff8000000000000")


def encode_key(key: Any) -> bytes:
    kind = type(key)
    if kind in _ENCODERS:
        return _ENCODERS[kind](key)
    if kind is Descending or isinstance(key, _SCALARS):
        return encode_element(key, 0)
    return b"".join([encode_element(item, 0) for item in fields_of(key, "key", 0)])


def encode_element(value: Any, depth: int) -> bytes:
    if type(value) in _ENCODERS:
        return _ENCODERS[type(value)](value)
    if isinstance(value, _SCALARS):
        return next(encode for kind, encode in _ENCODERS.items() if isinstance(value, kind))(value)
    items = fields_of(value, "key", depth)
    if isinstance(value, Descending):
        return b"\x40" + (encode_element(value.value, depth + 1) + b"\0").translate(_INVERSE)
    return b"\x05%b\0" % b"".join([b"\0\xff" if x is None else encode_element(x, depth + 1) for x in items])


def _integer(number: int) -> bytes:
    size = (number.bit_length() + 7) // 8
    if size > 16:
        raise OverflowError("an integer in a key may have at most 128 bits")
    if number >= 0:
        return bytes((ZERO + size,) if size <= 8 else (LONG_POSITIVE, size)) + number.to_bytes(size)
    head = (ZERO - size,) if size <= 8 else (LONG_NEGATIVE, size ^ 0xFF)
    return bytes(head) + (-number).to_bytes(size).translate(_INVERSE)


def _float(number: float) -> bytes:
    # All NaNs are one key, and so are both zeros.
    bits = _NAN if isnan(number) else struct.pack(">d", number or 0.0)
    return b"\x21" + (bits.translate(_INVERSE) if bits[0] & 0x80 else bytes((bits[0] | 0x80,)) + bits[1:])


def _decimal(number: Decimal) -> bytes:
    numerator, denominator = number.as_integer_ratio()
    scaled, lost = divmod(numerator * 10**_DECIMAL_PLACES, denominator)
    if lost:
        raise ValueError(f"a decimal in a key may have at most {_DECIMAL_PLACES} places")
    return b"\x43" + b"".join(map(_integer, divmod(scaled, 10**_DECIMAL_PLACES)))


# A subclass uses the first encoder that matches, so `bool` comes before `int` and `datetime` before `date`.
_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    str: lambda text: b"\x02%b\0" % text.encode().replace(b"\0", b"\0\xff"),
    bytes: lambda data: b"\x01%b\0" % data.replace(b"\0", b"\0\xff"),
    bytearray: lambda data: _ENCODERS[bytes](data),
    bool: lambda truth: b"\x27" if truth else b"\x26",
    int: _integer,
    float: _float,
    type(None): lambda _: b"\0",
    datetime: lambda time: b"\x41" + b"".join(map(_integer, to_epoch(time))),
    date: lambda day: b"\x42" + _integer(to_days(day)),
    Decimal: _decimal,
}
_SCALARS = tuple(_ENCODERS)


def decode_key(data: bytes) -> Any:
    """A tuple of one comes back as its element, unless that is a tuple too."""
    items, at = [], 0
    while at < len(data):
        item, at = read_element(data, at)
        items.append(item)
    return items[0] if len(items) == 1 and type(items[0]) is not tuple else tuple(items)


def read_element(data: bytes, at: int) -> tuple[Any, int]:
    """The element that starts at `at`, and where the next one does."""
    code = data[at]
    at += 1
    if code in (BYTES, TEXT):
        end = data.index(0, at)
        while data[end + 1 : end + 2] == b"\xff":
            end = data.index(0, end + 2)
        content = data[at:end].replace(b"\0\xff", b"\0")
        return content.decode() if code == TEXT else content, end + 1
    if LONG_NEGATIVE <= code <= LONG_POSITIVE:
        return _read_integer(code, data, at)
    if code in (NULL, FALSE, TRUE):
        return None if code == NULL else code == TRUE, at
    if code == FLOAT:
        bits = data[at : at + 8]
        bits = bytes((bits[0] ^ 0x80,)) + bits[1:] if bits[0] & 0x80 else bits.translate(_INVERSE)
        return struct.unpack(">d", bits)[0], at + 8
    if code == NESTED:
        return _read_nested(data, at)
    if code == DESCENDING:
        value, length = read_element(data[at:].translate(_INVERSE), 0)
        return Descending(value), at + length + 1
    if code == DATE:
        days, at = read_element(data, at)
        return from_days(days), at
    if code in (TIMESTAMP, DECIMAL):
        whole, at = read_element(data, at)
        part, at = read_element(data, at)
        return from_epoch(whole, part) if code == TIMESTAMP else _join_decimal(whole, part), at
    raise ValueError(f"a key holds the unknown type code {code:#04x}")


def _read_integer(code: int, data: bytes, at: int) -> tuple[int, int]:
    size = abs(code - ZERO)
    if size > 8:
        size = data[at] if code > ZERO else data[at] ^ 0xFF
        at += 1
    number = int.from_bytes(data[at : at + size])
    return number if code >= ZERO else number + 1 - (1 << 8 * size), at + size


def _read_nested(data: bytes, at: int) -> tuple[tuple[Any, ...], int]:
    items = []
    while data[at] != NULL or data[at + 1 : at + 2] == b"\xff":
        item, at = (None, at + 2) if data[at] == NULL else read_element(data, at)
        items.append(item)
    return tuple(items), at + 1


def _join_decimal(floor: int, remainder: int) -> Decimal:
    """Goes through text, because `Decimal`'s arithmetic rounds to 28 digits."""
    scaled = floor * 10**_DECIMAL_PLACES + remainder
    return Decimal(f"{Decimal(f'{scaled}e-{_DECIMAL_PLACES}'):f}".rstrip("0"))

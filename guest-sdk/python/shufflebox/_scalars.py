"""The types that keys and values may hold beyond Python's own, and the arithmetic of time."""

from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from typing import Any

MAX_NESTING = 64

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Descending:
    """A key, or a part of one, that sorts from high to low."""

    value: Any


class Timestamp(datetime):
    """A `datetime` that was read with more precision than microseconds, and keeps it."""

    nanosecond: int = 0
    """From 0 to 999, on top of `microsecond`."""


def to_epoch(time: datetime) -> tuple[int, int]:
    """Seconds since 1970, and nanoseconds. A time in no zone counts as UTC."""
    since = (time.replace(tzinfo=UTC) if time.utcoffset() is None else time) - _EPOCH
    return since.days * 86_400 + since.seconds, since.microseconds * 1000 + getattr(time, "nanosecond", 0)


def from_epoch(seconds: int, nanoseconds: int) -> datetime:
    microseconds, rest = divmod(nanoseconds, 1000)
    time = _EPOCH + timedelta(0, seconds, microseconds)
    if not rest:
        return time
    precise = Timestamp.combine(time.date(), time.timetz())
    precise.nanosecond = rest
    return precise


def to_days(day: date) -> int:
    return day.toordinal() - _EPOCH.toordinal()


def from_days(days: int) -> date:
    return date.fromordinal(days + _EPOCH.toordinal())


def fields_of(value: Any, role: str, depth: int) -> Any:
    """The items of a tuple, a list or a dataclass, which all travel as tuples."""
    if depth >= MAX_NESTING:
        raise ValueError(f"a {role} may nest at most {MAX_NESTING} deep")
    if isinstance(value, tuple | list):
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        return [getattr(value, field.name) for field in fields(value)]
    raise TypeError(f"a {role} cannot hold a {type(value).__name__}")

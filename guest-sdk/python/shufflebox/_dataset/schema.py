"""From annotated classes to a table's columns, and from rows to instances and back."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from operator import is_
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

_PLAIN_TYPES: dict[Any, str] = {
    str: "text",
    bytes: "bytes",
    bool: "bool",
    int: "int",
    float: "float",
    date: "date",
    datetime: "timestamp",
    Any: "any",
}
_FLOAT_DIGITS = 15
_MOST_FITTING_TYPES = 256


class _Field(NamedTuple):
    """What an annotation says of a column."""

    type: str
    is_optional: bool = False
    convert: Callable[[Any], Any] | None = None
    """Converts the host's value to the annotated type, if the two differ.

    It never gets `None`.
    """


def columns_of(cls: type, *, for_output: bool) -> dict[str, str]:
    """Each annotated field's name, and its type as the contract spells it."""
    return {name: field.type for name, field in _fields(cls, for_output).items()}


def _fields(cls: type, for_output: bool) -> dict[str, _Field]:
    fields = {}
    for name, annotation in get_type_hints(cls, include_extras=True).items():
        try:
            fields[name] = _field(annotation, for_output)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}.{name}: {error}") from None
    if not fields:
        raise TypeError(f"{cls.__name__} has no annotated fields, which would be the columns")
    return fields


def _field(annotation: Any, for_output: bool) -> _Field:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and isinstance(arguments[1], str):
        return _Field(arguments[1], is_optional=NoneType in get_args(arguments[0]))
    if origin is Annotated:
        return _field(arguments[0], for_output)
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _field(next(it for it in arguments if it is not NoneType), for_output)._replace(
            is_optional=True
        )
    if origin is list:
        item = _field(arguments[0], for_output)
        return _Field(f"list<{item.type}>", convert=lambda items: [_converted(item, it) for it in items])
    if origin is dict and arguments[0] is str:
        value = _field(arguments[1], for_output)
        return _Field(
            f"map<{value.type}>", convert=lambda all: {k: _converted(value, v) for k, v in all.items()}
        )
    if annotation is Decimal and for_output:
        raise TypeError(
            'a decimal that is written needs its digits, as in Annotated[Decimal, "decimal(38,2)"]'
        )
    if annotation is Decimal:
        return _Field("any", convert=_decimal)
    if annotation in _PLAIN_TYPES:
        return _Field(_PLAIN_TYPES[annotation], is_optional=annotation is Any)
    if isinstance(annotation, type) and origin is None and get_type_hints(annotation):
        members = ",".join(
            f"{name}:{it}" for name, it in columns_of(annotation, for_output=for_output).items()
        )
        return _Field(f"struct<{members}>", convert=row_reader(annotation))
    raise TypeError(f"a column cannot hold {annotation}")


def _converted(field: _Field, value: Any) -> Any:
    return field.convert(value) if field.convert and value is not None else value


def _decimal(value: Any) -> Decimal | None:
    """A decimal from a column that was read with its file's own type."""
    if type(value) is Decimal:
        return value
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        raise ValueError(f"{value!r} is not a decimal") from None
    if isinstance(value, float) and len(number.as_tuple().digits) > _FLOAT_DIGITS:
        raise ValueError(
            f'{value} has been rounded to a float: declare it as Annotated[Decimal, "decimal(38,S)"]'
        )
    return number


def row_reader(cls: type) -> Callable[[Mapping[str, Any]], Any]:
    """Returns a function that converts a row to an instance of `cls`."""
    fields = _fields(cls, for_output=False)
    names, make = list(fields), _constructor(cls, list(fields))
    # A cache of the combinations of value types that need no check or conversion. Most rows share a few.
    fitting_types: set[tuple[type, ...]] = set()

    def read(row: Mapping[str, Any]) -> Any:
        values = tuple(map(row.get, names))
        types = tuple(map(type, values))
        if types in fitting_types:
            return make(*values)
        converted = tuple(map(convert, names, values))
        if all(map(is_, values, converted)) and len(fitting_types) < _MOST_FITTING_TYPES:
            fitting_types.add(types)
        return make(*converted)

    def convert(name: str, value: Any) -> Any:
        if value is None and not fields[name].is_optional:
            raise ValueError(f"the column {name!r} is null, and {cls.__name__}.{name} cannot be None")
        return _converted(fields[name], value)

    return read


def _constructor(cls: type, names: list[str]) -> Callable[..., Any]:
    """Returns a function that builds an instance from the values of these fields."""
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple | dict):
        is_positional = list(getattr(cls, "__match_args__", ())) == names
        return cls if is_positional else lambda *values: cls(**dict(zip(names, values, strict=True)))

    def plain(*values: Any) -> Any:
        instance = object.__new__(cls)
        vars(instance).update(zip(names, values, strict=True))
        return instance

    return plain


def row_writer(columns: Mapping[str, str]) -> Callable[[Any], Any]:
    """Returns a function that converts a record to the value to write.

    An instance that has a field for each column gives those. The host fills the columns from anything else,
    in order from a tuple and by name from a `dict`.
    """

    def write(record: Any) -> Any:
        if columns and type(record).__module__ != "builtins" and all(hasattr(record, it) for it in columns):
            return tuple(_plain(getattr(record, name)) for name in columns)
        return _plain(record)

    return write


def _plain(value: Any) -> Any:
    """Replaces instances of annotated classes with lists of their fields, which can be encoded."""
    kind = type(value)
    if kind is tuple or kind is list:
        return [_plain(item) for item in value]
    if kind is dict:
        return {name: _plain(item) for name, item in value.items()}
    if hasattr(value, "__dict__") and getattr(kind, "__annotations__", None) and not isinstance(value, date):
        return [_plain(getattr(value, name)) for name in get_type_hints(kind)]
    return value

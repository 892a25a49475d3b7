"""The host's `strict_keys` check, reimplemented for unit tests, which have no host.

Two keys clash if the first element in which they differ is a number in both, or a string in both, but of two
types. Their types would then decide their order, and keep them apart even if Python holds them equal.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from ._keys import decode_key, encode_key
from ._scalars import Descending

_FAMILIES = {
    int: "number",
    float: "number",
    bool: "number",
    Decimal: "number",
    str: "string",
    bytes: "string",
}
_TUPLE, _DESCENDING, _END = object(), object(), object()
_SHOWN_CHARACTERS = 200


def check_sorted(keys: Iterable[bytes], order_keys_of: bytes | None = None) -> None:
    """Raises a `TypeError` if two of the encoded keys clash. They must be in order, and may repeat.

    If they are the order keys of a secondary sort, `order_keys_of` is their key.
    """
    distinct = list(dict.fromkeys(keys))
    clash = _first_clash(distinct)
    if clash is None:
        return
    (first, first_type), (second, second_type) = _equal_clash(distinct) or clash
    named, treated = f"keys {_literal(first)} and {_literal(second)}", "grouped and sorted"
    if order_keys_of is not None:
        named, treated = f"order {named} of the key {_literal(order_keys_of)}", "sorted"
    raise TypeError(
        f"the {named} mix {first_type.__name__} and {second_type.__name__}, so they would be {treated} by "
        "type and not by value; convert them to one type"
    )


_Clash = tuple[tuple[bytes, type], tuple[bytes, type]]
"""Two keys, each with the type of the first element in which they differ."""


def _first_clash(keys: Sequence[bytes]) -> _Clash | None:
    # Maps (the key's prefix before an element, the element's type family) to the latest key that has such an
    # element, and that element's type.
    latest: dict[tuple[tuple[object, ...], str], tuple[bytes, type]] = {}
    for key in keys:
        path: tuple[object, ...] = ()
        for step in _steps(_elements(key)):
            kind = type(step)
            if kind in _FAMILIES:
                earlier = latest.get((path, _FAMILIES[kind]))
                if earlier and earlier[1] is not kind:
                    return earlier, (key, kind)
                latest[path, _FAMILIES[kind]] = key, kind
            path += (step if kind is object else encode_key(step),)
    return None


def _equal_clash(keys: Sequence[bytes]) -> _Clash | None:
    """Finds two keys that differ only in type, such as `1` and `1.0`. They make the clearest error."""
    values = [
        tuple(step.encode() if type(step) is str else step for step in _steps(_elements(key))) for key in keys
    ]
    last_with = dict(zip(values, keys, strict=True))
    clashes = (_first_clash([key, last_with[value]]) for value, key in zip(values, keys, strict=True))
    return next(filter(None, clashes), None)


def _elements(key: bytes) -> tuple[Any, ...]:
    decoded = decode_key(key)
    return decoded if type(decoded) is tuple else (decoded,)


def _steps(elements: Iterable[Any]) -> Iterator[Any]:
    """The scalars in order, with a marker where each tuple or descending element starts and ends."""
    for element in elements:
        if type(element) is tuple:
            yield from (_TUPLE, *_steps(element), _END)
        elif type(element) is Descending:
            yield from (_DESCENDING, *_steps([element.value]), _END)
        else:
            yield element


def _literal(key: bytes) -> str:
    elements = _elements(key)
    text = _show(elements[0] if len(elements) == 1 else elements)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _show(element: Any) -> str:
    if type(element) is tuple:
        return f"({', '.join(map(_show, element))}{',' if len(element) == 1 else ''})"
    if type(element) is Descending:
        return f"Descending({_show(element.value)})"
    return element.isoformat().replace("+00:00", "Z") if isinstance(element, date) else repr(element)

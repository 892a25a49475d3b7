"""The SDK's per-record functions, in C or in pure Python.

In the sandbox they come from the C in `../native`. A project's unit tests run with no build, so they get the
equivalent Python versions (the "twins"). The SDK's own tests check that the two give the same results.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or not find_spec("_shufflebox"):
    from ._host import unpack
    from ._keys import decode_key, encode_key
    from ._pairs import Pairs
    from ._rows import Rows
    from ._table import Table
    from ._values import decode_value, decode_values, encode_value
else:
    from _shufflebox import (
        Pairs,
        Rows,
        Table,
        decode_key,
        decode_value,
        decode_values,
        encode_key,
        encode_value,
        unpack,
    )

__all__ = [
    "Pairs",
    "Rows",
    "Table",
    "decode_key",
    "decode_value",
    "decode_values",
    "encode_key",
    "encode_value",
    "unpack",
]

"""Patches a memory leak in the runtime that componentize-py 0.25.1 links into a component.

Its `wit_dylib_pop_list` copies each `bytes` that goes to the host, and never frees the copy, so a task
would keep all that it emitted. With these instructions changed, it lends the object's own buffer. That is
sound while the object lives: a caller holds an import's arguments, and the runtime an export's result.
"""

import re

_NOP = b"\x01"
_ALLOCATE = bytes.fromhex("2000 4101 10")  # local.get $length; i32.const 1; call, with five bytes of index
_NOT_NULL = bytes.fromhex("4101")  # i32.const 1, which stays as the address of an empty list
_COPY = bytes.fromhex("2004 2003 280208 2000 fc0a0000")  # memory.copy($result, buffer, $length)
_LEND = bytes.fromhex("2003 280208 2104")  # $result = buffer

_LEAK = re.compile(rb"(%b.{5})\x21\x04.{32}(%b)" % (re.escape(_ALLOCATE), re.escape(_COPY)), re.DOTALL)


def lend_bytes(component: bytes) -> bytes:
    leaks = list(_LEAK.finditer(component))
    if len(leaks) != 1:
        raise RuntimeError("the component's runtime is not that of componentize-py 0.25.1")
    mended = bytearray(component)
    for group, instructions in ((1, _NOT_NULL), (2, _LEND)):
        start, end = leaks[0].span(group)
        mended[start:end] = instructions.ljust(end - start, _NOP)
    return bytes(mended)

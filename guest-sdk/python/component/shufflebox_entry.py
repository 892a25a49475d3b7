"""The component's main module. It runs once, at build time, and the interpreter's memory is then frozen."""

import gc
import importlib

import shufflebox_preload
from wit_world.imports import host, planning, spill

from shufflebox._guest import Guest
from shufflebox._host import Column, Groups

_module = importlib.import_module("job")
if not hasattr(_module, "job"):
    raise ImportError("job.py must define `job`: a dataset's `write`, a Job, or a function that returns one")


class _Graphs:
    sizes = staticmethod(planning.sizes)
    write_block = staticmethod(spill.write_block)
    read_block = staticmethod(spill.read_block)
    clear_blocks = staticmethod(spill.clear_blocks)


_guest = Guest(_module.job, host, _Graphs())


class WitWorld:
    """The runtime makes an instance for each call, so nothing is kept in one."""

    result: object = None
    """The latest, which the host reads in place after the call has returned."""

    def describe(self, params: bytes) -> bytes:
        WitWorld.result = description = _guest.describe(params)
        return description

    def map(self, context: bytes) -> None:
        _guest.map(context)

    def combine(self, groups: Groups) -> Column:
        WitWorld.result = values = _guest.combine(groups)
        return values

    def reduce(self, context: bytes) -> None:
        _guest.reduce(context)


shufflebox_preload.everything()
# The collector then has no reason to walk, and so copy, the pages that all instances share.
gc.freeze()

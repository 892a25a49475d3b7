"""The component's main module. It runs once, at build time, and the interpreter's memory is then frozen."""

import gc
import importlib

import shufflebox_preload
from wit_world.imports import host

from shufflebox._guest import Guest
from shufflebox._host import Column, Groups

_module = importlib.import_module("job")
if not hasattr(_module, "job"):
    raise ImportError("job.py must define `job`: a Job, or a function from the parameters to one")


class WitWorld(Guest):
    """Holds each result, which the host reads in place after the call has returned."""

    def __init__(self) -> None:
        super().__init__(_module.job, host)

    def describe(self, params: bytes) -> bytes:
        self._description = super().describe(params)
        return self._description

    def combine(self, groups: Groups) -> Column:
        self._combined = super().combine(groups)
        return self._combined


shufflebox_preload.everything()
# The collector then has no reason to walk, and so copy, the pages that all instances share.
gc.freeze()

"""The main module of the runtime for jobs. It imports `job.py` when a task starts."""

import importlib
import io
import random
import sys
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import _shufflebox
import shufflebox_imports as imports
from componentize_py_types import Err
from wit_world.imports import columns, host, info, interpreter, planning, spill

import shufflebox.testing  # noqa: F401  The SDK is not among the bundled files, so all of it is loaded now.
from shufflebox._failure import problem
from shufflebox._guest import Definition, Guest
from shufflebox._host import Column, Groups, Host

T = TypeVar("T")


@cache
def _load() -> Definition:
    """Imports `job.py`. Random numbers drawn during the import are the same in every task."""
    interpreter.set_loading(True)
    random.seed()
    imports.prefer_authors_modules()
    module = importlib.import_module("job")
    interpreter.set_loading(False)
    if not hasattr(module, "job"):
        raise ImportError(
            "job.py must define `job`: a dataset's `write`, a Job, or a function that returns one"
        )
    return cast(Definition, module.job)


def _load_lazy_imports() -> None:
    """Imports what the author's functions would, so that the build sees those modules' errors and files."""
    seen: set[str] = set()
    while fresh := sorted(sys.modules.keys() - seen):
        seen.update(fresh)
        for module in [sys.modules[name] for name in fresh]:
            path = getattr(module, "__file__", None) or ""
            for name in imports.imported_by(path) if imports.is_authors(path) else ():
                with suppress(ImportError):
                    importlib.import_module(name, module.__package__)


_functions = {
    name: it
    for part in (host, columns, planning, spill, info, interpreter)
    for name, it in vars(part).items()
}
_guest = Guest(_load, cast(Host, SimpleNamespace(**_functions)))
_latest_result: list[Any] = []


def _lend(result: T) -> T:
    """Keeps a result alive, since the host reads it in place after the call has returned."""
    _latest_result[:] = [result]
    return result


class WitWorld:
    """The exports. The runtime makes an instance for each call, so nothing is kept in one."""

    def describe(self, params: bytes) -> bytes:
        return _lend(_guest.describe(params))

    def map(self, context: bytes) -> None:
        _guest.map(context)

    def combine(self, groups: Groups) -> Column:
        return _lend(_guest.combine(groups))

    def reduce(self, context: bytes) -> None:
        _guest.reduce(context)

    def check(self) -> list[tuple[str, bytes]]:
        sys.dont_write_bytecode = False
        try:
            _load()
            _load_lazy_imports()
        except BaseException as error:
            raise Err(problem(error).stack) from None
        return _lend([(path.removeprefix("/"), content) for path, content in imports.bytecode.items()])


for _stream in (sys.stdout, sys.stderr):
    if isinstance(_stream, io.TextIOWrapper):
        _stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
imports.freeze()
_shufflebox.fill_heap()

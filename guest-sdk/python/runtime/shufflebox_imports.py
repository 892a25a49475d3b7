"""Makes `import` work on the files that are bundled with a component.

componentize-py runs a runtime's main module once, at build time, and freezes the interpreter's memory. A task
sees the files at other paths than the build did:

| What                 | At build time | In a task            |
|----------------------|---------------|----------------------|
| The author's files   |               | `/`                  |
| The standard library | `/python`     | `/.python/lib`       |
| Dependencies         | `/0`          | `/.python/packages`  |
"""

import ast
import gc
import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
)
from types import ModuleType
from typing import Any

OWN_FILES = "/.python/"
_LIBRARY, _PACKAGES = OWN_FILES + "lib", OWN_FILES + "packages"
_BUILT_LIBRARY, _BUILT_PACKAGES = "/python", "/0"
_LIBRARY_COPY = "/1/lib"
"""Where `build.py` looks for the standard library, which componentize-py shows only to this build."""
_UNUSABLE = ("__pycache__", "test", "idlelib", "tkinter", "turtledemo", "turtle.py", "ensurepip")

# Common modules, and those that the standard library imports inside functions. Any other that a job imports
# only as it runs is compiled in each task.
# `logging` is here because it reads the clock on import. In a task, that would keep an incremental run with
# another start time from reusing the task.
_PRELOADED = (
    "logging",
    *("_colorize", "_strptime", "_suggestions", "copy", "heapq", "unicodedata", "warnings", "traceback"),
    *("collections", "csv", "datetime", "decimal", "json", "random", "re", "string", "typing"),
    *("importlib.resources", "importlib.readers", "zoneinfo", "encodings.latin_1", "encodings.utf_8_sig"),
)

bytecode: dict[str, bytes] = {}
"""The bytecode of each module that has been compiled, by its path, while `sys.dont_write_bytecode` is off."""


class _SourceLoader(SourceFileLoader):
    """A loader that saves bytecode in memory, because the bundled files are read-only."""

    def set_data(self, path: Any, data: Any, *, _mode: int = 0) -> None:
        bytecode[path] = bytes(data)


class _ExtensionLoader(ExtensionFileLoader):
    """An extension module is linked into the runtime, which knows it by its path at build time."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        linked = self.path.replace(_PACKAGES, _BUILT_PACKAGES, 1)
        return super().create_module(ModuleSpec(spec.name, self, origin=linked))


def freeze() -> None:
    """Prepares for the snapshot: copies out the standard library, preloads modules, sets a task's paths."""
    shutil.copytree(
        _BUILT_LIBRARY,
        _LIBRARY_COPY,
        ignore=shutil.ignore_patterns(*_UNUSABLE),
        copy_function=shutil.copyfile,
    )
    for name in _PRELOADED:
        importlib.import_module(name)
    for module in sys.modules.values():
        if isinstance(folders := vars(module).get("__path__"), list):
            folders[:] = [folder.replace(_BUILT_LIBRARY, _LIBRARY, 1) for folder in folders]
    sys.path[:] = ["/", _LIBRARY, _PACKAGES]
    sys.path_hooks[-1] = FileFinder.path_hook(
        (_ExtensionLoader, EXTENSION_SUFFIXES), (_SourceLoader, [".py"])
    )
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    # The collector then has no reason to walk, and so copy, the pages that all instances share.
    gc.collect()
    gc.freeze()


def prefer_authors_modules() -> None:
    """Lets the author's modules, such as a `statistics.py`, shadow preloaded ones of the same name."""
    for name in os.listdir("/"):
        if name.endswith(".py") or os.path.isfile(f"/{name}/__init__.py"):
            sys.modules.pop(name.removesuffix(".py"), None)


def imported_by(path: str) -> Iterator[str]:
    """The names that a source file imports, inside functions too. Some of them are not modules."""
    with open(path, "rb") as source:
        tree = ast.parse(source.read(), path)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (parent + alias.name for alias in node.names)


def is_authors(path: str) -> bool:
    return (
        not path.startswith((OWN_FILES, _BUILT_LIBRARY + "/"))
        and path.endswith(".py")
        and os.path.isfile(path)
    )

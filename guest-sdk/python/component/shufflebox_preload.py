"""A job has no file system, so what Python would load on first use is loaded when the job is built."""

import ast
import encodings
import importlib
import io
import linecache
import pkgutil
import sys
import zoneinfo
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from types import ModuleType

# Those that the standard library itself imports inside functions.
_LAZY_MODULES = ("_colorize", "_strptime", "_suggestions", "copy", "heapq", "unicodedata", "warnings")
_PROJECT_MOUNT = "/0/"


def everything() -> None:
    _project_modules()
    for name in (
        *_LAZY_MODULES,
        *(f"encodings.{codec.name}" for codec in pkgutil.iter_modules(encodings.__path__)),
    ):
        _import_if_present(name)
    _time_zones()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)


def _import_if_present(name: str, package: str | None = None) -> None:
    with suppress(ImportError):
        importlib.import_module(name, package)


def _project_modules() -> None:
    """Keeps the author's source for tracebacks, and follows the imports inside its functions."""
    seen: set[str] = set()
    while fresh := sorted(sys.modules.keys() - seen):
        seen.update(fresh)
        for module in (sys.modules[name] for name in fresh):
            path = getattr(module, "__file__", None) or ""
            if path.startswith(_PROJECT_MOUNT):
                lines = linecache.getlines(path)
                # With no time of modification, `linecache` never looks for the file again.
                linecache.cache[path] = (0, None, lines, path)
                _follow_imports(module, ast.parse("".join(lines)))


def _follow_imports(module: ModuleType, tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                _import_if_present(alias.name)
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                _import_if_present(parent + alias.name, module.__package__)


def _time_zones() -> None:
    root = Path(str(files("tzdata")))
    zones = {name: (root / "zoneinfo" / name).read_bytes() for name in (root / "zones").read_text().split()}

    def load(name: str) -> io.BytesIO:
        if name not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {name}")
        return io.BytesIO(zones[name])

    vars(sys.modules["zoneinfo._common"])["load_tzdata"] = load
    vars(zoneinfo)["available_timezones"] = lambda: set(zones)

"""The main module of the runtime for streaming mode. It runs a script as `python3 SCRIPT` would."""

import atexit
import importlib
import random
import sys
import traceback
from contextlib import suppress
from io import TextIOWrapper
from types import ModuleType
from typing import Literal

import shufflebox_imports as imports
from componentize_py_types import Err

_BUFFER_BYTES = 64 << 10
_compiled: list[tuple[str, bytes]] = []
"""The result of `check`, which the host reads in place after the call has returned."""


def _script() -> str:
    with open(imports.OWN_FILES + "script", encoding="utf-8") as name:
        return "/" + name.read()


def _open(descriptor: int, mode: Literal["r", "w"], buffering: int, errors: str) -> TextIOWrapper:
    return open(descriptor, mode, buffering, "utf-8", errors, newline="\n", closefd=False)


def _open_streams() -> None:
    """Reopens the standard streams, since those from build time are unbuffered.

    As in the C locale, bytes that are not UTF-8 pass through unchanged.
    """
    sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__ = (  # type: ignore[misc]
        _open(0, "r", _BUFFER_BYTES, "surrogateescape"),
        _open(1, "w", _BUFFER_BYTES, "surrogateescape"),
        _open(2, "w", 1, "backslashreplace"),
    )


def _format(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(("/1/", "<frozen "))]
    if isinstance(error, SyntaxError):
        report.stack[:] = [frame for frame in report.stack if imports.is_authors(frame.filename)]
    return "".join(report.format()).replace('  File "/', '  File "')


def _execute(path: str) -> bool:
    """Runs the script as `__main__`, and returns whether it succeeded."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    try:
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec"), vars(main))
    except SystemExit as request:
        if request.code in (None, 0):
            return True
        # WASI 0.2 tells only success from failure.
        print(
            f"exit status {request.code}" if isinstance(request.code, int) else request.code, file=sys.stderr
        )
        return False
    except BaseException as error:
        sys.stderr.write(_format(error))
        return False
    return True


class Run:
    """The export of a WASI command."""

    def run(self) -> None:
        _open_streams()
        streams = sys.stdout, sys.stderr
        random.seed()
        imports.prefer_authors_modules()
        has_succeeded = _execute(_script())
        atexit._run_exitfuncs()
        # The script may have put streams of its own in place of ours.
        for stream in (sys.stdout, sys.stderr, *streams):
            with suppress(ValueError):  # It is closed or detached, and so was flushed.
                stream.flush()
        if not has_succeeded:
            raise Err(None)


def _compile_imports(path: str, seen: set[str]) -> None:
    """Checks the author's modules, without running them, and compiles the libraries that they import."""
    seen.add(path)
    with open(path, "rb") as source:
        compile(source.read(), path, "exec")
    for name in imports.imported_by(path):
        top = "/" + name.partition(".")[0]
        if imports.is_authors(f"{top}.py") and f"{top}.py" not in seen:
            _compile_imports(f"{top}.py", seen)
        elif not any(map(imports.is_authors, (f"{top}.py", f"{top}/__init__.py"))):
            with suppress(Exception):
                importlib.import_module(name)


class WitWorld:
    """The export for builds."""

    def check(self) -> list[tuple[str, bytes]]:
        sys.dont_write_bytecode = False
        sys.path.remove("/")
        try:
            _compile_imports(_script(), set())
        except SyntaxError as error:
            raise Err(_format(error)) from None
        _compiled[:] = [(path.removeprefix("/"), content) for path, content in imports.bytecode.items()]
        return _compiled


imports.freeze()

"""Turns an exception into what the host shows: the author's own frames, and none of the SDK's."""

import dis
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import unwrap
from os.path import dirname
from traceback import FrameSummary, StackSummary, TracebackException
from types import CodeType, GeneratorType
from typing import Any

from ._host import Host, Problem
from ._task import task

_STEP, _FRAME = "_shufflebox_step", "_shufflebox_frame"
# The package, the runtime's modules beside it, and Python's import machinery.
_OWN_PATHS = (f"{dirname(__file__)}/", f"{dirname(__file__)}_", "<frozen ", "/python/importlib/__init__.py")


def is_own_file(path: str) -> bool:
    """Whether the code in this file is the SDK's, and not the author's."""
    return path.startswith(_OWN_PATHS)


def blame(error: BaseException, step: str) -> None:
    """Notes the step of a dataset that an error came from, unless an inner step is noted already."""
    vars(error).setdefault(_STEP, step)


def note_call(error: BaseException, call: Any) -> None:
    """Notes on the error which function or generator produced the bad value.

    That call is no longer on the stack when the value is checked.
    """
    while isinstance(call, GeneratorType) and isinstance(call.gi_yieldfrom, GeneratorType):
        call = call.gi_yieldfrom
    frame = getattr(call, "gi_frame", None)
    if frame and is_own_file(frame.f_code.co_filename):
        # This is the SDK's generator that wraps a plain function, so report that function.
        call, frame = frame.f_locals.get("function"), None
    if code := _code_of(call):
        vars(error).setdefault(_FRAME, _frame(code, frame.f_lineno if frame else code.co_firstlineno))


def _code_of(function: Any) -> CodeType | None:
    code = getattr(function, "gi_code", None) or getattr(unwrap(function), "__code__", None)
    return None if code is None or is_own_file(code.co_filename) else code


def _frame(code: CodeType, line: int) -> FrameSummary:
    return FrameSummary(code.co_filename, line, code.co_name)


def problem(error: BaseException) -> Problem:
    report = TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_own_file(frame.filename)]
    if isinstance(error, UnicodeDecodeError) and not report.stack:
        message = "the record is not UTF-8: name its encoding with --encoding, or give the stage binary=True"
    else:
        # A syntax error's place comes first, indented, and notes come last.
        message = next(line for line in report.format_exception_only() if not line.startswith(" ")).strip()
    if _FRAME in vars(error) and not report.stack:
        report.stack.append(vars(error)[_FRAME])
    if _STEP in vars(error):
        message = f"{vars(error)[_STEP]}: {message}"
    cursor = task.attempt and task.attempt.cursor
    return Problem(cursor.index if cursor else None, _shown(message), _shown("".join(report.format())))


def emitting_lines(functions: Iterable[Any]) -> str:
    """Formats the lines at which these functions emit, to show if the host rejects their output.

    The host checks output in batches, so the line at fault is not on the stack by then.
    """
    frames = []
    for code in filter(None, map(_code_of, functions)):
        lines = {
            it.positions.lineno
            for it in dis.get_instructions(code)
            if it.opname == "YIELD_VALUE" or it.argval in ("emit_to", "emit_in")
            if it.positions and it.positions.lineno
        }
        frames += [_frame(code, line) for line in sorted(lines) or [code.co_firstlineno]]
    return emitted_at(frames)


def emitted_at(frames: list[FrameSummary]) -> str:
    return _shown("".join(["The task emits at:\n", *StackSummary(frames).format()])) if frames else ""


def _shown(text: str) -> str:
    """The project is the root of the sandbox's files, so its paths are shown without the slash."""
    return text.replace('  File "/', '  File "').encode(errors="backslashreplace").decode()


@contextmanager
def reporting_failures(host: Host) -> Iterator[None]:
    """Fails the task with whatever the block raises, `sys.exit` included."""
    try:
        yield
    except BaseException as error:
        host.fail(problem(error))
        raise

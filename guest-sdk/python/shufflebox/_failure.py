"""Turns an exception into what the host shows."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import dirname, sep

from ._host import Host, Problem
from ._task import task

# componentize-py mounts the first folder of its path, the project, here.
_PROJECT_MOUNT = 'File "/0/'
_STEP = "_shufflebox_step"


def is_own_file(path: str) -> bool:
    """Whether the code in this file is the SDK's, and not the author's."""
    return path.startswith(dirname(__file__) + sep)


def blame(error: BaseException, step: str) -> None:
    """Notes the step of a dataset that an error came from, unless one within it is noted already."""
    vars(error).setdefault(_STEP, step)


def problem(error: BaseException) -> Problem:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_own_file(frame.filename)]
    # A syntax error's place comes first, indented, and notes come last.
    message = next(line for line in report.format_exception_only() if not line.startswith(" ")).strip()
    if isinstance(error, UnicodeDecodeError) and not report.stack:
        message = "the record is not UTF-8: name its encoding with --encoding, or give the stage binary=True"
    if _STEP in vars(error):
        message = f"{vars(error)[_STEP]}: {message}"
    stack = "".join(report.format()).replace(_PROJECT_MOUNT, 'File "')
    cursor = task.attempt and task.attempt.cursor
    return Problem(cursor.index if cursor else None, _as_utf8(message), _as_utf8(stack))


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def reporting_failures(host: Host) -> Iterator[None]:
    """Fails the task with whatever the block raises, `sys.exit` included."""
    try:
        yield
    except BaseException as error:
        host.fail(problem(error))
        raise

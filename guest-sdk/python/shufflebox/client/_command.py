"""Running the `shufflebox` command, and turning what it prints into values and exceptions.

The command prints its result on stdout. On stderr it prints lines for people, which go to the logger
`shufflebox`, and the events of `cli/src/terminal/event.rs`, which carry progress and the cause of an error.
"""

import errno
import json
import logging
import math
import os
import selectors
import shutil
import subprocess
import sysconfig
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

from ._errors import JobCancelled, JobFailed, Refused, ShuffleboxError, Unreachable, UsageError, WaitTimeout
from ._options import StrPath, text
from ._status import JobStatus, Json

Progress = Callable[[JobStatus], object]

_log = logging.getLogger("shufflebox")

_EVENT_MARK = b"\x1e"
_WRONG_USAGE = 2
# How many of the last lines of stderr an error quotes. A compiler's complaints are among them.
_QUOTED_LINES = 200
# Seconds that the command has for a job's first status, so that even `timeout=0` sees a finished job.
_FIRST_STATUS_TIME = 2.0
# Seconds to wait for the command to exit after a terminal's Ctrl-C, and then after our SIGTERM.
_CTRL_C_TIME = 10.0
_TERMINATE_TIME = 30.0


class Command:
    """The `shufflebox` command, with the variables and flags that name a cluster.

    A token is passed only in the environment, since other users of a machine can read a command line.
    """

    def __init__(self, variables: Mapping[str, str] | None = None, flags: Sequence[str] = ()) -> None:
        self._variables = variables or {}
        self._flags = flags

    def output(self, words: Sequence[str], *operands: StrPath | None) -> bytes:
        """Runs the command and returns its stdout, or raises if it fails. `None` operands are left out."""
        outcome = self._run(words, operands)
        if outcome.exit_status != 0:
            raise outcome.error()
        return bytes(outcome.stdout)

    def json(self, words: Sequence[str], *operands: StrPath | None) -> Any:
        """Runs the command and returns its parsed JSON result, or raises if it fails."""
        return json.loads(self.output(words, *operands))

    def follow(
        self,
        words: Sequence[str],
        operand: StrPath | None,
        timeout: float | None = None,
        progress: Progress | None = None,
        check: bool = True,
    ) -> JobStatus:
        """Runs a subcommand that follows a job to its end, and gives the job's final status."""
        outcome = self._run(words, [operand], timeout, progress)
        # A job that did not succeed has its status printed too. With no status, the command itself failed.
        if not outcome.stdout.endswith(b"}\n"):
            raise outcome.error()
        status = JobStatus.from_json(json.loads(outcome.stdout))
        if progress:
            progress(status)
        if check and status.state != "succeeded":
            raise (JobFailed if status.state == "failed" else JobCancelled)(outcome.message, status)
        return status

    def _run(
        self,
        words: Sequence[str],
        operands: Sequence[StrPath | None],
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> "_Outcome":
        # After `--`, an operand may start with a hyphen.
        arguments = [*words, *self._flags, "--json", "--", *(text(it) for it in operands if it is not None)]
        outcome = _Outcome(progress)
        with _stopped_on_error(self._start(arguments)) as process:
            outcome.collect(process, timeout)
        return outcome

    def _start(self, arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
        # pip puts the command beside the interpreter, which is not on PATH unless the environment is active.
        scripts, path = sysconfig.get_path("scripts"), os.get_exec_path()
        program = shutil.which("shufflebox", path=os.pathsep.join([scripts, *path]))
        if program is None:
            raise ShuffleboxError(f"the shufflebox command is neither in {scripts} nor on PATH")
        # A Python job is built with the `python3` on PATH, so add this environment's folder.
        path = path if scripts in path else [scripts, *path]
        try:
            return subprocess.Popen(
                [program, *arguments],
                env={
                    **os.environ,
                    **self._variables,
                    "PATH": os.pathsep.join(path),
                    "SHUFFLEBOX_EVENTS": "1",
                },
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except ValueError as error:
            raise UsageError(f"an argument cannot be passed on: {error}") from None
        except OSError as error:
            if error.errno == errno.E2BIG:
                advice = "give a folder or a glob for many inputs, and a side file for a large parameter"
                raise UsageError(f"the arguments are too long for a command line: {advice}") from None
            raise ShuffleboxError(f"cannot start {program}: {error.strerror}") from None


class _Outcome:
    """What one run of the command has printed, and how it ended."""

    def __init__(self, progress: Progress | None) -> None:
        self.exit_status: int | None = None
        self.stdout = bytearray()
        self.message = ""
        self._progress = progress
        self._status: JobStatus | None = None
        self._cause: Json = {}
        self._lines: deque[str] = deque(maxlen=_QUOTED_LINES)

    def collect(self, process: "subprocess.Popen[bytes]", timeout: float | None) -> None:
        """Reads both pipes until the process ends. Raises `WaitTimeout` if `timeout` passes first."""
        assert process.stdout and process.stderr
        start, unfinished_line = time.monotonic(), b""
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ)
            pipes.register(process.stderr, selectors.EVENT_READ)
            while pipes.get_map():
                time_left = self._time_allowed(timeout) - (time.monotonic() - start)
                if time_left <= 0:
                    last_seen = self._status or "no status has come"
                    raise WaitTimeout(f"the job has not finished after {timeout:g} s: {last_seen}")
                # `select` refuses a time that is very long.
                for pipe, _ in pipes.select(min(time_left, 3600)):
                    chunk = os.read(pipe.fd, 1 << 16)
                    if not chunk:
                        pipes.unregister(pipe.fd)
                    elif pipe.fileobj is process.stdout:
                        self.stdout += chunk
                    else:
                        *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
                        for line in lines:
                            self._take_line(line)
        self.exit_status = process.wait()

    def _time_allowed(self, timeout: float | None) -> float:
        # Once the result is being printed, the job has finished.
        if timeout is None or self.stdout:
            return math.inf
        return timeout if self._status else max(timeout, _FIRST_STATUS_TIME)

    def _take_line(self, line: bytes) -> None:
        # An event follows other text on its line if a build tool printed no final newline.
        said, mark, event = line.partition(_EVENT_MARK + b"{")
        if said:
            self._lines.append(said.decode(errors="replace"))
            is_warning = said.startswith(b"warning: ")
            _log.log(logging.WARNING if is_warning else logging.INFO, "%s", self._lines[-1])
        if mark:
            self._take_event(json.loads(b"{" + event))

    def _take_event(self, event: Json) -> None:
        match event["type"]:
            case "progress":
                self._status = JobStatus.from_json(event["job"])
                if self._progress:
                    self._progress(self._status)
            case "refused" | "unreachable":
                self._cause = event
            case "error":
                self.message = event["message"]

    def error(self) -> ShuffleboxError:
        """The exception for a command that failed."""
        match self._cause.get("type"):
            case "refused":
                return Refused(self.message, self._cause["status"])
            case "unreachable":
                return Unreachable(self.message)
        if self.exit_status == _WRONG_USAGE:
            # The argument parser prints its errors itself, followed by advice that is for a shell's user.
            complaint = takewhile(lambda line: not line.startswith(("Usage:", "For more")), self._lines)
            return UsageError(self.message or "\n".join(complaint).removeprefix("error: "))
        headline = self.message or f"the shufflebox command ended with status {self.exit_status}"
        return ShuffleboxError("\n".join([headline, *self._lines]))


@contextmanager
def _stopped_on_error(process: "subprocess.Popen[bytes]") -> Iterator["subprocess.Popen[bytes]"]:
    """Leaves no process behind. SIGTERM ends a wait without harm to its job, and cancels a local run."""
    with process:
        try:
            yield process
        except KeyboardInterrupt:
            # A terminal has sent Ctrl-C to the command too, and a second signal would cut its clean-up short.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CTRL_C_TIME)
            raise
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TERMINATE_TIME)
            process.kill()

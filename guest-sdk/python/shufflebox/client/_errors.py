"""The client's exceptions.

Each keeps all its arguments in `args`, so that it survives pickling on its way out of a worker process.
"""

from ._status import JobStatus


class ShuffleboxError(Exception):
    """The base of the client's exceptions. A failed build or an unreadable file raises it directly."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class UsageError(ShuffleboxError, ValueError):
    """An argument or a variable is missing or malformed, so nothing was sent."""


class Unreachable(ShuffleboxError, ConnectionError):
    """The coordinator did not answer. It may still have carried out the request."""


class Refused(ShuffleboxError):
    """The coordinator refused a request. `docs/api.md` says what each `http_status` means."""

    def __init__(self, text: str, http_status: int) -> None:
        super().__init__(text, http_status)
        self.http_status = http_status


class JobFailed(ShuffleboxError):
    """A job ended in the state `failed`. The attributes besides `status` are those of its `Failure`."""

    def __init__(self, text: str, status: JobStatus) -> None:
        super().__init__(text, status)
        assert status.failure is not None, "a failed job has a failure"
        self.status = status
        self.kind = status.failure.kind
        self.message = status.failure.message
        self.task = status.failure.task
        self.place = status.failure.place
        self.record = status.failure.record
        self.traceback = status.failure.traceback


class JobCancelled(ShuffleboxError):
    """A job was cancelled while it was awaited."""

    def __init__(self, text: str, status: JobStatus) -> None:
        super().__init__(text, status)
        self.status = status


class WaitTimeout(ShuffleboxError, TimeoutError):
    """A job had not finished when the `timeout` passed."""

"""Jobs on a cluster."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Unpack

from ._command import Command, Progress
from ._errors import UsageError
from ._files import Files
from ._options import JobOptions, StrPath, flags, job_flags
from ._status import JobState, JobStatus, TaskLog


class Client:
    """A coordinator and a token for it. Making one sends nothing, and threads may share it.

    `url`, `token` and `ca` default to the variables `SHUFFLEBOX_URL`, `SHUFFLEBOX_TOKEN` and `SHUFFLEBOX_CA`.
    `url` may be several, as a list or with commas between them, if the cluster has a standby. `token_file` is
    read at each call. `reconnect_for` is how many seconds a submission or a wait keeps trying if the
    coordinator goes away.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        ca: StrPath | None = None,
        reconnect_for: float = 600,
    ) -> None:
        url = os.environ.get("SHUFFLEBOX_URL") if url is None else url
        url = url if url is None or isinstance(url, str) else ",".join(url)
        if not url:
            raise UsageError("no cluster is named: set SHUFFLEBOX_URL or give url. run_local() needs none")
        if token is not None and token_file is not None:
            raise UsageError("give either token or token_file")
        token = os.environ.get("SHUFFLEBOX_TOKEN") if token is None else token
        if not token and token_file is None:
            raise UsageError("there is no token: set SHUFFLEBOX_TOKEN, or give token or token_file")
        ca = os.environ.get("SHUFFLEBOX_CA") if ca is None else ca

        self.url = url
        self._command = Command(
            {"SHUFFLEBOX_URL": url, "SHUFFLEBOX_TOKEN": token or ""},
            flags(token_file=_absolute(token_file), ca=_absolute(ca)),
        )
        self._reconnect = flags(reconnect_for=timedelta(seconds=reconnect_for))
        self.files = Files(self._command)

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def submit(
        self, job: StrPath | None = None, *, idempotency_key: str | None = None, **options: Unpack[JobOptions]
    ) -> "SubmittedJob":
        """Submits a job, and returns once the coordinator has accepted it.

        `job` is a project folder to build, a `.wasm` file, or the digest of a component on the cluster. A
        streaming job has `mapper` instead. If the running or succeeded job with this `idempotency_key` is the
        same job, that one is returned.
        """
        words = ["submit", "--detach", *flags(idempotency_key=idempotency_key), *self._reconnect]
        return self.job(self._command.json([*words, *job_flags(options)], job)["id"])

    def plan(self, job: StrPath | None = None, **options: Unpack[JobOptions]) -> JobStatus:
        """Works out a job's stages and `json["splits"]`, checks its inputs' columns, and runs nothing."""
        return self._command.follow(["submit", "--plan", *self._reconnect, *job_flags(options)], job)

    def job(self, id: str) -> "SubmittedJob":
        """The job with this id, whoever submitted it. This sends nothing."""
        return SubmittedJob(id, self._command, self._reconnect)

    def jobs(self, *, state: JobState | None = None, limit: int = 100) -> list[JobStatus]:
        """The tenant's jobs, the newest first."""
        statuses = self._command.json(["jobs", *flags(state=state, limit=limit)])
        return [JobStatus.from_json(status) for status in statuses]


class SubmittedJob:
    """A job on a cluster, from `Client.submit` or `Client.job`. It runs on whether or not anyone waits."""

    def __init__(self, id: str, command: Command, reconnect: list[str]) -> None:
        self.id = id
        self._command = command
        self._reconnect = reconnect

    def __repr__(self) -> str:
        return f"SubmittedJob({self.id!r})"

    def wait(
        self, timeout: float | None = None, *, progress: Progress | None = None, check: bool = True
    ) -> JobStatus:
        """Waits for the job to finish, through any restart of the coordinator, and gives its final status.

        Raises `JobFailed` or `JobCancelled` unless `check` is false. After `timeout` seconds it raises
        `WaitTimeout`, and the job goes on. `progress` is called with the first status, with a changed one
        every two seconds, and with the last.
        """
        return self._command.follow(["wait", *self._reconnect], self.id, timeout, progress, check)

    def status(self) -> JobStatus:
        """The job's state and progress at this moment."""
        return JobStatus.from_json(self._command.json(["status"], self.id))

    def logs(self, task: str | None = None) -> list[TaskLog]:
        """The logs of the attempts that have ended: all of them, or those of a task such as `s0-map-12`."""
        logs = self._command.json(["logs"], self.id, task)
        return [TaskLog(log["task"], log["attempt"], log["text"]) for log in logs]

    def cancel(self) -> JobStatus:
        """Cancels the job, and returns once it has cleaned up.

        Raises `Refused` if it ended in another way.
        """
        return JobStatus.from_json(self._command.json(["cancel"], self.id))


def _absolute(path: StrPath | None) -> str | None:
    """Makes a path absolute, since the working directory may change while the client is in use."""
    return os.path.abspath(path) if path else None

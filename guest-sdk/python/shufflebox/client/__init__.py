"""Run jobs from Python, on a cluster or on this machine. `docs/python-client.md` is the manual.

Each call runs the `shufflebox` command that the wheel installs. So builds, TLS, uploads and retries are the
command's own, and the client needs only the standard library.
"""

from ._cluster import Client, SubmittedJob
from ._errors import JobCancelled, JobFailed, Refused, ShuffleboxError, Unreachable, UsageError, WaitTimeout
from ._files import FileEntry, Files
from ._local import run_local
from ._options import JobOptions
from ._status import Failure, JobState, JobStatus, PhaseStatus, StageStatus, TaskLog

__all__ = [
    "Client",
    "Failure",
    "FileEntry",
    "Files",
    "JobCancelled",
    "JobFailed",
    "JobOptions",
    "JobState",
    "JobStatus",
    "PhaseStatus",
    "Refused",
    "ShuffleboxError",
    "StageStatus",
    "SubmittedJob",
    "TaskLog",
    "Unreachable",
    "UsageError",
    "WaitTimeout",
    "run_local",
]

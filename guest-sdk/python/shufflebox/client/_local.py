"""Jobs on this machine."""

from typing import Unpack

from ._command import Command, Progress
from ._options import JobOptions, StrPath, flags, job_flags, switch
from ._status import JobStatus


def run_local(
    job: StrPath | None = None,
    *,
    timeout: float | None = None,
    progress: Progress | None = None,
    check: bool = True,
    cores: int | None = None,
    workers: int | None = None,
    scratch_dir: StrPath | None = None,
    profile: StrPath | None = None,
    logs: bool = False,
    plan: bool = False,
    **options: Unpack[JobOptions],
) -> JobStatus:
    """Runs a job on this machine with no cluster, as `shufflebox run` does, and gives its final status.

    Paths are your own, or `s3://` and `hdfs://` URLs. `timeout`, `progress` and `check` are as for
    `SubmittedJob.wait`, but a time-out or an interruption cancels the job. With `logs`, what the tasks logged
    goes to the logger `shufflebox`.
    """
    machine = flags(cores=cores, workers=workers, scratch_dir=scratch_dir, profile=profile)
    words = ["run", *machine, *switch("logs", logs), *switch("plan", plan), *job_flags(options)]
    return Command().follow(words, job, timeout, progress, check)

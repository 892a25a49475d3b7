"""The exports of `wit/job.wit`."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ._accelerated import decode_value, encode_value
from ._dataset.api import Write, plan
from ._failure import reporting_failures
from ._host import Column, Groups, Host
from ._mapping import MapTask
from ._model import Job, Stage
from ._output_buffer import OutputBuffer
from ._reducing import ReduceTask, combine_groups, identity_reduce
from ._task import Attempt, task

_Job: TypeAlias = Job | Write | Sequence[Write]
Definition: TypeAlias = _Job | Callable[[Mapping[str, str]], _Job]
"""The type of the variable `job` in `job.py`."""


class Guest:
    """One instance of a job, with a method for each export."""

    _stage: Stage

    def __init__(self, load: Callable[[], Definition], host: Host) -> None:
        """`load` gives the job's definition. It may import the job, and fail as the job's code may."""
        self._load = load
        self._host = host

    def describe(self, params: bytes) -> bytes:
        with reporting_failures(self._host):
            return encode_value(self._job(_Params(decode_value(params))).description)

    def map(self, context: bytes) -> None:
        with reporting_failures(self._host):
            attempt = self._begin(decode_value(context), mapping=True)
            if not attempt.context["combine_only"]:
                MapTask(self._stage, attempt).run()
                attempt.output.flush()

    def combine(self, groups: Groups) -> Column:
        with reporting_failures(self._host):
            if self._stage.combine is None or task.attempt is None:
                raise ValueError("the stage has no combiner")
            return combine_groups(self._stage.combine, groups, task.attempt)

    def reduce(self, context: bytes) -> None:
        with reporting_failures(self._host):
            attempt = self._begin(decode_value(context), mapping=False)
            if self._stage.reduce:
                ReduceTask(self._stage, attempt).run(self._stage.reduce)
            else:
                identity_reduce(attempt)
            attempt.output.flush()

    def _job(self, params: Mapping[str, str]) -> Job:
        self._host.set_stack("")
        definition = self._load()
        job = definition(params) if callable(definition) else definition
        if isinstance(job, Job):
            return job
        writes: Sequence[Any] = job if isinstance(job, list | tuple) else [job]
        if not writes or not all(isinstance(write, Write) for write in writes):
            raise TypeError(
                "`job` must be a Job, what a dataset's `write` gives, a list of those, or a function that "
                f"returns one, not a {type(job).__name__}"
            )
        return plan(writes, lambda: decode_value(self._host.sizes()))

    def _begin(self, context: Mapping[str, Any], mapping: bool) -> Attempt:
        params = _Params(context["params"])
        stage = self._stage = self._job(params).stages[context["stage"]]
        random.seed(context["seed"])
        partition, ordered = (stage.partition, stage.secondary_sort) if mapping else (None, False)
        output = OutputBuffer(self._host, partition, context["reducers"], ordered)
        task.attempt = Attempt(self._host, {**context, "params": params}, output)
        return task.attempt


class _Params(dict[str, str]):
    """The job's parameters. Asking for a missing one says how to give it."""

    def __missing__(self, name: str) -> str:
        raise KeyError(f"the job needs a parameter: give it with --param {name}=VALUE")

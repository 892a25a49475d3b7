"""The exports of `wit/job.wit`."""

import random
from collections.abc import Mapping
from typing import Any

from ._failure import reported
from ._host import Column, Groups, Host
from ._mapping import MapTask
from ._model import Definition, Stage, resolve
from ._outbox import Outbox
from ._reducing import ReduceTask, combine_groups
from ._task import Attempt, task
from ._values import decode_value, encode_value


class Guest:
    _stage: Stage

    def __init__(self, definition: Definition, host: Host) -> None:
        self._definition = definition
        self._host = host

    def describe(self, params: bytes) -> bytes:
        with reported(self._host):
            return encode_value(resolve(self._definition, _Params(decode_value(params))).description)

    def map(self, context: bytes) -> None:
        with reported(self._host):
            attempt = self._begin(decode_value(context), mapping=True)
            MapTask(self._stage, attempt).run()
            attempt.outbox.flush()

    def combine(self, groups: Groups) -> Column:
        with reported(self._host):
            if self._stage.combine is None:
                raise ValueError("the stage has no combiner")
            return combine_groups(self._stage.combine, groups)

    def reduce(self, context: bytes) -> None:
        with reported(self._host):
            attempt = self._begin(decode_value(context), mapping=False)
            ReduceTask(self._stage, attempt).run()
            attempt.outbox.flush()

    def _begin(self, context: Mapping[str, Any], mapping: bool) -> Attempt:
        params = _Params(context["params"])
        stage = self._stage = resolve(self._definition, params).stages[context["stage"]]
        # The generator's state was frozen into the component when it was built.
        random.seed(context["seed"])
        partition, ordered = (stage.partition, stage.secondary_sort) if mapping else (None, False)
        outbox = Outbox(self._host, partition, context["reducers"], ordered)
        task.attempt = Attempt(self._host, {**context, "params": params}, outbox)
        return task.attempt


class _Params(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise KeyError(f"the job needs a parameter: give it with --param {name}=VALUE")

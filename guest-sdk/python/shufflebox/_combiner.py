"""Applies a stage's combiner in a bounded table, before pairs leave the guest."""

from collections.abc import Callable, Iterator
from typing import Any

from ._accelerated import Table
from ._output_buffer import BATCH_BYTES
from ._task import Attempt


class Combiner:
    """Merges the values of equal keys on their way to the host. It is bypassed if keys do not repeat."""

    def __init__(self, combine: Callable[[Any, Any], Any], attempt: Attempt) -> None:
        self._attempt = attempt
        self._table = Table(combine, attempt.context["memory"] // 4)
        self._is_worthwhile = True

    def add(self, pairs: Iterator[tuple[Any, ...]]) -> None:
        while self._is_worthwhile and self._table.add(pairs):
            inputs, keys = self._table.counts()
            self._is_worthwhile = 4 * (inputs - keys) > keys
            self.flush()
        self._attempt.output.add(pairs)

    def flush(self) -> None:
        attempt = self._attempt
        # A failure among the pairs of many records must not name the current record.
        cursor, attempt.cursor = attempt.cursor, None
        inputs, outputs = self._table.counts()
        while (batch := self._table.drain(BATCH_BYTES))[0]:
            attempt.output.add_encoded(*batch)
        attempt.output.flush()
        attempt.host.combined(inputs, outputs)
        attempt.cursor = cursor

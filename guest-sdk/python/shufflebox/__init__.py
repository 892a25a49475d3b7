"""Write Shufflebox jobs in Python. `docs/python.md` is the manual."""

from ._model import PREVIOUS, Input, Job, Output, Stage
from ._outbox import Each
from ._scalars import Descending, Timestamp
from ._task import SideFile, task

__all__ = [
    "PREVIOUS",
    "Descending",
    "Each",
    "Input",
    "Job",
    "Output",
    "SideFile",
    "Stage",
    "Timestamp",
    "task",
]

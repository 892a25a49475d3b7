"""Write Shufflebox jobs in Python. `docs/python.md` is the manual."""

from . import agg
from ._dataset.api import Dataset, Grouped, Write, lines, read, read_pairs
from ._model import PREVIOUS, Input, Job, Output, Stage
from ._output_buffer import Each
from ._scalars import Descending, Timestamp
from ._task import SideFile, task

__all__ = [
    "PREVIOUS",
    "Dataset",
    "Descending",
    "Each",
    "Grouped",
    "Input",
    "Job",
    "Output",
    "SideFile",
    "Stage",
    "Timestamp",
    "Write",
    "agg",
    "lines",
    "read",
    "read_pairs",
    "task",
]

"""Write Shufflebox jobs in Python. `docs/python.md` is the manual."""

from ._model import PREVIOUS, Input, Job, Output, Stage
from ._scalars import Desc, Timestamp
from ._task import SideFile, task

__all__ = ["PREVIOUS", "Desc", "Input", "Job", "Output", "SideFile", "Stage", "Timestamp", "task"]

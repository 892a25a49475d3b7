"""Write Shufflebox jobs in Python, and run them. The manuals are `docs/python.md` and `python-client.md`."""

from typing import TYPE_CHECKING

from . import agg
from ._dataset.api import Dataset, Grouped, Write, lines, read, read_pairs
from ._model import PREVIOUS, Input, Job, Output, Stage
from ._pairs import Each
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

# A job imports this package in the sandbox, where the client is of no use. So the client is loaded on first
# use, and `__all__` leaves it out.
if TYPE_CHECKING:
    from .client import Client as Client
    from .client import JobCancelled as JobCancelled
    from .client import JobFailed as JobFailed
    from .client import JobStatus as JobStatus
    from .client import Refused as Refused
    from .client import ShuffleboxError as ShuffleboxError
    from .client import SubmittedJob as SubmittedJob
    from .client import Unreachable as Unreachable
    from .client import UsageError as UsageError
    from .client import WaitTimeout as WaitTimeout
    from .client import run_local as run_local
else:
    _CLIENT_NAMES = (
        "Client",
        "JobCancelled",
        "JobFailed",
        "JobStatus",
        "Refused",
        "ShuffleboxError",
        "SubmittedJob",
        "Unreachable",
        "UsageError",
        "WaitTimeout",
        "run_local",
    )

    def __getattr__(name):
        if name not in _CLIENT_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import client

        return getattr(client, name)

    def __dir__():
        return [*globals(), *_CLIENT_NAMES]

"""What a coordinator reports about a job, as typed values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

Json = dict[str, Any]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


def parse_time(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text)


@dataclass(frozen=True)
class Failure:
    """Why a job failed, and where. Its text may be the job's own, so escape it wherever you show it."""

    kind: str
    """The class of the cause, such as `guest` (the job's code), `input`, `limit` or `spec`."""
    message: str
    task: str | None
    """The task that failed, such as `s0-map-12`."""
    place: str | None
    """`FILE:OFFSET` of a mapper's record, or `key KEY` in a reducer."""
    record: str | None
    """The start of the record at fault."""
    traceback: str | None
    """The stack of the job's code."""

    @classmethod
    def from_json(cls, json: Json) -> Self:
        place = json["place"]
        if place is not None:
            place = f"key {place['key']}" if place["type"] == "key" else f"{place['file']}:{place['offset']}"
        return cls(json["kind"]["type"], json["message"], json["task"], place, json["record"], json["stack"])


@dataclass(frozen=True)
class PhaseStatus:
    """The progress of a stage's tasks of one kind."""

    name: str
    """`describe`, `inspect`, `sample`, `map` or `reduce`."""
    tasks: int
    running: int
    done: int
    progress: float
    """From 0 to 1, counting the progress of running tasks."""

    @classmethod
    def from_json(cls, json: Json) -> Self:
        return cls(json["phase"], json["tasks"], json["running"], json["done"], json["progress"])


@dataclass(frozen=True)
class StageStatus:
    """One round of mappers, and of reducers if it shuffles."""

    name: str | None
    reducers: int
    phases: list[PhaseStatus]
    """Empty until the stage starts."""

    @classmethod
    def from_json(cls, json: Json) -> Self:
        return cls(json["name"], json["reducers"], [PhaseStatus.from_json(it) for it in json["phases"]])


@dataclass(frozen=True)
class JobStatus:
    """A job's state and progress at one moment. As a `str`, it is a line for a log."""

    id: str
    name: str | None
    state: JobState
    output: str
    """The output folder, as it was given."""
    waiting_for: str | None = field(repr=False)
    """What the job is waiting for, while none of its tasks is running."""
    submitted_at: datetime = field(repr=False)
    started_at: datetime | None = field(repr=False)
    finished_at: datetime | None = field(repr=False)
    stages: list[StageStatus] = field(repr=False)
    counters: dict[str, int] = field(repr=False)
    """The built-in counters, such as `output_records`."""
    user_counters: dict[str, int] = field(repr=False)
    """The counters that the job's code keeps."""
    failure: Failure | None = field(repr=False)
    warnings: list[str] = field(repr=False)
    json: Json = field(repr=False)
    """The whole status, as the HTTP API has it."""

    @classmethod
    def from_json(cls, json: Json) -> Self:
        return cls(
            id=json["id"],
            name=json["name"],
            state=json["state"],
            output=json["output"],
            waiting_for=json["waiting_for"],
            submitted_at=datetime.fromisoformat(json["submitted_at"]),
            started_at=parse_time(json["started_at"]),
            finished_at=parse_time(json["finished_at"]),
            stages=[StageStatus.from_json(stage) for stage in json["stages"]],
            counters={name: count for name, count in json["counters"].items() if name != "user"},
            user_counters=json["counters"]["user"],
            failure=json["failure"] and Failure.from_json(json["failure"]),
            warnings=json["warnings"],
            json=json,
        )

    @property
    def finished(self) -> bool:
        """Whether the state is final."""
        return self.state not in ("queued", "running")

    def __str__(self) -> str:
        parts = [f"{self.id} {self.state}"]
        if self.waiting_for:
            parts.append(f"waiting for {self.waiting_for}")
        if not self.finished:
            parts += (
                f"stage {index} {phase.name} {phase.progress:.0%} ({phase.done}/{phase.tasks} tasks)"
                for index, stage in enumerate(self.stages)
                for phase in stage.phases
                if phase.done < phase.tasks
            )
        return ", ".join(parts)


@dataclass(frozen=True)
class TaskLog:
    """What one attempt at a task logged. The text is the job's own, so escape it wherever you show it."""

    task: str
    attempt: str
    text: str

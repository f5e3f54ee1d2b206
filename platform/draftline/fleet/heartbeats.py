"""The messages that a worker sends to join and as heartbeats.

Unknown fields are dropped, so a newer worker can join.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

# It travels in a header, and is too long to guess, so a fast hash is enough.
SECRET_PATTERN = r"\A[!-~]{32,256}\Z"


_PRINTABLE = r"\A[^\x00-\x1f\x7f]*\Z"
_Text = Annotated[str, Meta(max_length=200, pattern=_PRINTABLE)]
_Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=_PRINTABLE)]
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Rate = Annotated[float, Meta(ge=0, le=1e12)]


class ReportedTraits(Struct, frozen=True):
    """The traits that a worker reports, as fields of a pool. The pool validates their values."""

    kind: _Text | UnsetType | None = UNSET
    dimensions: _Count | UnsetType | None = UNSET
    image_tokens: _Count | UnsetType | None = UNSET
    quantization: _Text | UnsetType | None = UNSET
    drafter: _Text | UnsetType | None = UNSET
    thinking_switch: _Text | UnsetType | None = UNSET
    default_parameters: dict[_Text, int | float] | UnsetType | None = UNSET
    supported_parameters: list[_Text] | UnsetType | None = UNSET
    reasoning_efforts: list[_Text] | UnsetType | None = UNSET


class WorkerFigures(Struct, frozen=True, omit_defaults=True):
    """A worker's load and speed."""

    running: _Count | None = None
    waiting: _Count | None = None
    cache_usage: _Share | None = None
    gpu_utilization: _Share | None = None
    gpu_memory_used_bytes: _Count | None = None
    gpu_memory_total_bytes: _Count | None = None
    acceptance_length: _Rate | None = None
    tokens_per_second: _Rate | None = None


class ServedModel(Struct):
    """The model that a worker serves."""

    model: _Name
    traits: ReportedTraits = ReportedTraits()
    context_length: _Count | None = None  # if it is known before the model has loaded


class JoinRequest(Struct):
    """A worker's request to join a pool."""

    url: Annotated[str, Meta(max_length=1000)]
    secret: Annotated[str, Meta(pattern=SECRET_PATTERN)]
    engine: Annotated[str, Meta(pattern=r"\A[a-z0-9._-]{1,20}\Z")]
    serves: ServedModel
    max_concurrency: Annotated[int, Meta(ge=0, le=1_000_000)]
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None


class DrafterFailure(Struct, frozen=True):
    rollout: _Count
    cause: str


class DrafterReport(Struct, frozen=True):
    """Where a worker is in a drafter swap."""

    version: _Count | None = None  # the id of the one that its engine has or is loading. None is its own drafter
    prepared: _Count | None = None  # the roll-out whose drafter it has fetched and checked, and awaits its turn for
    failed: DrafterFailure | None = None


class Heartbeat(Struct):
    state: Literal["loading", "serving", "leaving", "left"]
    serves: ServedModel  # again, as a pool learns it only from a worker that has passed its test
    figures: WorkerFigures = WorkerFigures()
    drafter: DrafterReport | None = None  # None from a worker that cannot change its drafter

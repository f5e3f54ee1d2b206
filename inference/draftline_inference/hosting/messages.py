"""The messages that a worker and the control plane exchange in heartbeats."""

from typing import Annotated

from msgspec import Meta, Struct


class CheckpointFile(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")]  # it becomes a path
    size: int
    sha256: str
    chunks: int


class AssignedVersion(Struct, frozen=True):
    id: int
    name: str
    hub_id: str = ""
    files: tuple[CheckpointFile, ...] = ()


class Assignment(Struct, frozen=True):
    """The drafter that the control plane wants this worker to run."""

    rollout: int
    version: AssignedVersion | None  # None is the worker's own drafter


class DrafterFailure(Struct, frozen=True):
    rollout: int
    cause: str


class DrafterReport(Struct, frozen=True):
    version: int | None  # the id of the version that the engine runs or is loading
    prepared: int | None  # the roll-out whose drafter has been fetched and checked
    failed: DrafterFailure | None


class WorkerStatus(Struct, frozen=True):
    """The control plane's answer to a heartbeat."""

    pool: str
    url: str
    state: str
    enabled: bool
    problem: str
    heartbeat_seconds: float
    silent_after_seconds: float
    running: int = 0  # by the gateways' count, once the worker is leaving or restarting
    drafter: Assignment | None = None  # None: keep the current drafter
    keys: tuple[str, ...] | None = None  # None: keep the current keys

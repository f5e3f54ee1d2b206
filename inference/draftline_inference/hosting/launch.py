"""How to start an engine, and how to supervise it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NO_KEY = (
    "With no key, a worker on {host} would serve anyone, unmetered. "
    "Set DRAFTLINE_WORKER_API_KEY to the control plane's, or use --host 127.0.0.1."
)


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start an engine's server, and what its pool is to be told of it."""

    engine: str  # "torch" or "vllm"
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)  # on top of ours
    host: str
    port: int
    served_model: str
    max_concurrency: int
    context_length: int | None = None  # None if only the loaded model can say
    gpus: int | None = None  # None if it is not known
    # What the server's own /v1/models does not say, under the names that the torch worker uses there.
    traits: Mapping[str, Any] = field(default_factory=dict)
    # From the error of an engine that stopped before it had served, to what to do about it.
    remedy_for: Callable[[str], str] = field(default=lambda _: "", compare=False)
    rereads_keys: bool = True  # if not, it knows only DRAFTLINE_WORKER_API_KEY
    # This launch with the drafter in a folder, for a roll-out. It raises InferenceError for one that cannot work.
    with_drafter: "Callable[[Path], Launch] | None" = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class SupervisorOptions:
    join_url: str | None = None
    advertise: str | None = None
    drain_seconds: int = 300
    ready_file: Path | None = None
    needs_key: bool = False  # it must never serve without one

"""`Upstream`, which says how to call a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from draftline.protocol.types import GENERATION

KEY_REFUSALS = (401, 403)


@dataclass(frozen=True, slots=True)
class Upstream:
    """One worker, with all that is needed to call one model on it."""

    url: str
    pool: str
    served_model: str
    context_length: int
    silence_seconds: float
    drafter: str
    key: str = field(default="", repr=False)
    keeps_caches_apart: bool = True
    may_draft: bool = False
    can_switch_drafts_off: bool = False
    is_draftline: bool = False  # the built-in worker, or vLLM with the plug-in
    takes_predictions: bool = False
    kind: str = GENERATION


def worker_headers(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def is_from_llama_cpp(headers: Mapping[str, str]) -> bool:
    """Whether llama.cpp sent an answer. Probes and gateways share this test, so they agree behind a proxy too."""
    return headers.get("server") == "llama.cpp"

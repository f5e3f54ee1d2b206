from collections.abc import Mapping
from typing import Any

from draftline.fleet import probe, traits
from draftline.fleet.models import Pool

TRAITS: dict[str, Any] = {
    "quantization": "",
    "drafter": "",
    "thinking_switch": "",
    "default_parameters": {},
    "supported_parameters": [],
    "reasoning_efforts": [],
}


def traits_in(described: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a pool that are in a worker's entry at /v1/models. Draftline's own worker gives them."""
    told = {name: described[name] or empty for name, empty in TRAITS.items() if name in described}
    if isinstance(listed := told.get("supported_parameters"), list):  # a newer worker, or another host, knows more
        told["supported_parameters"] = [name for name in listed if name in traits.PARAMETERS]
    return told


def drafter_in(described: Mapping[str, Any]) -> str | None:
    """The drafter that a worker's entry at /v1/models names: empty if it has none, and None if it does not say."""
    if "drafter" not in described:
        return None
    return probe.as_problem(str(described["drafter"] or ""))[:200]


def to_learn(pool: Pool, told: Mapping[str, Any]) -> dict[str, Any]:
    """The traits that a pool takes from a worker: never one that staff set. What only an earlier one told of goes."""
    return {
        name: told.get(name, blank)
        for name, blank in _blank_traits().items()
        if name in (pool.learnt_traits or ()) or (name in told and getattr(pool, name) == blank)
    }


def has_no_traits(pool: Pool) -> bool:
    return all(getattr(pool, name) == blank for name, blank in _blank_traits().items())


def _blank_traits() -> dict[str, Any]:
    blank = Pool()
    return {name: getattr(blank, name) for name in TRAITS}

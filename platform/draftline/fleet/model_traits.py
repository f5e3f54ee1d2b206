"""What a model does with a request, worked out from its pools and their workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from draftline.fleet.models import Pool
from draftline.fleet.traits import (
    EXACT,
    NEAR_TIE,
    PARAMETERS,
    PARAMETERS_OF,
    PROMISES,
    UNNAMED_DRAFTER,
    USUAL_PARAMETERS,
    WorkerTraits,
)
from draftline.protocol.types import GENERATION

# A server ignores these without a word unless it is Draftline's, so they count only from a worker that lists them.
_OUR_OWN = ("speculation", "relaxed_speculation", "prediction", *PROMISES)


_ALSO_KNOWN_AS = {"max_tokens": "max_completion_tokens", "logprobs": "top_logprobs"}


@dataclass(frozen=True, slots=True)
class ModelTraits:
    """What a model does with a request, on any of the pools that a caller reaches."""

    defaults: Mapping[str, float]
    honoured: frozenset[str]
    thinking_switch: str
    reasoning_efforts: tuple[str, ...]
    quantization: str
    drafter: str
    always_drafts: bool = False  # a pool has a drafter, and no way round it
    kind: str = GENERATION
    dimensions: int = 0
    image_tokens: int = 0

    @property
    def is_reproducible(self) -> bool:
        return EXACT in self.honoured

    @property
    def input_modalities(self) -> list[str]:
        return ["text", "image"] if self.image_tokens else ["text"]

    @property
    def same_text(self) -> str | None:
        return "exact" if self.is_reproducible else "up_to_near_tie" if NEAR_TIE in self.honoured else None

    @property
    def supported_parameters(self) -> list[str]:
        honoured = [name for name in PARAMETERS if name in self.honoured and name not in PROMISES]
        return [
            *honoured,
            *(other for name, other in _ALSO_KNOWN_AS.items() if name in self.honoured),
            *(["reasoning_effort"] if self.thinking_switch or self.reasoning_efforts else []),
            *(["enable_thinking"] if self.thinking_switch else []),
        ]


def of(pools: Sequence[Pool], plain: Sequence[Pool]) -> ModelTraits:
    """The traits of a model on these pools: the oldest pool's defaults, and only the parameters that all honour.

    `plain` are the pools that a request reaches with speculation off.
    """
    if not pools:
        return ModelTraits({}, frozenset(), "", (), "", "")
    pools = sorted(pools, key=lambda pool: pool.pk)
    kind = pools[0].kind
    reached = {*pools, *plain}
    by_pool = {pool: honoured_by(pool) for pool in reached}
    honoured = frozenset(PARAMETERS_OF[kind]).intersection(*by_pool.values()).difference(PROMISES)
    quantization = ", ".join(dict.fromkeys(pool.quantization for pool in pools if pool.quantization))
    if kind != GENERATION:
        return ModelTraits({}, honoured, "", (), quantization, "", kind=kind, dimensions=pools[0].dimensions)
    image_tokens = [pool.image_tokens or 0 for pool in reached]
    # A request that asks for relaxed speculation never goes to a twin, and one that does has no use for a prediction.
    honoured |= {"relaxed_speculation", "prediction"}.intersection(*(by_pool[pool] for pool in pools))
    always_drafts = any("speculation" not in by_pool[pool] and _may_draft(pool) for pool in plain)
    if not always_drafts and all(pool not in pools or "speculation" in by_pool[pool] for pool in plain):
        honoured |= {"speculation"}
    return ModelTraits(
        defaults=pools[0].default_parameters or {},
        honoured=honoured | _promise(by_pool, is_one_pool=len(pools) == 1),
        thinking_switch=pools[0].thinking_switch,
        reasoning_efforts=tuple(pools[0].reasoning_efforts or ()),
        quantization=quantization,
        drafter=", ".join(dict.fromkeys(filter(None, map(drafter_of, pools)))),
        always_drafts=always_drafts,
        image_tokens=max(image_tokens) if all(image_tokens) else 0,
    )


def honoured_by(pool: Pool) -> frozenset[str]:
    """The parameters that a pool honours. Staff can take some away from those of its workers, but add none."""
    lists = [each.honours for each in pool.worker_traits if each.honours is not None]
    honoured = _with_implied(pool.supported_parameters or (PARAMETERS if lists and all(lists) else USUAL_PARAMETERS))
    if lists and _allows_predictions(pool):
        honoured |= {"prediction"}
    for listed in lists:
        honoured = honoured & _with_implied(listed) if listed else honoured.difference(_OUR_OWN)
    return honoured


def drafter_of(pool: Pool) -> str:
    """The name of a pool's drafter. Staff can choose the name, but only its workers say whether there is one."""
    if pool.worker_traits and all(each.drafts is False and not each.drafter for each in pool.worker_traits):
        return ""
    names = (each.drafter or (UNNAMED_DRAFTER if each.drafts else "") for each in pool.worker_traits)
    return pool.drafter or ", ".join(dict.fromkeys(filter(None, names)))


def may_draft(pool: Pool, worker: WorkerTraits) -> bool:
    """Whether a worker might use a drafter. One that was inspected and gave no sign either way might."""
    return bool(worker.drafter or (pool.drafter if worker.honours is None else worker.drafts is not False))


def takes_predictions(pool: Pool, worker: WorkerTraits) -> bool:
    """Whether a worker is sent `prediction`. It changes only speed, so the pool's other workers need not take it."""
    return "prediction" in (worker.honours or ()) and _allows_predictions(pool)


def _allows_predictions(pool: Pool) -> bool:
    """Whether staff have left `prediction` on. A list that the pool learnt from an older worker does not end it."""
    is_learnt = "supported_parameters" in (pool.learnt_traits or ())
    return is_learnt or "prediction" in (pool.supported_parameters or PARAMETERS)


def _may_draft(pool: Pool) -> bool:
    return any(may_draft(pool, each) for each in pool.worker_traits) if pool.worker_traits else bool(pool.drafter)


def _with_implied(names: Collection[str]) -> frozenset[str]:
    return frozenset([*names, NEAR_TIE] if EXACT in names else names)


def _promise(by_pool: Mapping[Pool, frozenset[str]], *, is_one_pool: bool) -> frozenset[str]:
    """The promises of the same text that hold across these pools.

    Other pools may hold other weights, and other engines draw in other ways. A twin only rounds differently.
    """
    engines = {each.engine for pool in by_pool for each in pool.worker_traits if each.engine}
    if not is_one_pool or len(engines) > 1 or len({pool.quantization for pool in by_pool}) > 1:
        return frozenset()
    return frozenset(PROMISES if len(by_pool) == 1 else [NEAR_TIE]).intersection(*by_pool.values())

"""Whether a worker serves what its pool sells. Each check gives the cause and its remedy, or an empty string."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from draftline.fleet.models import Pool
from draftline.protocol.types import GENERATION, KINDS


def wrong_model(pool: Pool, served: Collection[str]) -> str:
    if not pool.served_model or pool.served_model in served:
        return ""
    return (
        f"The pool {pool} serves {pool.served_model}, but this worker serves {', '.join(served)}. Check its model "
        f"and its pool. If the pool is wrong, run: {_naming(pool, served)}"
    )


def unnamed_model(pool: Pool, served: Collection[str]) -> str:
    """Checks that the worker serves each model's public name. Gateways ask for that if the pool names no other."""
    missing = [] if pool.served_model else [name for name in models_of(pool) if name not in served]
    if not missing:
        return ""
    return (
        f"It is asked for {', '.join(missing)}, but serves {', '.join(served)}. "
        f"If that is the right model, run: {_naming(pool, served)}"
    )


def short_context(pool: Pool, length: object) -> str:
    """Checks the worker's context against its models'. `length` is from the worker, so it may be anything."""
    if not isinstance(length, int) or length < 2:
        return ""
    model, published = max(models_of(pool).items(), key=lambda each: each[1], default=("", 0))
    if published <= length:
        return ""
    return (
        f"This worker takes {length:,} tokens, but {model} is published with {published:,}. Give the "
        f"worker a longer context, or lower the model's with add-model --context-length {length}."
    )


def wrong_kind(pool: Pool, reported: Mapping[str, Any]) -> str:
    """Checks the kind of a worker's model, and the length of its vectors, where they are known."""
    if (kind := reported.get("kind")) in KINDS and kind != pool.kind:
        return (
            f"The pool {pool} is of the kind {pool.kind}, but this worker's model is of the kind {kind}. Check its "
            f"model and its pool. If the pool is wrong, run: draftline admin set-pool {pool} --kind {kind}"
        )
    if pool.dimensions and isinstance(length := reported.get("dimensions"), int) and length not in (0, pool.dimensions):
        return (
            f"The pool {pool} gives vectors of {pool.dimensions:,} numbers, but this worker's have {length:,}. Check "
            f"its model. If the pool is wrong, run: draftline admin set-pool {pool} --dimensions {length}"
        )
    return ""


def wrong_traits(pool: Pool, reported: Mapping[str, Any], *, has_served: bool = False) -> str:
    """`wrong_kind`, and checks that the worker takes the images that its pool does, in no more tokens than are held."""
    if (cause := wrong_kind(pool, reported)) or has_served or not pool.image_tokens:
        return cause
    # Where staff gave the figure, they also vouch for a worker that gives none.
    tokens = reported.get("image_tokens", 0 if "image_tokens" in (pool.learnt_traits or ()) else pool.image_tokens)
    if not tokens:
        return (
            f"The pool {pool} takes images, but this worker cannot see. Start it with its vision model, or run: "
            f"draftline admin set-pool {pool} --image-tokens 0"
        )
    if isinstance(tokens, int) and tokens > pool.image_tokens:
        return (
            f"The pool {pool} holds {pool.image_tokens:,} tokens for an image, but this worker can take {tokens:,}. "
            f"Run: draftline admin set-pool {pool} --image-tokens {tokens}"
        )
    return ""


def broken_promise(pool: Pool, model_entry: Mapping[str, Any]) -> str:
    """Checks the pool's published quantization and reproducibility against the worker's entry at /v1/models."""
    quantization, honoured = model_entry.get("quantization"), model_entry.get("supported_parameters")
    if pool.quantization and isinstance(quantization, str) and quantization not in ("", pool.quantization):
        return (
            f"The pool {pool} is published as {pool.quantization}, but this worker's weights are {quantization}. "
            "Change its --precision, or the pool's quantization with set-pool."
        )
    if "reproducible" in pool.supported_parameters and isinstance(honoured, list) and "reproducible" not in honoured:
        return (
            f"The pool {pool} promises reproducible text, which this worker cannot give. The built-in engine needs a "
            "CPU and a C compiler, and vLLM batch invariance. Or take `reproducible` out of the pool's supported "
            "parameters with set-pool."
        )
    return ""


def shared_cache(pool: Pool, leaks_prompts: bool | None) -> str:
    """Checks that the worker's prompt cache keeps organisations apart, if the pool needs that."""
    if not (leaks_prompts and pool.keeps_caches_apart):
        return ""
    remedy = "--cache-ram 0, no ngram-mod" if pool.kind == GENERATION else "upgrade to 1.0"
    return (
        "It ignores cache_salt, so organisations could detect each other's prompts. Turn its prompt cache off "
        f"(llama.cpp: {remedy}), "
        f"or run: draftline admin add-pool {pool} --dedicate-to ORG (or --share-cache)"
    )


def mixed_pools(model: str, pools: Collection[Pool]) -> str:
    """Checks that a model's pools are of one kind, and that their vectors are of one length."""
    by_name = sorted(pools, key=str)
    if len({pool.kind for pool in pools}) > 1:
        kinds = ", ".join(f"{pool} is {pool.kind}" for pool in by_name)
        return f"The pools of {model} must be of one kind, but {kinds}. Give a new pool its kind with add-pool --kind."
    if len({pool.dimensions for pool in pools} - {0}) > 1:
        lengths = ", ".join(f"{pool} has {pool.dimensions:,}" for pool in by_name if pool.dimensions)
        return f"The pools of {model} must give vectors of one length, but {lengths}. Offer another model."
    return ""


def asked_for(pool: Pool) -> tuple[str, int | None]:
    """A model name that gateways ask the pool's workers for, and the shortest context of its models."""
    models = models_of(pool)
    return pool.served_model or next(iter(models), ""), min(models.values(), default=None)


def models_of(pool: Pool) -> dict[str, int]:
    """The models that a pool serves, as itself or as a twin: each one's name and published context length."""
    pools = (pool, *pool.twin_of.all())
    return {model.name: model.context_length for each in pools for model in each.offered_models.all()}


def _naming(pool: Pool, served: Collection[str]) -> str:
    name = shlex.quote(next(iter(served))) if len(served) == 1 else "NAME"
    return f"draftline admin set-pool {pool} --served-model {name}"

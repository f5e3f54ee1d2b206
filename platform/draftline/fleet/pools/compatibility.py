"""Whether a worker serves what its pool sells. Each check gives the cause and its remedy, or an empty string."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from draftline.fleet.models import Pool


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
    return (
        "It ignores cache_salt, so organisations could detect each other's prompts. Turn its prompt cache off "
        "(llama.cpp: --cache-ram 0, no ngram-mod), "
        f"or run: draftline admin add-pool {pool} --dedicate-to ORG (or --share-cache)"
    )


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

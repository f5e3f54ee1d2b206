"""Finds out what a server does: what it serves, whether it drafts, and whether its cache keeps organisations apart."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
from django.utils import timezone

from draftline.fleet import probe, traits
from draftline.fleet.probe import ModelListing, ProbeFailed
from draftline.fleet.workers import cache_test, kind_test
from draftline.protocol.types import GENERATION

if TYPE_CHECKING:
    from aiohttp import ClientSession

    from draftline.fleet.models import Pool

_ASSUMED_CONTEXT = 1024
_ENGINES = {"draftline": "torch", "vllm": "vllm"}  # by `owned_by` at /v1/models


class _Slot(msgspec.Struct):
    speculative: bool
    params: dict[str, Any] = {}  # of its last request


@dataclass(slots=True)
class Inspection:
    """What was found out about a server."""

    listing: ModelListing
    metrics: str = ""
    drafts: bool | None = None  # inferred from a server's answers, where it names no drafter
    leaks_prompts: bool | None = None  # None if it was not tested, or the test failed
    failure: ProbeFailed | None = None
    is_complete: bool = True  # all that was asked was answered, if only by a server that has no list of models
    was_slow: bool = False  # so that a missing sign of drafts means nothing
    has_timed_out: bool = False  # in the test of its cache
    other_kind: str = ""  # what it turned out to serve, if not the kind that it was inspected as

    def suffices_for(self, pool: "Pool") -> bool:
        """Whether enough is known for the server to take the pool's traffic."""
        return self.is_complete or (self.has_timed_out and not pool.keeps_caches_apart)

    def worker_fields(self, served_model: str) -> dict[str, Any]:
        """The findings, as fields of `Worker`."""
        model_entry = self.listing.get(served_model, {})
        fields = worker_traits_in(model_entry) | {"engine": _ENGINES.get(str(model_entry.get("owned_by")), "")}
        if self.listing:
            fields["has_listed"] = True
        if fields["drafts"] is None:
            fields["drafts"] = self.drafts
        if self.leaks_prompts is not None:
            fields |= {"leaks_prompts": self.leaks_prompts, "cache_tested_at": timezone.now()}
        elif self.failure and self.failure.refuses_key:  # only the test may show when its key is right again
            fields["cache_tested_at"] = None
        return fields


def worker_traits_in(model_entry: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a worker's record that are in its entry at /v1/models. Draftline's own workers give them."""
    listed = model_entry.get("supported_parameters")
    return {
        "honours": [name for name in traits.PARAMETERS if name in listed] if isinstance(listed, list) else [],
        "drafts": bool(model_entry["drafter"]) if "drafter" in model_entry else None,
        "adapters": probe.adapters_in(model_entry),
    }


async def inspect(
    session: "ClientSession",
    address: str,
    model: str,
    context_length: int | None,
    tests_cache: bool = True,
    *,
    kind: str = GENERATION,
    sees: bool = False,
) -> Inspection:
    """Inspect a server as one of a `kind`, unless it names its own. Traits that a call shows go into its listing."""
    listing = await probe.list_models(session, address)
    found = Inspection(listing, failure=listing.failure, is_complete=False)
    found.metrics = (await _optional(session, f"{address}/metrics", found)).decode(errors="replace")
    if "vllm:num_requests_running" in found.metrics:
        found.drafts = "vllm:spec_decode_" in found.metrics  # vLLM has these from its start, if it has a drafter
    if listing.failure and not (model and listing.failure.status == 404):
        return found
    model = model if model in listing else next(iter(listing), model)
    model_entry = listing.get(model, {})
    if not (isinstance(length := model_entry.get("max_model_len"), int) and length > 1):
        length = context_length or _ASSUMED_CONTEXT
    kind = kind_test.named_in(model_entry) or kind
    try:
        async with asyncio.timeout(cache_test.SECONDS):
            if kind != GENERATION:
                model_entry |= await kind_test.recognise(session, address, model, model_entry, kind)
            else:
                try:
                    await _inspect_generation(session, address, model, length, found, tests_cache)
                except ProbeFailed as failure:
                    model_entry |= await kind_test.other_than_generation(session, address, model, model_entry, failure)
            if (served := kind_test.named_in(model_entry) or kind) != kind:
                found.other_kind = served
                raise ProbeFailed(f"{address} serves a model of the kind {served}, not {kind}.")
            if tests_cache and kind != GENERATION:
                found.leaks_prompts = await cache_test.shares_inputs(session, address, model, kind, length)
            elif tests_cache and sees and "image_tokens" not in model_entry:
                await _check_takes_images(session, address, model, found)
        found.is_complete = True
    except ProbeFailed as failure:
        found.failure = failure
    except TimeoutError:
        found.has_timed_out = True
        found.failure = ProbeFailed(f"{address} did not finish a few short completions in {cache_test.SECONDS} s.")
    return found


async def _inspect_generation(
    session: "ClientSession", address: str, model: str, length: int, found: Inspection, tests_cache: bool
) -> None:
    if await probe.is_llama_cpp(session, address):
        await _inspect_llama_cpp(session, address, model, found, tests_cache)
    elif tests_cache:
        found.leaks_prompts = await cache_test.shares_prompts(session, address, model, length)


async def _check_takes_images(session: "ClientSession", address: str, model: str, found: Inspection) -> None:
    if refusal := await kind_test.refusal_of_image(session, address, model, cache_test.SECONDS):
        found.listing.get(model, {})["image_tokens"] = 0
        found.leaks_prompts = None  # so that the next probe tests it again, and does not let it in
        raise refusal


async def _inspect_llama_cpp(
    session: "ClientSession", address: str, model: str, found: Inspection, tests_cache: bool
) -> None:
    # It lists its models to anyone, so this is also what shows a wrong key.
    slots = (probe.object_in(await probe.fetch(session, f"{address}/props")) or {}).get("total_slots")
    if tests_cache:
        if not (isinstance(slots, int) and slots > 0):
            raise ProbeFailed(f"{address}/props does not say how many slots it has, so its cache cannot be tested.")
        found.leaks_prompts = await cache_test.llama_cpp_keeps_prompts(session, address, model, slots)
    with suppress(msgspec.DecodeError, ValueError, RecursionError):  # with --no-slots, nothing shows these
        listed = msgspec.json.decode(await _optional(session, f"{address}/slots", found), type=list[_Slot])
        found.drafts = any(slot.speculative for slot in listed)
        # This drafter learns from every request, so its speed tells of others' text.
        if tests_cache and any("ngram-mod" in str(slot.params.get("speculative.types")) for slot in listed):
            found.leaks_prompts = True


async def _optional(session: "ClientSession", url: str, found: Inspection) -> bytes:
    try:
        return await probe.fetch(session, url)
    except ProbeFailed as failure:
        found.was_slow |= failure.status is None
        return b""

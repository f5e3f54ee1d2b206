"""The decoding loop. One step is: schedule, draft, verify, accept, commit."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.request import Failure, Progress, Request, Update
from draftline_inference.engine.sampling import Draft, Logits, Sampler
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.engine.text import TextStream
from draftline_inference.model import Model
from draftline_inference.networks.cache import PAGE_TOKENS, KVCache
from draftline_inference.networks.memory import return_freed_memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Caches:
    target: KVCache
    drafter: KVCache | None


@dataclass(frozen=True, slots=True)
class _Verified:
    """One request's part of a pass."""

    draft: Draft
    features: Tensor  # [tokens read + drafts, taps * hidden]
    logits: Logits  # [drafts + 1, vocabulary]; no rows while some of the prompt is unread


class Engine:
    """Not thread-safe: one thread adds, drops and steps."""

    def __init__(
        self, model: Model, max_running: int = 8, cache_tokens: int | None = None, seed: int | None = None
    ) -> None:
        self._model = model
        # By default all requests share one context's worth of cache, or a page each if that is more.
        self.scheduler = Scheduler(max_running, cache_tokens or max(model.context_length, max_running * PAGE_TOKENS))
        self._caches: dict[Generation, _Caches] = {}
        self._rng = np.random.default_rng(seed)

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def add(self, request: Request) -> Generation:
        model = self._model
        generation = Generation(
            request,
            Sampler(request.sampling, model.target.config.vocab_size, self._rng),
            TextStream(model.tokenizer.decode, request.stop),
            end_tokens=model.tokenizer.end_tokens,
            context_length=model.context_length,
            block_size=model.drafter.config.dflash.block_size if model.drafter and request.speculate else 1,
        )
        self.scheduler.add(generation)
        return generation

    def drop(self, generation: Generation) -> None:
        self.scheduler.remove(generation)
        self._caches.pop(generation, None)

    @torch.inference_mode()
    def step(self) -> dict[Generation, Update]:
        plan = self.scheduler.schedule()
        for generation in plan.evicted:
            self._caches.pop(generation, None)
        updates = self._advance(plan.reads) if plan.reads else {}
        for generation, update in updates.items():
            if isinstance(update, Failure) or update.finish_reason:
                self.drop(generation)
        if any(count > 1 for count in plan.reads.values()):
            return_freed_memory()  # reading prompts is what leaves large holes in the heap
        return updates

    def _advance(self, reads: dict[Generation, int]) -> dict[Generation, Update]:
        updates: dict[Generation, Update] = {}
        try:
            verified = self._verify(reads, self._draft(list(reads)))
        except Exception as error:
            if len(reads) == 1:
                return dict.fromkeys(reads, _failure(error))
            # Nothing is committed yet, so each can try alone, and only the one at fault fails.
            for generation, count in reads.items():
                updates |= self._advance({generation: count})
            return updates
        for generation, own in verified.items():
            try:
                if progress := self._commit(generation, reads[generation], own):
                    updates[generation] = progress
            except Exception as error:
                updates[generation] = _failure(error)
        return updates

    def _draft(self, generations: list[Generation]) -> list[Draft]:
        drafts = {generation: Draft() for generation in generations}
        caches = {each: cache for each in generations if each.drafts_wanted and (cache := self._caches[each].drafter)}
        if caches and self._model.drafter:
            lattices = self._model.drafter.propose([each.tokens[-1] for each in caches], list(caches.values()))
            for each, lattice in zip(caches, lattices, strict=True):
                drafts[each] = each.sampler.draft(lattice, each.produced, each.drafts_wanted)
        return list(drafts.values())

    def _verify(self, reads: dict[Generation, int], drafts: list[Draft]) -> dict[Generation, _Verified]:
        target, drafter = self._model.target, self._model.drafter
        spans, caches, deciding = [], [], []
        for (generation, count), draft in zip(reads.items(), drafts, strict=True):
            spans.append(generation.tokens[generation.read : generation.read + count] + draft.tokens)
            caches.append(self._caches_of(generation).target)
            caches[-1].length = generation.read  # forgets the drafts that were rejected
            deciding.append(len(draft.tokens) + 1 if count == generation.unread else 0)
        reading = target.read(spans, caches, drafter.config.dflash.target_layer_ids if drafter else ())
        sizes = [len(span) for span in spans]
        hidden, features = reading.hidden.split_with_sizes(sizes), reading.features.split_with_sizes(sizes)
        ends = [rows[-count:] for rows, count in zip(hidden, deciding, strict=True) if count]
        logits = target.head(torch.cat(ends)).float().cpu() if ends else torch.empty(0)
        parts = zip(reads, drafts, features, logits.split_with_sizes(deciding), strict=True)
        return {generation: _Verified(draft, tapped, own.numpy()) for generation, draft, tapped, own in parts}

    def _commit(self, generation: Generation, count: int, verified: _Verified) -> Progress | None:
        progress = None
        if len(verified.logits):
            tokens = generation.sampler.verify(verified.draft, verified.logits, generation.produced)
            progress = generation.extend(tokens, drafted=len(verified.draft.tokens))
            count += len(tokens) - 1
        generation.read += count
        if self._model.drafter and (cache := self._caches[generation].drafter):
            self._model.drafter.observe(verified.features[:count], cache)
        return progress

    def _caches_of(self, generation: Generation) -> _Caches:
        if generation not in self._caches:
            drafter = self._model.drafter if generation.block_size > 1 else None
            self._caches[generation] = _Caches(self._model.target.new_cache(), drafter.new_cache() if drafter else None)
        return self._caches[generation]


def _failure(error: Exception) -> Failure:
    logger.error("A request failed", exc_info=error)
    return Failure(f"The worker failed while decoding ({type(error).__name__}). Try the request again.")

"""The decoding loop. One step is: schedule, draft, verify, accept, commit."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.grammar import GrammarError
from draftline_inference.engine.logprobs import score
from draftline_inference.engine.markup import CLOSE_THOUGHT
from draftline_inference.engine.pacing import Costs
from draftline_inference.engine.request import Failure, Logits, Progress, Request, Update
from draftline_inference.engine.sampling import Draft, Sampler
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.engine.speculator import Speculator
from draftline_inference.engine.steering import Steering, is_steered
from draftline_inference.engine.text import Detokenizer, TextStream
from draftline_inference.engine.thinking_budget import ThinkingBudget
from draftline_inference.model import Model
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Verified:
    """One request's part of a pass."""

    draft: Draft
    hidden: Tensor  # [tokens read + drafts, hidden]
    features: Tensor  # [tokens read + drafts, taps * hidden]
    logits: Logits  # [drafts + 1, vocabulary]; no rows while some of the prompt is unread


@dataclass(slots=True)
class Totals:
    """Since the engine started."""

    generated: int = 0
    drafts: int = 0  # a request's passes that verified a draft
    drafted: int = 0
    accepted: int = 0

    def count(self, generated: int, drafted: int) -> None:
        self.generated += generated
        if drafted:
            self.drafts += 1
            self.drafted += drafted
            self.accepted += generated - 1


class Engine:
    """Not thread-safe: one thread adds, drops and steps."""

    def __init__(
        self,
        model: Model,
        max_running: int = 8,
        cache_tokens: int | None = None,
        seed: int | None = None,
        costs: Costs | None = None,  # with these, drafts are only as long as pays
    ) -> None:
        self._model = model
        page_count = pages_for(cache_tokens or model.cache_tokens or model.context_length)
        self._context_length = min(model.context_length, page_count * PAGE_TOKENS)
        self.scheduler = Scheduler(max_running, page_count)
        self._store = model.target.new_store(page_count)
        self._speculator = Speculator(model.drafter, page_count, max_running, costs) if model.drafter else None
        self._rng = np.random.default_rng(seed)
        self.totals = Totals()

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def add(self, request: Request) -> Generation:
        model, vocab_size = self._model, self._model.target.config.vocab_size
        steering = Steering(request, vocab_size, self._budget(request)) if is_steered(request) else None
        generation = Generation(
            request,
            Sampler(request.sampling, vocab_size, self._rng, steering),
            TextStream(Detokenizer(model.tokenizer.shown, request.prompt), request.stop, request.markup),
            end_tokens=model.tokenizer.end_tokens,
            context_length=self._context_length,
            block_size=model.drafter.config.dflash.block_size if model.drafter and request.speculate else 1,
        )
        self.scheduler.add(generation)
        return generation

    def _budget(self, request: Request) -> ThinkingBudget | None:
        if request.thinking_budget is None:
            return None
        closing = self._model.token_table.tokenize_str(CLOSE_THOUGHT)
        return ThinkingBudget(*request.thinking_budget, Detokenizer(self._model.tokenizer.shown), closing)

    def drop(self, generation: Generation) -> None:
        self.scheduler.remove(generation)
        if self._speculator:
            self._speculator.forget(generation)

    @torch.inference_mode()
    def step(self) -> dict[Generation, Update]:
        plan = self.scheduler.schedule()
        if self._speculator:
            for generation in plan.evicted:
                self._speculator.forget(generation)
        updates = self._advance(plan.reads) if plan.reads else {}
        for generation, update in updates.items():
            if isinstance(update, Failure):
                self.drop(generation)
        self._share_pages(plan.reads)
        for generation, update in updates.items():
            if isinstance(update, Progress) and update.finish_reason:
                self.drop(generation)
        return updates

    def _advance(self, reads: dict[Generation, int]) -> dict[Generation, Update]:
        updates: dict[Generation, Update] = {}
        try:
            verified = self._verify(reads, self._speculator.draft(reads) if self._speculator else {})
        except Exception as error:
            if len(reads) == 1:
                return dict.fromkeys(reads, failure(error))
            verified = None  # the error holds the failed pass's tensors, so no retry may run while it is handled
        if verified is None:
            # Nothing is committed yet, so each can try alone, and only the one at fault fails.
            for generation, count in reads.items():
                updates |= self._advance({generation: count})
            return updates
        for generation, own in verified.items():
            try:
                if progress := self._commit(generation, reads[generation], own):
                    updates[generation] = progress
            except Exception as error:
                updates[generation] = failure(error)
        return updates

    def _verify(self, reads: dict[Generation, int], drafted: dict[Generation, Draft]) -> dict[Generation, _Verified]:
        target, drafter = self._model.target, self._model.drafter
        drafts, spans, deciding = [drafted.get(each) or Draft() for each in reads], [], []
        for (generation, count), draft in zip(reads.items(), drafts, strict=True):
            tokens = generation.tokens[generation.read : generation.read + count] + draft.tokens
            spans.append(Span(tokens, generation.read, generation.pages))  # over the drafts that were rejected
            deciding.append(len(draft.tokens) + 1 if count == generation.unread else 0)
        is_followed = drafter and any(each.block_size > 1 for each in reads)
        reading = target.read(
            spans, self._store, drafter.config.dflash.target_layer_ids if drafter and is_followed else ()
        )
        sizes = [len(span.tokens) for span in spans]
        hidden, features = reading.hidden.split_with_sizes(sizes), reading.features.split_with_sizes(sizes)
        ends = [rows[-count:] for rows, count in zip(hidden, deciding, strict=True) if count]
        logits = target.head(torch.cat(ends)).float().cpu() if ends else torch.empty(0)
        parts = zip(reads, drafts, hidden, features, logits.split_with_sizes(deciding), strict=True)
        return {each: _Verified(draft, rows, tapped, own.numpy()) for each, draft, rows, tapped, own in parts}

    def _commit(self, generation: Generation, count: int, verified: _Verified) -> Progress | None:
        progress, request, before, kept_drafts = None, generation.request, generation.produced, 0
        if request.prompt_logprobs is not None and not before:
            self._score_prompt(generation, verified.hidden, request.prompt_logprobs)
        if len(verified.logits):
            tokens = generation.sampler.verify(verified.draft, verified.logits, before)
            progress = generation.extend(tokens, drafted=len(verified.draft.tokens))
            kept = generation.produced - before
            self.totals.count(kept, len(verified.draft.tokens))
            if request.logprobs is not None and kept:
                progress = replace(progress, logprobs=score(verified.logits[:kept], tokens[:kept], request.logprobs))
            if generation.prompt_logprobs and not before:
                progress = replace(progress, prompt_logprobs=generation.prompt_logprobs)
            kept_drafts = max(0, kept - 1)
        generation.read += count + kept_drafts
        if self._speculator and generation.block_size > 1:
            self._speculator.note(generation, verified.features[: count + kept_drafts], kept_drafts)
        return progress

    def _share_pages(self, generations: Iterable[Generation]) -> None:
        if self._speculator:
            self._speculator.tidy()
        for each in generations:
            self.scheduler.publish(each, self._speculator.seen_tokens(each) if self._speculator else each.read)

    def _score_prompt(self, generation: Generation, hidden: Tensor, top: int) -> None:  # [tokens read, hidden]
        start = len(generation.prompt_logprobs)  # ahead of `read` if the prompt is being read again after an eviction
        if following := generation.request.prompt[start + 1 : generation.read + len(hidden) + 1]:
            logits = self._model.target.head(hidden[start - generation.read :][: len(following)])
            generation.prompt_logprobs += score(logits.float().cpu().numpy(), following, top)


def failure(error: Exception) -> Failure:
    if isinstance(error, GrammarError):  # its message may quote the answer
        reason = "A schema in `response_format` or `tools` proved too complex to enforce, or to have no way on."
        return Failure(f"{reason} Simplify it.", is_the_requests_fault=True)
    logger.error("A request failed", exc_info=error)
    return Failure(f"The worker failed while decoding ({type(error).__name__}). Try the request again.")

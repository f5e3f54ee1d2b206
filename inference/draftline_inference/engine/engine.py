"""The decoding loop. One step is: schedule, draft, verify, accept, commit."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.grammar import GrammarError
from draftline_inference.engine.logits_processors import LogitsProcessors, ThinkingBudget, needs_processing
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import Failure, Logits, Request, StepOutput, Update
from draftline_inference.engine.sampling import Draft, Sampler, token_logprobs
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.engine.speculator import Speculator
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for
from draftline_inference.text.markup import CLOSE_THOUGHT
from draftline_inference.text.stream import Detokenizer, TextStream

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Verified:
    """One request's share of the target's output."""

    draft: Draft
    hidden: Tensor  # [tokens read + drafts, hidden]
    features: Tensor  # [tokens read + drafts, taps * hidden]
    logits: Logits  # [drafts + 1, vocabulary]; no rows while some of the prompt is unread


@dataclass(slots=True)
class EngineStats:
    """Token counts since the engine started."""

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
    """Decodes many requests at once, with continuous batching. Only one thread may add, drop and step."""

    def __init__(
        self,
        model: LoadedModel,
        max_running: int = 8,
        cache_tokens: int | None = None,
        seed: int | None = None,
        costs: PassCosts | None = None,  # with these, drafts are only as long as pays
    ) -> None:
        self._model = model
        page_count = pages_for(cache_tokens or model.cache_tokens or model.context_length)
        self._context_length = min(model.context_length, page_count * PAGE_TOKENS)
        self.scheduler = Scheduler(max_running, page_count)
        self._cache = model.target.new_cache(page_count)
        self._speculator = Speculator(model.drafter, page_count, max_running, costs) if model.drafter else None
        self._rng = np.random.default_rng(seed)
        self.stats = EngineStats()

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def add(self, request: Request) -> Generation:
        model, vocab_size = self._model, self._model.target.config.vocab_size
        processors = LogitsProcessors(request, vocab_size, self._budget(request)) if needs_processing(request) else None
        generation = Generation(
            request,
            Sampler(request.sampling, vocab_size, self._rng, processors),
            TextStream(Detokenizer(model.tokenizer.visible_bytes, request.prompt), request.stop, request.markup),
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
        return ThinkingBudget(*request.thinking_budget, Detokenizer(self._model.tokenizer.visible_bytes), closing)

    def drop(self, generation: Generation) -> None:
        self.scheduler.remove(generation)
        if self._speculator:
            self._speculator.forget(generation)

    @torch.inference_mode()
    def step(self) -> dict[Generation, Update]:
        """Run one forward pass, and return what it added to each answer."""
        schedule = self.scheduler.schedule()
        if self._speculator:
            for generation in schedule.evicted:
                self._speculator.forget(generation)
        updates = self._advance(schedule.scheduled) if schedule.scheduled else {}
        for generation, update in updates.items():
            if isinstance(update, Failure):
                self.drop(generation)
        self._share_pages(schedule.scheduled)
        for generation, update in updates.items():
            if isinstance(update, StepOutput) and update.finish_reason:
                self.drop(generation)
        return updates

    def _advance(self, scheduled: dict[Generation, int]) -> dict[Generation, Update]:
        updates: dict[Generation, Update] = {}
        try:
            verified = self._verify(scheduled, self._speculator.draft(scheduled) if self._speculator else {})
        except Exception as error:
            if len(scheduled) == 1:
                return dict.fromkeys(scheduled, failure(error))
            verified = None  # the error holds the failed pass's tensors, so no retry may run while it is handled
        if verified is None:
            # Nothing is committed yet, so each can try alone, and only the one at fault fails.
            for generation, count in scheduled.items():
                updates |= self._advance({generation: count})
            return updates
        for generation, own in verified.items():
            try:
                if progress := self._commit(generation, scheduled[generation], own):
                    updates[generation] = progress
            except Exception as error:
                updates[generation] = failure(error)
        return updates

    def _verify(
        self, scheduled: dict[Generation, int], drafted: dict[Generation, Draft]
    ) -> dict[Generation, _Verified]:
        target, drafter = self._model.target, self._model.drafter
        drafts, spans, logit_rows = [drafted.get(each) or Draft() for each in scheduled], [], []
        for (generation, count), draft in zip(scheduled.items(), drafts, strict=True):
            tokens = generation.tokens[generation.computed : generation.computed + count] + draft.tokens
            spans.append(Span(tokens, generation.computed, generation.pages))  # over the drafts that were rejected
            logit_rows.append(len(draft.tokens) + 1 if count == generation.uncomputed else 0)
        needs_features = drafter and any(each.block_size > 1 for each in scheduled)
        output = target.run(
            spans, self._cache, drafter.config.dflash.target_layer_ids if drafter and needs_features else ()
        )
        sizes = [len(span.tokens) for span in spans]
        hidden, features = output.hidden.split_with_sizes(sizes), output.features.split_with_sizes(sizes)
        ends = [rows[-count:] for rows, count in zip(hidden, logit_rows, strict=True) if count]
        logits = target.head(torch.cat(ends)).float().cpu() if ends else torch.empty(0)
        parts = zip(scheduled, drafts, hidden, features, logits.split_with_sizes(logit_rows), strict=True)
        return {each: _Verified(draft, rows, tapped, own.numpy()) for each, draft, rows, tapped, own in parts}

    def _commit(self, generation: Generation, count: int, verified: _Verified) -> StepOutput | None:
        progress, request, before, kept_drafts = None, generation.request, generation.generated, 0
        if request.prompt_logprobs is not None and not before:
            self._score_prompt(generation, verified.hidden, request.prompt_logprobs)
        if len(verified.logits):
            tokens = generation.sampler.verify(verified.draft, verified.logits, before)
            progress = generation.extend(tokens, drafted=len(verified.draft.tokens))
            kept = generation.generated - before
            self.stats.count(kept, len(verified.draft.tokens))
            if request.logprobs is not None and kept:
                progress = replace(
                    progress, logprobs=token_logprobs(verified.logits[:kept], tokens[:kept], request.logprobs)
                )
            if generation.prompt_logprobs and not before:
                progress = replace(progress, prompt_logprobs=generation.prompt_logprobs)
            kept_drafts = max(0, kept - 1)
        generation.computed += count + kept_drafts
        if self._speculator and generation.block_size > 1:
            self._speculator.record_pass(generation, verified.features[: count + kept_drafts], kept_drafts)
        return progress

    def _share_pages(self, generations: Iterable[Generation]) -> None:
        if self._speculator:
            self._speculator.flush_full_pages()
        for each in generations:
            self.scheduler.publish(each, self._speculator.context_tokens(each) if self._speculator else each.computed)

    def _score_prompt(self, generation: Generation, hidden: Tensor, top: int) -> None:  # [tokens read, hidden]
        # This is ahead of `computed` if the prompt is being read again after an eviction.
        start = len(generation.prompt_logprobs)
        if following := generation.request.prompt[start + 1 : generation.computed + len(hidden) + 1]:
            logits = self._model.target.head(hidden[start - generation.computed :][: len(following)])
            generation.prompt_logprobs += token_logprobs(logits.float().cpu().numpy(), following, top)


def failure(error: Exception) -> Failure:
    if isinstance(error, GrammarError):  # its message may quote the answer
        reason = "A schema in `response_format` or `tools` proved too complex to enforce, or to have no way on."
        return Failure(f"{reason} Simplify it.", is_the_requests_fault=True)
    logger.error("A request failed", exc_info=error)
    return Failure(f"The worker failed while decoding ({type(error).__name__}). Try the request again.")

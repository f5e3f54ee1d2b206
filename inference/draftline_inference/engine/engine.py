"""The decoding loop. One step is: schedule, draft, verify, accept, commit."""

import logging
import time
from collections.abc import Iterable
from concurrent import futures
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from draftline_inference.core.threads import lower_priority
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.grammar import GrammarError
from draftline_inference.engine.logits_processors import LogitsProcessors, ThinkingBudget, needs_processing
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import Failure, Request, StepOutput, Update
from draftline_inference.engine.runners.runner import Choose, Outcome, Work
from draftline_inference.engine.sampling import Draft, token_logprobs
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.engine.speculator import Speculator
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for
from draftline_inference.networks.native_decoder import Interrupted, Interruption
from draftline_inference.text.markup import CLOSE_THOUGHT
from draftline_inference.text.stream import Detokenizer, TextStream

_IDLE_SECONDS = 0.002  # how long a step waits for a grammar when it has nothing else to do

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Choice:
    """A request's tokens while another thread chooses them, since a grammar's masks can take longer than a pass."""

    tokens: futures.Future[list[int]]
    verified: Outcome
    count: int | None  # the tokens that the pass read, or None if their pages have been given up since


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
        costs: PassCosts | None = None,  # with these, text is copied too, and drafts are only as long as pays
        pacing: PassCosts | None = None,  # with these, no request keeps the others waiting for long
    ) -> None:
        self._model = model
        page_count = pages_for(cache_tokens or model.cache_tokens or model.context_length)
        self._context_length = min(model.context_length, page_count * PAGE_TOKENS)
        self.scheduler = Scheduler(max_running, page_count, model.runner.prompt_tokens, pacing)
        self._runner = model.runner(model.target, page_count, seed)
        self._speculator = Speculator(model.drafter, page_count, max_running, costs)
        self.stats = EngineStats()
        self.interruption = Interruption()
        self._pacing = pacing
        # A thread for each caller with a grammar. With more, copies of one would wait for each other holding the GIL.
        self._choosers: dict[str, futures.ThreadPoolExecutor] = {}
        self._choices: dict[Generation, _Choice] = {}

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def add(self, request: Request) -> Generation:
        model, vocab_size = self._model, self._model.target.config.vocab_size
        processors = LogitsProcessors(request, vocab_size, self._budget(request)) if needs_processing(request) else None
        generation = Generation(
            request,
            self._runner.new_sampler(request.sampling, processors),
            TextStream(Detokenizer(model.tokenizer.visible_bytes, request.prompt), request.stop, request.markup),
            end_tokens=model.tokenizer.end_tokens,
            context_length=self._context_length,
            block_size=model.drafter.config.dflash.block_size if model.drafter and request.speculate else 1,
            most_copied=self._speculator.most_copied(request),
        )
        self.scheduler.add(generation)
        return generation

    def expect(self, request: Request) -> None:
        """Cut a long pass short for a request that is about to be added. Any thread may call this."""
        if self.scheduler.pacer.gives_way_to(request.caller, is_background=request.is_background):
            self.interruption.is_asked = True

    def _budget(self, request: Request) -> ThinkingBudget | None:
        if request.thinking_budget is None:
            return None
        closing = self._model.token_table.tokenize_str(CLOSE_THOUGHT)
        return ThinkingBudget(*request.thinking_budget, Detokenizer(self._model.tokenizer.visible_bytes), closing)

    def drop(self, generation: Generation) -> None:
        self.scheduler.remove(generation)
        if choice := self._choices.pop(generation, None):
            choice.tokens.cancel()
        for caller in self._choosers.keys() - {each.caller for each in (*self.scheduler.running, *self._choices)}:
            self._choosers.pop(caller).shutdown(wait=False)
        self._speculator.forget(generation)

    @torch.inference_mode()
    def step(self) -> dict[Generation, Update]:
        """Run one forward pass, and return what it added to each answer."""
        self.interruption.is_asked = False
        schedule = self.scheduler.schedule()
        for generation in schedule.evicted:
            self._speculator.note_eviction(generation)
            if generation in self._choices:
                self._choices[generation].count = None
        interruption = self.interruption if schedule.is_interruptible else None
        updates = self._advance(schedule.scheduled, interruption) if schedule.scheduled else {}
        updates |= self._finish_choices(schedule.scheduled)
        for generation, update in updates.items():
            if isinstance(update, Failure):
                self.drop(generation)
        self._share_pages({*schedule.scheduled, *updates})
        for generation, update in updates.items():
            if isinstance(update, StepOutput) and update.finish_reason:
                self.drop(generation)
        return updates

    def _advance(
        self, scheduled: dict[Generation, int], interruption: Interruption | None = None
    ) -> dict[Generation, Update]:
        updates: dict[Generation, Update] = {}
        try:
            verified = self._verify(scheduled, interruption)
        except Interrupted:
            self.scheduler.pacer.note_interruption()
            return {}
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
                if progress := self._accept(generation, scheduled[generation], own):
                    updates[generation] = progress
            except Exception as error:
                updates[generation] = failure(error)
        return updates

    def _accept(self, generation: Generation, count: int, verified: Outcome) -> StepOutput | None:
        if generation.is_scoring:
            self._score_prompt(generation, verified.hidden, generation.request.prompt_logprobs or 0)
        if not verified.choose:
            return self._commit(generation, count, verified, [])
        if self._pacing and generation.request.grammar:
            if generation.caller not in self._choosers:
                self._choosers[generation.caller] = futures.ThreadPoolExecutor(1, "grammar", lower_priority)
            tokens = self._choosers[generation.caller].submit(_choose, generation, verified.choose)
            self._choices[generation], generation.is_choosing = _Choice(tokens, verified, count), True
            return None
        started = time.thread_time()
        progress = self._commit(generation, count, verified, chosen := _choose(generation, verified.choose))
        generation.last_sampling_seconds = time.thread_time() - started if self._pacing else 0
        generation.sampling_seconds_a_token = generation.last_sampling_seconds / len(chosen)
        return progress

    def _finish_choices(self, scheduled: dict[Generation, int]) -> dict[Generation, Update]:
        """Commit the choices that have been made. One that is slow holds up only its own answer."""
        if not (self._pacing and self._choices):
            return {}
        if fresh := [choice.tokens for each, choice in self._choices.items() if each in scheduled]:
            futures.wait(fresh, self._pacing.of_pass(1, 0) / 4)
        elif not scheduled:
            futures.wait([choice.tokens for choice in self._choices.values()], _IDLE_SECONDS, futures.FIRST_COMPLETED)
        updates: dict[Generation, Update] = {}
        for generation in [each for each, choice in self._choices.items() if choice.tokens.done()]:
            choice, generation.is_choosing = self._choices.pop(generation), False
            try:
                if progress := self._commit(generation, choice.count, choice.verified, choice.tokens.result()):
                    updates[generation] = progress
            except Exception as error:
                updates[generation] = failure(error)
        return updates

    def _verify(self, scheduled: dict[Generation, int], interruption: Interruption | None) -> dict[Generation, Outcome]:
        drafts, batch = self._speculator.draft(scheduled), []
        for generation, count in scheduled.items():
            draft, start = drafts.get(generation) or Draft(), generation.computed  # over the drafts that were rejected
            span = Span(generation.tokens[start : start + count] + draft.tokens, start, generation.pages)
            position = generation.generated if count == generation.uncomputed else None
            batch.append(Work(span, draft, generation.sampler, position))
        outcomes = self._runner.run(batch, self._speculator.taps(scheduled), interruption)
        return dict(zip(scheduled, outcomes, strict=True))

    def _commit(
        self, generation: Generation, count: int | None, verified: Outcome, tokens: list[int]
    ) -> StepOutput | None:
        progress, request, before, kept_drafts = None, generation.request, generation.generated, 0
        if tokens:
            generation.last_rows = len(verified.logits)
            progress = generation.extend(tokens, verified.draft)
            kept = generation.generated - before
            self.stats.count(kept, len(verified.draft.tokens))
            if request.logprobs is not None and kept:
                progress = replace(
                    progress, logprobs=token_logprobs(verified.logits[:kept], tokens[:kept], request.logprobs)
                )
            if generation.prompt_logprobs and not before:
                progress = replace(progress, prompt_logprobs=generation.prompt_logprobs)
            kept_drafts = max(0, kept - 1)
        if count is None:
            return progress
        generation.computed += count + kept_drafts
        self._speculator.record_pass(generation, verified.features[: count + kept_drafts], kept_drafts)
        return progress

    def _share_pages(self, generations: Iterable[Generation]) -> None:
        for each, tokens in self._speculator.shareable_tokens(generations).items():
            self.scheduler.publish(each, tokens)

    def _score_prompt(self, generation: Generation, hidden: Tensor, top: int) -> None:  # [tokens read, hidden]
        # This is ahead of `computed` if the prompt is being read again after an eviction.
        start = len(generation.prompt_logprobs)
        if following := generation.request.prompt[start + 1 : generation.computed + len(hidden) + 1]:
            unscored = hidden[start - generation.computed :][: len(following)]
            generation.prompt_logprobs += self._runner.score(unscored, following, top)


def _choose(generation: Generation, choose: Choose) -> list[int]:
    tokens = choose()
    if generation.most_drafts:
        generation.sampler.look_ahead()
    return tokens


def failure(error: Exception) -> Failure:
    if isinstance(error, GrammarError):  # its message may quote the answer
        reason = "A schema in `response_format` or `tools` proved too complex to enforce, or to have no way on."
        return Failure(f"{reason} Simplify it.", is_the_requests_fault=True)
    logger.error("A request failed", exc_info=error)
    return Failure(f"The worker failed while decoding ({type(error).__name__}). Try the request again.")

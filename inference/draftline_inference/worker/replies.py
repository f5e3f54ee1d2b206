"""A request's choices and counts in OpenAI's formats, with the extra fields that vLLM adds."""

import time
import uuid
from collections.abc import AsyncIterator

from draftline_inference.engine.request import SpeculationStats, StepOutput
from draftline_inference.worker.async_engine import Step
from draftline_inference.worker.bodies import StreamOptions
from draftline_inference.worker.choices import ChatChoice, Json, TextChoice
from draftline_inference.worker.job import CompletionJob


class Reply:
    def __init__(self, model_name: str, job: CompletionJob) -> None:
        self._job = job
        self._choices = [(ChatChoice if job.chat else TextChoice)(job, index) for index in range(len(job.requests))]
        prefix = "chatcmpl" if job.chat else "cmpl"
        self._header = {"id": f"{prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model_name}
        self._running: dict[int, SpeculationStats] = {}
        self._finished = SpeculationStats(())
        self._finished_tokens = 0
        self._finished_reasoning = 0
        self._cached: dict[int, int] = {}  # by prompt. It is counted once, so as its first choice found it.

    async def whole(self, steps: AsyncIterator[Step]) -> Json:
        pieces: list[list[Json]] = [[] for _ in self._choices]
        async for index, step in steps:
            pieces[index].append(self._take(index, step))
        choices = [choice.whole(own) for choice, own in zip(self._choices, pieces, strict=True)]
        kind = "chat.completion" if self._job.chat else "text_completion"
        return self._header | {"object": kind, "choices": choices} | self._totals()

    async def chunks(self, steps: AsyncIterator[Step], options: StreamOptions) -> AsyncIterator[Json]:
        header = self._header | {"object": "chat.completion.chunk" if self._job.chat else "text_completion"}
        metered = options.include_usage and options.continuous_usage_stats
        async for index, step in steps:
            prompt_tokens = len(self._job.prompt_of(index).tokens)
            cached = self._cached.setdefault(self._job.prompt_index(index), step.cached_tokens)
            if self._job.chat and index not in self._running:
                delta = {"role": "assistant", "content": ""}
                opening = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
                yield header | {"choices": [opening]} | ({"usage": _usage(prompt_tokens, cached, 0)} if metered else {})
            # Sent even with no text, because the gateway meters from the counts.
            chunk = header | {"choices": [self._take(index, step)]}
            yield chunk | (
                self._counts(prompt_tokens, cached, step.completion_tokens, step.reasoning_tokens) if metered else {}
            )
        if options.include_usage:
            yield header | {"choices": []} | self._totals()

    def _take(self, index: int, step: StepOutput) -> Json:
        self._running[index] = step.speculation
        self._cached.setdefault(self._job.prompt_index(index), step.cached_tokens)
        if step.finish_reason:
            self._finished += self._running.pop(index)
            self._finished_tokens += step.completion_tokens
            self._finished_reasoning += step.reasoning_tokens
        return self._choices[index].piece(step)

    def _totals(self) -> Json:
        prompt_tokens = sum(len(prompt.tokens) for prompt in self._job.prompts)
        return self._counts(prompt_tokens, sum(self._cached.values()), self._finished_tokens, self._finished_reasoning)

    def _counts(self, prompt_tokens: int, cached_tokens: int, completion_tokens: int, reasoning_tokens: int) -> Json:
        # Unlike vLLM's, these come with every count, so that an answer that is cut short or had no drafter says so.
        metrics = {"speculative_decoding": _metrics(sum(self._running.values(), self._finished))}
        details = {"completion_tokens_details": {"reasoning_tokens": reasoning_tokens}} if reasoning_tokens else {}
        return {"usage": _usage(prompt_tokens, cached_tokens, completion_tokens) | details, "metrics": metrics}


def _usage(prompt_tokens: int, cached_tokens: int, completion_tokens: int) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def _metrics(speculation: SpeculationStats) -> Json:
    return {
        "mean_acceptance_length": 1 + speculation.accepted / max(1, speculation.steps),
        "draft_acceptance_rate": speculation.accepted / max(1, speculation.drafted),
        "acceptance_histogram": speculation.histogram,
        "num_spec_steps": speculation.steps,
        "num_accepted_draft_tokens": speculation.accepted,
        "num_draft_tokens": speculation.drafted,
        "num_spec_tokens": len(speculation.histogram) - 1,
        "num_verified_draft_tokens": speculation.drafted,
    }

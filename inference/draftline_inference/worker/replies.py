"""The engine's progress in OpenAI's formats, with the extra fields that vLLM adds."""

import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from draftline_inference.engine.request import FinishReason, Progress, Speculation
from draftline_inference.worker.bodies import StreamOptions

Json = dict[str, Any]


class Reply:
    def __init__(self, model_name: str, prompt_tokens: int, chat: bool) -> None:
        self._prompt_tokens = prompt_tokens
        self._chat = chat
        prefix = "chatcmpl" if chat else "cmpl"
        self._header = {"id": f"{prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model_name}

    async def whole(self, steps: AsyncIterator[Progress]) -> Json:
        progress = [step async for step in steps]
        text, last = "".join(step.text for step in progress), progress[-1]
        content: Json = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        kind = "chat.completion" if self._chat else "text_completion"
        choices = [_choice(content, last.finish_reason)]
        return self._header | {"object": kind, "choices": choices} | self._totals(last)

    async def chunks(self, steps: AsyncIterator[Progress], options: StreamOptions) -> AsyncIterator[Json]:
        header = self._header | {"object": "chat.completion.chunk" if self._chat else "text_completion"}

        def chunk(content: Json, finish_reason: FinishReason | None, counts: Json) -> Json:
            running = options.include_usage and options.continuous_usage_stats
            return header | {"choices": [_choice(content, finish_reason)]} | (counts if running else {})

        owes_role = self._chat
        async for step in steps:
            if owes_role:
                owes_role = False
                yield chunk({"delta": {"role": "assistant", "content": ""}}, None, {"usage": self._usage(0)})
            # Sent even with no text, because the gateway meters from the counts.
            content: Json = {"delta": {"content": step.text}} if self._chat else {"text": step.text}
            yield chunk(content, step.finish_reason, self._totals(step))
            if step.finish_reason and options.include_usage:
                yield header | {"choices": []} | self._totals(step)

    def _totals(self, last: Progress) -> Json:
        # Unlike vLLM's, these come with every count, so that an answer that is cut short or had no drafter says so.
        metrics = {"speculative_decoding": _metrics(last.speculation)}
        return {"usage": self._usage(last.completion_tokens), "metrics": metrics}

    def _usage(self, completion_tokens: int) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": self._prompt_tokens + completion_tokens,
        }


def _choice(content: Json, finish_reason: FinishReason | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _metrics(speculation: Speculation) -> Json:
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

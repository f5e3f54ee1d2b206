"""A request's reply in OpenAI's formats, with vLLM's extra fields: a piece for each step, or the whole at once."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from draftline_inference.engine.request import ProposerStats, SpeculationStats, StepOutput, TokenLogprob
from draftline_inference.text.stream import Detokenizer
from draftline_inference.text.tokenizer import Tokenizer
from draftline_inference.worker.async_engine import Step
from draftline_inference.worker.bodies import StreamOptions
from draftline_inference.worker.job import CompletionJob
from draftline_inference.worker.tool_calls import CallStream

Json = dict[str, Any]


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

    async def whole(self, steps: AsyncIterator[Step]) -> list[bytes]:
        """The reply's JSON, in parts. Each choice is encoded as it ends, so that no call has to encode them all."""
        pieces: list[list[Json]] = [[] for _ in self._choices]
        choices = [b""] * len(pieces)
        async for index, step in steps:
            pieces[index].append(await self._take(index, step))
            if step.finish_reason:
                choices[index] = b"," * bool(index) + msgspec.json.encode(self._choices[index].whole(pieces[index]))
                pieces[index].clear()
        kind = "chat.completion" if self._job.chat else "text_completion"
        rest = msgspec.json.encode(self._header | {"object": kind} | self._totals())
        return [rest.removesuffix(b"}") + b',"choices":[', *choices, b"]}"]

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
            chunk = header | {"choices": [await self._take(index, step)]}
            yield chunk | (
                self._counts(prompt_tokens, cached, step.completion_tokens, step.reasoning_tokens) if metered else {}
            )
        if options.include_usage:
            yield header | {"choices": []} | self._totals()

    async def _take(self, index: int, step: StepOutput) -> Json:
        self._running[index] = step.speculation
        self._cached.setdefault(self._job.prompt_index(index), step.cached_tokens)
        if step.finish_reason:
            self._finished += self._running.pop(index)
            self._finished_tokens += step.completion_tokens
            self._finished_reasoning += step.reasoning_tokens
        if step.prompt_logprobs:  # there may be 21 for each token of the context
            return await asyncio.to_thread(self._choices[index].piece, step)
        return self._choices[index].piece(step)

    def _totals(self) -> Json:
        prompt_tokens = sum(len(prompt.tokens) for prompt in self._job.prompts)
        return self._counts(prompt_tokens, sum(self._cached.values()), self._finished_tokens, self._finished_reasoning)

    def _counts(self, prompt_tokens: int, cached_tokens: int, completion_tokens: int, reasoning_tokens: int) -> Json:
        # Unlike vLLM's, these come with every count, so that an answer that is cut short or had no drafter says so.
        speculation = sum(self._running.values(), self._finished)
        details = {"reasoning_tokens": reasoning_tokens} if reasoning_tokens else {}
        if self._job.has_prediction:
            _, drafted, accepted = speculation.proposers.get("prediction", ProposerStats())
            details |= {"accepted_prediction_tokens": accepted, "rejected_prediction_tokens": drafted - accepted}
        usage = _usage(prompt_tokens, cached_tokens, completion_tokens)
        usage |= {"completion_tokens_details": details} if details else {}
        return {"usage": usage, "metrics": {"speculative_decoding": _metrics(speculation)}}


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
        "proposers": {name: each._asdict() for name, each in speculation.proposers.items()},
    }


class ChatChoice:
    def __init__(self, job: CompletionJob, index: int) -> None:
        self._job = job
        self._index = index
        self._echo = job.prompt_of(index).echo
        self._calls = CallStream()

    def piece(self, step: StepOutput) -> Json:
        calls = self._calls.push(step.calls)
        text, self._echo = self._echo + step.text, ""
        delta: Json = {"content": text} if text or not (calls or step.reasoning) else {}
        if step.reasoning:
            delta["reasoning"] = step.reasoning
        if calls:
            delta["tool_calls"] = calls
        if self._job.marks_drafts and step.accepted_text and text.startswith(step.accepted_text):
            delta |= {"accepted_text": step.accepted_text, "proposer": step.proposer}
        scored = [_chat_logprob(each, self._job.tokenizer) for each in step.logprobs]
        logprobs = None if self._job.requests[self._index].logprobs is None else {"content": scored}
        piece = {"index": self._index, "delta": delta, "logprobs": logprobs} | _ending(step)
        # As at OpenAI, a call that the request named ends with "stop".
        chose_to_call = self._job.tool_choice and not self._job.tool_choice.named
        if step.finish_reason == "stop" and chose_to_call and self._calls.has_whole_calls:
            piece["finish_reason"] = "tool_calls"
        return piece

    def whole(self, pieces: list[Json]) -> Json:
        deltas = [piece.pop("delta") for piece in pieces]
        message: Json = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
        if reasoning := "".join(delta.get("reasoning", "") for delta in deltas):
            message |= {"content": message["content"] or None, "reasoning": reasoning}
        calls: list[Json] = []
        for call in (call for delta in deltas for call in delta.get("tool_calls", ())):
            if call.pop("index") == len(calls):
                calls.append(call)
            else:
                calls[-1]["function"]["arguments"] += call["function"]["arguments"]
        if calls:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return pieces[-1] | {"message": message, "logprobs": _joined_logprobs(pieces)}


class TextChoice:
    def __init__(self, job: CompletionJob, index: int) -> None:
        self._job = job
        self._index = index
        self._started = False
        self._offset = 0  # characters in the tokens so far; text that is held back lags behind them
        self._detokenizer = Detokenizer(job.tokenizer.visible_bytes, job.prompt_of(index).tokens)

    def piece(self, step: StepOutput) -> Json:
        echo = "" if self._started else self._job.prompt_of(self._index).echo
        logprobs = None if self._job.requests[self._index].logprobs is None else self._logprobs(step)
        self._started = True
        return {"index": self._index, "text": echo + step.text, "logprobs": logprobs} | _ending(step)

    def whole(self, pieces: list[Json]) -> Json:
        return pieces[-1] | {"text": "".join(piece["text"] for piece in pieces), "logprobs": _joined_logprobs(pieces)}

    def _logprobs(self, step: StepOutput) -> Json:
        """A completion's logprobs. Each token is given as the text that it adds, so that offsets index the text."""
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        tokenizer = self._job.tokenizer

        def add(text: str, scored: TokenLogprob | None) -> None:
            logprob, top = (scored.logprob, _alternatives(scored, text, tokenizer)) if scored else (None, None)
            for column, value in zip(columns.values(), (text, logprob, top, self._offset), strict=True):
                column.append(value)
            self._offset += len(text)

        prompt = self._job.prompt_of(self._index)
        if prompt.echo_ends and not self._started:  # nothing comes before the first token to predict it from
            for text, scored in zip(prompt.echoed_tokens(), (None, *step.prompt_logprobs), strict=True):
                add(text, scored)
        for each in step.logprobs:
            is_end = each.token in tokenizer.end_tokens
            add(_name(each.token, tokenizer) if is_end else self._detokenizer.push(each.token), each)
        return columns


def _alternatives(scored: TokenLogprob, text: str, tokenizer: Tokenizer) -> dict[str, float]:
    top: dict[str, float] = {}
    for token, logprob in (*scored.top, (scored.token, scored.logprob)):
        # Parts of characters read alike: the likeliest is kept.
        top.setdefault(text if token == scored.token else _name(token, tokenizer), logprob)
    return top


def _name(token: int, tokenizer: Tokenizer) -> str:
    return tokenizer.token_bytes(token).decode(errors="replace")


def _ending(step: StepOutput) -> Json:
    return {"finish_reason": step.finish_reason} | ({"stop_reason": step.stop_string} if step.finish_reason else {})


def _chat_logprob(scored: TokenLogprob, tokenizer: Tokenizer) -> Json:
    def entry(token: int, logprob: float) -> Json:
        raw = tokenizer.token_bytes(token)
        return {"token": raw.decode(errors="replace"), "logprob": logprob, "bytes": list(raw)}

    return entry(scored.token, scored.logprob) | {"top_logprobs": [entry(*other) for other in scored.top]}


def _joined_logprobs(pieces: list[Json]) -> Json | None:
    if pieces[0]["logprobs"] is None:
        return None
    return {key: [value for piece in pieces for value in piece["logprobs"][key]] for key in pieces[0]["logprobs"]}

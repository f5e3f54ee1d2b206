"""Rows of a prompt file as greedy requests, made as the worker makes them: with its tools, template and grammars."""

import json
from collections.abc import Iterable
from contextlib import nullcontext, suppress

from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import Request
from draftline_inference.prompts.files import Prompt
from draftline_inference.worker import prompting
from draftline_inference.worker.bodies import parse_body
from draftline_inference.worker.errors import ApiError
from draftline_inference.worker.job import make_job


def request_for(prompt: Prompt, model: LoadedModel, max_tokens: int) -> Request:
    fields = prompt.fields | {"messages": prompt.messages, "temperature": 0, "max_tokens": max_tokens}
    is_chat = bool(prompt.messages)
    try:
        body = parse_body(json.dumps(fields).encode())
        [read] = prompting.tokenize_prompts(body, model, is_chat)
        if len(read.tokens) + max_tokens > model.context_length:
            raise InferenceError(
                f"{prompt.place}: {len(read.tokens)} tokens and an answer of {max_tokens} do not fit the context of "
                f"{model.context_length}. Shorten the prompt, or lower --max-tokens."
            )
        return make_job(body, [read], model, is_chat).requests[0]
    except ApiError as error:
        raise InferenceError(f"{prompt.place}: {error}") from None


def usable(prompts: Iterable[Prompt], model: LoadedModel, max_tokens: int, *, skips: bool) -> list[Prompt]:
    """The prompts that the model can take, found before any work begins. Any other is skipped, or else is an error."""
    kept = []
    for prompt in prompts:
        with suppress(InferenceError) if skips else nullcontext():
            request_for(prompt, model, max_tokens)
            kept.append(prompt)
    return kept

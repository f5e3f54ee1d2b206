"""Checks a body against the model, and turns it into one request to the engine for each choice."""

from dataclasses import dataclass, replace
from hashlib import sha256

from draftline_inference.engine.request import Request, SamplingParams
from draftline_inference.text.markup import Markup, Thinking
from draftline_inference.text.text_model import TextModel
from draftline_inference.text.tokenizer import Tokenizer
from draftline_inference.worker.bodies import CompletionBody, StreamOptions
from draftline_inference.worker.constraints import ToolChoice, make_grammar, read_schema, read_tool_choice
from draftline_inference.worker.errors import invalid, too_long, unsupported
from draftline_inference.worker.prompting import TokenizedPrompt, tokenize_prediction


@dataclass(frozen=True, slots=True)
class CompletionJob:
    chat: bool
    prompts: list[TokenizedPrompt]
    requests: list[Request]  # by choice: all of the first prompt's, then all of the second's
    tool_choice: ToolChoice | None
    tokenizer: Tokenizer
    marks_drafts: bool
    has_prediction: bool
    stream: StreamOptions | None  # None for a whole reply

    def prompt_index(self, choice: int) -> int:
        return choice * len(self.prompts) // len(self.requests)

    def prompt_of(self, choice: int) -> TokenizedPrompt:
        return self.prompts[self.prompt_index(choice)]


def make_job(body: CompletionBody, prompts: list[TokenizedPrompt], model: TextModel, chat: bool) -> CompletionJob:
    param = "messages" if chat else "prompt"
    for prompt in prompts:
        if not prompt.tokens:
            raise invalid("The prompt is empty. Send at least one token.", param)
        if len(prompt.tokens) >= model.context_length:
            raise too_long(model.context_length, f"{len(prompt.tokens)} input tokens", param)
    sampling, logprobs = _sampling(body, model), _logprobs(body, chat)
    if body.tools and not chat:
        raise unsupported("`tools` in a plain completion", "tools")
    schema, tool_choice = read_schema(body), read_tool_choice(body)
    markup = Markup(prompts[0].thinking if chat else "no")
    if tool_choice:
        markup = replace(markup, calls="instead" if tool_choice.required or schema is not None else "after")
    shared = Request(
        prompt=[],
        sampling=sampling,
        max_tokens=_max_tokens(body, chat),
        stop=(body.stop,) if isinstance(body.stop, str) else tuple(body.stop or ()),
        speculate=body.speculation is None or body.speculation.mode != "off",
        prediction=tokenize_prediction(body, model),
        grammar=make_grammar(schema, tool_choice, markup.thinking, model),
        markup=markup,
        cache_salt=sha256(body.cache_salt.encode()).hexdigest() if body.cache_salt else "",  # it may be of any length
        is_background=(body.priority or 0) > 0,
        logprobs=logprobs,
        prompt_logprobs=logprobs if body.echo and not chat else None,
    )
    seeds = [None if body.seed is None else body.seed + index for index in range(body.n or 1)]
    requests = [
        replace(
            shared, prompt=prompt.tokens, sampling=replace(sampling, seed=seed), thinking_budget=_budget(body, prompt)
        )
        for prompt in prompts
        for seed in seeds
    ]
    marks_drafts, has_prediction = bool(body.speculation and body.speculation.marks), bool(body.prediction)
    stream = (body.stream_options or StreamOptions()) if body.stream else None
    return CompletionJob(chat, prompts, requests, tool_choice, model.tokenizer, marks_drafts, has_prediction, stream)


def _budget(body: CompletionBody, prompt: TokenizedPrompt) -> tuple[int, Thinking] | None:
    tokens = body.thinking_token_budget
    return None if tokens is None or tokens < 0 or prompt.thinking == "no" else (tokens, prompt.thinking)


def _sampling(body: CompletionBody, model: TextModel) -> SamplingParams:
    names = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
    given = {name: value for name in names if (value := getattr(body, name)) is not None}
    size = model.vocab_size
    biases = {_token_id(key, size): bias for key, bias in (body.logit_bias or {}).items()}
    relaxed_top_k = (body.speculation.top_k or 0) if body.speculation else 0
    return SamplingParams(**given, top_k=max(body.top_k or 0, 0), logit_bias=biases, relaxed_top_k=relaxed_top_k)


def _token_id(key: str, vocab_size: int) -> int:
    if not (key.isdecimal() and len(key) < 20 and int(key) < vocab_size):
        raise invalid(f"Each key of `logit_bias` must be a token id from 0 to {vocab_size - 1}.", "logit_bias")
    return int(key)


def _logprobs(body: CompletionBody, chat: bool) -> int | None:
    if not chat:
        if body.top_logprobs:
            raise invalid("A plain completion takes the count in `logprobs`. Move it there.", "top_logprobs")
        return None if body.logprobs is None or body.logprobs is False else int(body.logprobs)
    if body.top_logprobs and not body.logprobs:
        raise invalid("`top_logprobs` needs `logprobs`. Set that to true.", "top_logprobs")
    if type(body.logprobs) is int:  # a count, as in a completion
        return body.top_logprobs or body.logprobs or None
    return (body.top_logprobs or 0) if body.logprobs else None


def _max_tokens(body: CompletionBody, chat: bool) -> int | None:
    param = "max_tokens" if body.max_completion_tokens is None else "max_completion_tokens"
    limit = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
    if limit == 0 and (chat or not body.echo):
        raise invalid(f"`{param}` must be at least 1, except in a plain completion with `echo`.", param)
    return limit

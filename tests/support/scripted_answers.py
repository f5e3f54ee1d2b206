"""What a scripted worker says, in vLLM's shapes.

A prompt has a token for each word, and a chat five more for its template. Each token of text is one word.
"""

import base64
import json
import threading
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field, replace

TEMPLATE_TOKENS = 5
IMAGE_TOKENS = 100
THOUGHT = "hmm "


@dataclass
class Script:
    tokens: int = 12
    tokens_a_chunk: int = 3
    word: str = "word "
    text: str | None = None  # in place of `tokens` of `word`
    reasoning_tokens: int = 0  # before the text
    calls: list[tuple[str, str]] = field(default_factory=list)  # after it: name and arguments, in three tokens each
    interleaves_calls: bool = False
    stop_reason: str | None = None
    reply: Callable[[dict], dict] | None = None  # from a request's body, the fields of this script to change for it
    seconds_a_chunk: float = 0
    cached_tokens: int = 0
    states_cached_early: bool = True  # in a chat's first chunk, as vLLM does from 0.35. Else only at the end.
    has_reasoning_parser: bool = False
    context: int = 131_072
    dimensions: int = 4
    counts: str = "running"  # or "at the end", "after each choice", or "never"
    is_llama_cpp: bool = False  # with its ways to count and to tokenize, in place of `counts` and vLLM's
    counts_reasoning: bool = False
    tokenizes: bool = True
    speculates: bool = True
    figures: dict = field(default_factory=dict)  # laid over its speculation figures
    proposers: tuple = ("drafter",)  # which take turns in a stream's marks
    refusal: tuple[int, dict] | None = None
    pause_after: int | None = None  # chunks of text; -1 is during prefill. `resume` goes on.
    then: bytes | None = None  # sent at the pause, in place of the rest; empty, it drops the connection
    resume: threading.Event = field(default_factory=threading.Event)


def prompts_of(body):
    """The length of each prompt, and its text."""
    if "messages" in body:
        words = sum(_tokens_of(message["content"] or "") for message in body["messages"])
        return [(TEMPLATE_TOKENS + words + len(body.get("tools", [])), "")]
    given = body["prompt"]
    prompts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    texts = [each if isinstance(each, str) else "".join(f"<{token}> " for token in each) for each in prompts]
    return [(len(text.split()), text) for text in texts]


def _tokens_of(content):
    if isinstance(content, str):
        return len(content.split())
    return sum(_tokens_of(part["text"]) if part["type"] == "text" else IMAGE_TOKENS for part in content)


def vector_of(text, dimensions=4):
    """A text's vector: its length in characters and in words, and then thirds."""
    return array("f", [len(text), len(text.split()), *[1 / 3] * dimensions][:dimensions])


def encoded(script, body):
    """The answer with embeddings or scores, or None if a text is too long. Each text has two special tokens.

    A document's score is the share of its words that are in the query.
    """
    texts, query = body.get("input") or body["documents"], body.get("query", "").split()
    texts = [texts] if isinstance(texts, str) else texts
    counts = [len(query) + len(text.split()) + 2 for text in texts]
    if max(counts) > script.context:
        return None
    counted = {} if script.counts == "never" else {"usage": {"prompt_tokens": sum(counts), "total_tokens": sum(counts)}}
    if "query" in body:
        scores = [sum(word in query for word in text.split()) / max(1, len(text.split())) for text in texts]
        results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
        return {"results": sorted(results, key=lambda each: -each["relevance_score"]), **counted}
    vectors = [vector_of(text, body.get("dimensions", script.dimensions)) for text in texts]
    is_base64 = body.get("encoding_format") == "base64"
    written = [base64.b64encode(vector).decode() if is_base64 else vector.tolist() for vector in vectors]
    return {"data": [{"index": index, "embedding": each} for index, each in enumerate(written)], **counted}


def objection_to(script, body):
    """Why a stock vLLM would answer 400, if it would."""
    objections = {
        "top_p must be in (0, 1].": body.get("top_p") == 0,
        "n must be 1 when using greedy sampling.": body.get("temperature") == 0 and body.get("n", 1) > 1,
        "Too many stop strings.": len(body.get("stop", ())) > 4,
        "reasoning_config is not configured.": "thinking_token_budget" in body and not script.has_reasoning_parser,
    }
    return next((message for message, applies in objections.items() if applies and not script.is_llama_cpp), None)


def as_asked(script, body):
    """The script under a request's thinking budget and stop strings, which vLLM matches in reasoning too."""
    thoughts = min(script.reasoning_tokens, body.get("thinking_token_budget", script.reasoning_tokens))
    for stop in body.get("stop", ()):
        if thoughts and stop in THOUGHT:
            return replace(script, reasoning_tokens=1, tokens=0, text=None, calls=[], stop_reason=stop)
        if stop in (script.text or ""):
            script = replace(script, text=script.text.partition(stop)[0], stop_reason=stop)
    return script if thoughts == script.reasoning_tokens else replace(script, reasoning_tokens=thoughts)


def deltas(script, max_tokens):
    """One choice: each chunk's delta and its number of tokens, and then the finish reason."""
    words = [script.word] * script.tokens if script.text is None else script.text.replace(" ", " \0").split("\0")
    steps, left = [], max_tokens
    for key, tokens in (("reasoning", [THOUGHT] * script.reasoning_tokens), ("content", words)):
        kept = tokens[: max(0, left)]
        left -= len(tokens)
        for start in range(0, len(kept), script.tokens_a_chunk):
            chunk = kept[start : start + script.tokens_a_chunk]
            steps.append(({key: "".join(chunk)}, len(chunk)))
    calls = [_call_deltas(index, *call) for index, call in enumerate(script.calls)]
    parts = [part for group in (zip(*calls, strict=True) if script.interleaves_calls else calls) for part in group]
    steps += [({"tool_calls": [part]}, 1) for part in parts[: max(0, left)]]
    return steps or [({}, 0)], "length" if left < len(parts) else "tool_calls" if calls else "stop"


def _call_deltas(index, name, arguments):
    half = len(arguments) // 2
    return [
        {"index": index, "id": f"chatcmpl-tool-{index}", "type": "function", "function": {"name": name}},
        {"index": index, "function": {"arguments": arguments[:half]}},
        {"index": index, "function": {"arguments": arguments[half:]}},
    ]


def choice_of(body, index, delta, finish_reason, offset):
    """A chunk's choice, for either route. `offset` is the length of the choice's text so far."""
    text = delta.get("content", "")
    choice = {"index": index, "finish_reason": finish_reason}
    if "messages" in body:
        if body.get("logprobs") and text:
            entries = [_logprob(word + " ") for word in text.split()]
            top = body.get("top_logprobs", 0)
            choice["logprobs"] = {"content": [{**entry, "top_logprobs": [entry] * top} for entry in entries]}
        return {**choice, "delta": delta}
    if body.get("logprobs") is not None:
        tokens = [word + " " for word in text.split()]
        unscored = body.get("echo") and not offset  # nothing predicts a prompt's first token
        choice["logprobs"] = {
            "tokens": tokens,
            "token_logprobs": [None if unscored and not at else -0.5 for at in range(len(tokens))],
            "top_logprobs": [None if unscored and not at else {token: -0.5} for at, token in enumerate(tokens)],
            "text_offset": [offset + len("".join(tokens[:at])) for at in range(len(tokens))],
        }
    return {**choice, "text": text}


def as_llama_cpp(body, choice, prompt_tokens, sent, cached):
    """One chunk of a choice. Its usage comes with its end, or in a chat just after. Nothing sums the choices."""
    timings = {"cache_n": cached, "prompt_n": prompt_tokens - cached, "predicted_n": sent}
    if scores := choice.pop("logprobs", None):
        entries = scores["content"] if "messages" in body else [_logprob(token) for token in scores["tokens"]]
        if top := max(1, body.get("top_logprobs", 0)) if "messages" in body else body["logprobs"]:
            choice["logprobs"] = {"content": [{**e, "top_logprobs": [_logprob(e["token"])] * top} for e in entries]}
    running = {"timings": timings} if sent and body.get("timings_per_token") else {}
    if not choice["finish_reason"]:
        return event(choices=[choice], **running)
    final = {"usage": usage(prompt_tokens, sent, prompt_tokens_details={"cached_tokens": cached}), "timings": timings}
    if "messages" in body:
        return event(choices=[choice], **running) + event(choices=[], **final)
    return event(choices=[choice], **final)


def _logprob(token):
    return {"token": token, "logprob": -0.5, "bytes": list(token.encode())}


def event(**fields):
    return f"data: {json.dumps(envelope('chat.completion.chunk', **fields))}\n\n".encode()


def envelope(kind, **fields):
    return {"id": "chatcmpl-same-every-time", "object": kind, "created": 1, "model": "scripted", **fields}


def usage(prompt, completion, **details):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion, **details}

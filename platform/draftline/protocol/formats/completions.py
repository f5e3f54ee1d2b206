"""OpenAI's plain completions."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats import fields
from draftline.protocol.formats.writing import ChoicesWriter
from draftline.protocol.types import End, Json, Logprob, Prompt, Request, StreamEvent
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt

DEFAULT_MAX_TOKENS = 16  # OpenAI's

_Text = Annotated[str, Meta(min_length=1)]
_TokenIds = Annotated[list[fields.TokenId], Meta(min_length=1)]


class CompletionsBody(fields.BaseBody, kw_only=True):  # type: ignore[call-arg]
    prompt: _Text | Annotated[list[Any], Meta(min_length=1)]
    stream_options: fields.StreamOptions | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    n: fields.Choices | None = None
    stop: fields.Stop | fields.Stops | None = None
    logit_bias: fields.LogitBias | None = None
    logprobs: bool | fields.TopLogprobs | None = None
    echo: bool | None = None
    user: str | None = None
    best_of: int | None = None


def parse(body: bytes, request_id: str) -> tuple[Request, "CompletionWriter"]:
    given = fields.decode(body, CompletionsBody, is_plain=True)
    n, prompts = given.n or 1, _prompts(given.prompt)
    if given.best_of not in (None, 1, n):
        raise unsupported("best_of", "`best_of` is not supported. Leave it out.")
    if n * len(prompts) > fields.MAX_CHOICES:
        message = f"That is {n * len(prompts):,} completions. Ask for at most {fields.MAX_CHOICES} in one request."
        raise DraftlineError(message, param="prompt")
    if given.max_tokens == 0 and not given.echo:
        raise DraftlineError("`max_tokens` can be 0 only with `echo`.", param="max_tokens")
    request = fields.request(
        given,
        max_tokens=DEFAULT_MAX_TOKENS if given.max_tokens is None else given.max_tokens,
        user=given.user,
        prompts=prompts,
        echo=bool(given.echo),
        n=n,
        stop=fields.stops(given.stop),
        logit_bias=given.logit_bias or {},
        top_logprobs=fields.top_logprobs(given.logprobs),
    )
    return request, CompletionWriter(request_id, request, given.stream_options)


def _prompts(given: str | list[Any]) -> Sequence[Prompt]:
    if isinstance(given, str):
        return [given]
    if isinstance(given[0], str):
        return json_codec.convert(given, list[_Text], "prompt")
    if isinstance(given[0], list):
        return json_codec.convert(given, list[_TokenIds], "prompt")
    return [json_codec.convert(given, list[fields.TokenId], "prompt")]


class CompletionWriter(ChoicesWriter):
    id_prefix, whole_kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, request_id: str, request: Request, options: fields.StreamOptions | None) -> None:
        super().__init__(request_id, request, options)
        self._offsets: Counter[int] = Counter()

    def stream(self, events: Sequence[StreamEvent], pending: PendingReceipt) -> bytes:
        choices = (self._choice(event.choice or 0, event.text, event.logprobs, None) for event in events)
        return b"".join(map(self._chunk, choices))

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes:
        finishes = [self._choice(index, "", (), end.reason) for index, end in enumerate(ends)]
        return self._last_chunks(finishes, receipt)

    def _whole_choice(self, index: int, events: Sequence[StreamEvent], end: End) -> Json:
        logprobs = [logprob for event in events for logprob in event.logprobs]
        return self._choice(index, "".join(event.text for event in events), logprobs, end.reason)

    def _choice(self, index: int, text: str, logprobs: Sequence[Logprob], finish_reason: str | None) -> Json:
        scores = self._scores(index, logprobs) if self._wants_logprobs else None
        return {"index": index, "text": text, "logprobs": scores, "finish_reason": finish_reason}

    def _scores(self, index: int, logprobs: Sequence[Logprob]) -> Json:
        offsets = []
        for each in logprobs:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(each.token)
        return {
            "tokens": [each.token for each in logprobs],
            "token_logprobs": [each.logprob for each in logprobs],
            "top_logprobs": [
                None if each.logprob is None else {other.token: other.logprob for other in each.top_logprobs}
                for each in logprobs
            ],
            "text_offset": offsets,
        }

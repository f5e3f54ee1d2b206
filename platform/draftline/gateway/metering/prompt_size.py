"""How long a request's prompts are, before the worker that runs them has said."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.protocol.types import Message, Prompt, Request

# Generous allowances for what a chat template adds: a default system prompt, the marks round each message, and the
# instructions for calling tools. A plain prompt gains at most a few special tokens.
TEMPLATE_TOKENS = 128
TEMPLATE_TOKENS_A_MESSAGE = 16
TEMPLATE_TOKENS_FOR_TOOLS = 512
SPECIAL_TOKENS = 4
TYPICAL_BYTES_A_TOKEN = 4

Ask = Callable[[int], Awaitable[int | None]]  # from a prompt's place in the request to a worker's count of it


@dataclass(slots=True)
class Size:
    at_most: int
    likely: int  # what is fair to charge for
    is_exact: bool = False
    bytes: int = 0


class PromptSize:
    def __init__(self, request: Request, context_length: int, ask: Ask) -> None:
        self._context_length = context_length
        self._ask = ask
        self._has_asked = False
        self.each = [self._plain(prompt) for prompt in request.prompts] or [self._chat(request)]

    @property
    def at_most(self) -> int:
        return sum(size.at_most for size in self.each)

    @property
    def likely(self) -> int:
        return sum(size.likely for size in self.each)

    @property
    def is_exact(self) -> bool:
        return all(size.is_exact for size in self.each)

    @property
    def least_room(self) -> int:
        """The output that is sure to fit after the longest prompt."""
        return self._context_length - max(size.at_most for size in self.each)

    @property
    def likely_room(self) -> int:
        return self._context_length - max(size.likely for size in self.each)

    async def count(self, *, again: bool = False) -> None:
        """Replace the estimates with a worker's counts, where it can give them. Unless `again`, it is asked once."""
        if self._has_asked and not again:
            return
        self._has_asked = True
        for index, size in enumerate(self.each):
            if not size.is_exact:
                if (counted := await self._ask(index)) is None:
                    return
                check_fits(counted, self._context_length)
                size.at_most, size.likely, size.is_exact = counted, counted, True

    def _plain(self, prompt: Prompt) -> Size:
        if isinstance(prompt, str):
            return self._estimate(len(prompt.encode()), SPECIAL_TOKENS)
        check_fits(len(prompt), self._context_length)
        return Size(len(prompt), len(prompt), is_exact=True, bytes=len(prompt) * TYPICAL_BYTES_A_TOKEN)

    def _chat(self, request: Request) -> Size:
        allowance = TEMPLATE_TOKENS + TEMPLATE_TOKENS_A_MESSAGE * len(request.messages)
        if tools := request.toolbox.tools:
            allowance += TEMPLATE_TOKENS_FOR_TOOLS + TEMPLATE_TOKENS_A_MESSAGE * len(tools)
        return self._estimate(prompt_bytes(request), allowance)

    def _estimate(self, size: int, allowance: int) -> Size:
        # No token is shorter than a byte, and a prompt that fills the context is refused.
        at_most = min(size + allowance, self._context_length - 1)
        return Size(at_most, min(at_most, size // TYPICAL_BYTES_A_TOKEN + 1), bytes=size)


def prompt_bytes(request: Request) -> int:
    """Of a chat."""
    schemas = filter(None, (request.toolbox.tools, request.response_format))
    return sum(map(_bytes_of, request.messages)) + sum(len(json_codec.encode(schema)) for schema in schemas)


def _bytes_of(message: Message) -> int:
    size = len((message.content + message.reasoning + message.name + message.call_id).encode())
    return size + len(json_codec.encode(message.calls)) if message.calls else size


def check_fits(prompt_tokens: int, context_length: int) -> None:
    if prompt_tokens >= context_length:
        raise ContextExceeded(context_length, prompt_tokens)

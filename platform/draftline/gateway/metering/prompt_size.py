"""How long a request's prompts are, before the worker that runs them has said."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.protocol.types import Image, Message, Prompt, Request, text_of

# Generous allowances for what a chat template adds: a default system prompt, the marks round each message, and the
# instructions for calling tools. A plain prompt gains at most a few special tokens.
TEMPLATE_TOKENS = 128
TEMPLATE_TOKENS_A_MESSAGE = 16
TEMPLATE_TOKENS_FOR_TOOLS = 512
SPECIAL_TOKENS = 4
TYPICAL_BYTES_A_TOKEN = 4
TYPICAL_PIXELS_A_TOKEN = 32 * 32

Ask = Callable[[int], Awaitable[int | None]]  # from a prompt's place in the request to a worker's count of it


@dataclass(slots=True)
class Size:
    """One prompt's length in tokens."""

    at_most: int
    likely: int  # what is fair to charge for
    is_exact: bool = False
    bytes: int = 0


class PromptSize:
    """The sizes of a request's prompts. They are estimates from the bytes until `count` asks a worker."""

    def __init__(self, sizes: list[Size], context_length: int, ask: Ask | None) -> None:
        self.each = sizes
        self._context_length = context_length
        self._ask = ask
        self._has_asked = False

    @property
    def at_most(self) -> int:
        return sum(size.at_most for size in self.each)

    @property
    def likely(self) -> int:
        return sum(size.likely for size in self.each)

    @property
    def to_hold(self) -> int:
        """The tokens that a call must be able to pay for, to be let in.

        Texts to embed or rerank are too many to count first. Their call stops, for free, if it outruns its hold.
        """
        return self.at_most if self._ask else self.likely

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
        if self._ask is None or (self._has_asked and not again):
            return
        self._has_asked = True
        for index, size in enumerate(self.each):
            if not size.is_exact:
                if (counted := await self._ask(index)) is None:
                    return
                check_fits(counted, self._context_length)
                size.at_most, size.likely, size.is_exact = counted, counted, True


def plain_size(prompt: Prompt, context_length: int) -> Size:
    if isinstance(prompt, str):
        return _estimate(len(prompt.encode()), SPECIAL_TOKENS, context_length)
    check_fits(len(prompt), context_length)
    return Size(len(prompt), len(prompt), is_exact=True, bytes=len(prompt) * TYPICAL_BYTES_A_TOKEN)


def chat_size(request: Request, context_length: int, image_tokens: int = 0) -> Size:
    """`image_tokens` is the most that one image can take."""
    allowance = TEMPLATE_TOKENS + TEMPLATE_TOKENS_A_MESSAGE * len(request.messages)
    if tools := request.toolbox.tools:
        allowance += TEMPLATE_TOKENS_FOR_TOOLS + TEMPLATE_TOKENS_A_MESSAGE * len(tools)
    size = _estimate(chat_bytes(request), allowance, context_length)
    if image_tokens and (images := request.parts(Image)):
        size.at_most = min(size.at_most + image_tokens * len(images), context_length - 1)
        size.likely = min(size.likely + likely_image_tokens(request, image_tokens), size.at_most)
        size.bytes += image_tokens * len(images)  # as it bounds the counts that are believed
    return size


def likely_image_tokens(request: Request, most_each: int) -> int:
    return sum(min(image.pixels // TYPICAL_PIXELS_A_TOKEN + 1, most_each) for image in request.parts(Image))


def _estimate(size: int, allowance: int, context_length: int) -> Size:
    # No token is shorter than a byte, and a prompt that fills the context is refused.
    at_most = min(size + allowance, context_length - 1)
    return Size(at_most, min(at_most, size // TYPICAL_BYTES_A_TOKEN + 1), bytes=size)


def chat_bytes(request: Request) -> int:
    schemas = filter(None, (request.toolbox.tools, request.response_format))
    return sum(map(_bytes_of, request.messages)) + sum(len(json_codec.encode(schema)) for schema in schemas)


def _bytes_of(message: Message) -> int:
    size = len((text_of(message.content) + message.reasoning + message.name + message.call_id).encode())
    return size + len(json_codec.encode(message.calls)) if message.calls else size


def check_fits(prompt_tokens: int, context_length: int) -> None:
    if prompt_tokens >= context_length:
        raise ContextExceeded(context_length, prompt_tokens)

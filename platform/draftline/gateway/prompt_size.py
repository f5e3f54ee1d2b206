"""How long a prompt is, before the worker that runs it has said."""

from collections.abc import Awaitable, Callable

from draftline.errors import DraftlineError
from draftline.gateway.messages import Request

# Generous allowances for what a chat template adds: a default system prompt, and the marks round each message.
TEMPLATE_TOKENS = 128
TEMPLATE_TOKENS_A_MESSAGE = 16
TYPICAL_BYTES_A_TOKEN = 4


class PromptSize:
    def __init__(self, request: Request, context_length: int, ask: Callable[[], Awaitable[int | None]]) -> None:
        self._context_length = context_length
        self._ask: Callable[[], Awaitable[int | None]] | None = ask
        self._bytes = sum(len(message.content.encode()) for message in request.messages)
        # No token is shorter than a byte, and a prompt that fills the context is refused.
        allowance = TEMPLATE_TOKENS + TEMPLATE_TOKENS_A_MESSAGE * len(request.messages)
        self.at_most = min(self._bytes + allowance, context_length - 1)
        self.is_exact = False

    async def count(self) -> None:
        """Replace the estimate with a worker's count, where it can give one."""
        ask, self._ask = self._ask, None
        if ask is not None and (counted := await ask()) is not None:
            check_fits(counted, self._context_length)
            self.at_most, self.is_exact = counted, True

    @property
    def likely(self) -> int:
        """What is fair to charge for."""
        return self.at_most if self.is_exact else min(self.at_most, self._bytes // TYPICAL_BYTES_A_TOKEN + 1)


def check_fits(prompt_tokens: int, context_length: int) -> None:
    if prompt_tokens >= context_length:
        # Coding agents start compacting on OpenAI's wording.
        raise DraftlineError(
            f"This model's maximum context length is {context_length} tokens. However, your messages resulted in "
            f"{prompt_tokens} tokens, which leaves no room to answer. Please reduce the length of the messages.",
            code="context_length_exceeded",
            param="messages",
        )

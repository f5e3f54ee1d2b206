"""What tokens and rented GPUs cost."""

from dataclasses import astuple, dataclass

from msgspec import Struct

TOKENS_PER_PRICE = 1_000_000
MS_PER_HOUR = 3_600_000  # rent is priced by the GPU-hour, and timed in milliseconds


class Tokens(Struct, frozen=True, gc=False):  # several are made for each chunk, and a frozen dataclass is slow to make
    prompt: int = 0
    completion: int = 0
    cached: int = 0  # the part of `prompt` that the worker already held


@dataclass(frozen=True, slots=True)
class Price:
    """Nano-dollars for a million tokens of each kind."""

    input_nanos: int
    cached_input_nanos: int
    output_nanos: int

    def cost_nanos(self, tokens: Tokens) -> int:
        """The amount to charge: summed exactly, then rounded down once."""
        return self._exact(tokens) // TOKENS_PER_PRICE

    def hold_nanos(self, tokens: Tokens) -> int:
        """The amount to hold: rounded up, so that it always covers the charge."""
        return -(-self._exact(tokens) // TOKENS_PER_PRICE)

    def less(self, percent: int) -> "Price":
        """The price with a discount, rounded down."""
        return Price(*(nanos * (100 - percent) // 100 for nanos in astuple(self)))

    def _exact(self, tokens: Tokens) -> int:
        return (
            (tokens.prompt - tokens.cached) * self.input_nanos
            + tokens.cached * self.cached_input_nanos
            + tokens.completion * self.output_nanos
        )

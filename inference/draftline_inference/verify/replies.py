"""What a host sends back, parsed into typed values, and what its replies cost. Hosts differ in what they leave out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct


class _Logprob(Struct):
    token: str = ""
    bytes: list[int] | None = None


class _Logprobs(Struct):
    content: list[_Logprob] | None = None  # in a chat
    tokens: list[str] | None = None  # in a completion


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None


class HostUsage(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost: Any = None  # dollars, where it is a number


class HostReply(Struct):
    choices: list[_Choice]
    usage: HostUsage | None = None

    def __post_init__(self) -> None:
        if not self.choices:
            raise ValueError("it has no choices")

    @property
    def text(self) -> str:
        choice = self.choices[0]
        return (choice.message.content if choice.message else choice.text) or ""

    @property
    def pieces(self) -> list[bytes] | None:
        """Each token's bytes, where there are logprobs."""
        logprobs = self.choices[0].logprobs or _Logprobs()
        if logprobs.content:
            return [bytes(each.bytes) if each.bytes else each.token.encode() for each in logprobs.content]
        return [token.encode() for token in logprobs.tokens] if logprobs.tokens else None


class Listing(Struct):
    """A model's entry in `/v1/models`."""

    id: str = ""
    kind: Any = None
    pricing: Any = None
    supported_parameters: list[str] | None = None
    reproducible: bool | None = None

    def supports(self, parameter: str) -> bool:
        return parameter in (self.supported_parameters or ())

    @property
    def is_reproducible(self) -> bool:
        return bool(self.reproducible) or self.supports("reproducible")  # a gateway's way, and a worker's


class Listings(Struct):
    data: list[Listing]


@dataclass(frozen=True, slots=True)
class Cost:
    """What a run cost. A field is None where the host does not say."""

    requests: int
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    usd: float | None = None
    usd_from: Literal["usage", "prices"] | None = None


def total_cost(usages: Sequence[HostUsage], listing: Listing) -> Cost:
    prompt = completion = None
    if all(each.prompt_tokens is not None and each.completion_tokens is not None for each in usages):
        prompt = sum(each.prompt_tokens or 0 for each in usages)
        completion = sum(each.completion_tokens or 0 for each in usages)
    if all(isinstance(each.cost, int | float) for each in usages):
        return Cost(len(usages), prompt, completion, round(sum(each.cost for each in usages), 9), "usage")
    if prompt is None or completion is None:
        return Cost(len(usages))
    try:
        usd = prompt * float(listing.pricing["prompt"]) + completion * float(listing.pricing["completion"])
    except (KeyError, TypeError, ValueError):
        return Cost(len(usages), prompt, completion)
    return Cost(len(usages), prompt, completion, round(usd, 9), "prices")

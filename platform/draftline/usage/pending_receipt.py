"""The receipt of a request that is still running. A hold carries a copy, in case its gateway dies."""

from typing import Any

import msgspec

from draftline.core.errors import DraftlineError
from draftline.usage.models import Receipt
from draftline.usage.settling import ReceiptFields
from draftline_billing.prices import Price, Tokens


class PendingReceipt(msgspec.Struct, kw_only=True):
    """What is known of a request so far, under the names of `Receipt`'s fields."""

    request_id: str
    response_id: str
    organisation_id: int
    key_id: int
    model_id: int
    model: str
    user: str
    streamed: bool
    input_price_nanos: int
    cached_input_price_nanos: int
    output_price_nanos: int

    sampling: dict[str, Any] = {}
    tag: str = ""
    client_request_id: str = ""
    service_tier: str = Receipt.Tier.DEFAULT.value
    batch_id: str = ""
    discount_percent: int = 0
    price_basis: str = Receipt.PriceBasis.LIST.value
    pool: str = ""  # set once a worker has the request
    outcome: str = Receipt.Outcome.FAILED.value  # until it is known to be anything else
    finish_reason: str = ""
    stopped_by: str = ""
    ran_out: str = ""
    error_code: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    queue_ms: float | None = None
    first_token_ms: float | None = None
    slot_ms: int = 0
    decode_ms: float = 0
    decode_tokens: int = 0
    speculation_mode: str = ""
    drafter: str = ""
    steps: int = 0
    drafted: int = 0
    accepted: int = 0
    proposers: dict[str, dict[str, int]] | None = None
    is_input_final: bool = False  # no later count will lower the uncached input. This is not on the receipt.

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.prompt_tokens, self.completion_tokens, self.cached_tokens)

    def count(self, tokens: Tokens) -> None:
        self.prompt_tokens, self.completion_tokens, self.cached_tokens = tokens.prompt, tokens.completion, tokens.cached

    def reprice(self, price: Price, basis: str) -> None:
        self.input_price_nanos, self.cached_input_price_nanos = price.input_nanos, price.cached_input_nanos
        self.output_price_nanos, self.price_basis = price.output_nanos, basis

    def forget_answer(self) -> None:
        """Forget the counts and timings of a worker that has failed, so that they are not charged."""
        self.count(Tokens())
        self.reasoning_tokens = self.decode_tokens = self.steps = self.drafted = self.accepted = 0
        self.first_token_ms, self.decode_ms, self.proposers = None, 0, None
        self.estimated = self.is_input_final = False
        self.stopped_by = self.ran_out = self.drafter = ""

    def fail(self, error: DraftlineError) -> None:
        self.outcome = Receipt.Outcome.FAILED if error.status >= 500 else Receipt.Outcome.REFUSED
        self.error_code, self.finish_reason = error.code, ""

    def fields(self) -> ReceiptFields:
        fields = msgspec.structs.asdict(self)
        del fields["is_input_final"]
        return fields

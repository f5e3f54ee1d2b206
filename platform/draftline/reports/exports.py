"""Receipts as rows for a file."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse

from draftline.accounts.models import Organisation
from draftline.core import downloads
from draftline.usage.models import Receipt, acceptance_length, tokens_per_second
from draftline_billing.database import in_batches
from draftline_billing.ledger import charges
from draftline_billing.money import to_usd

_AS_STORED = (
    *("request_id", "response_id", "model", "user", "tag", "outcome", "finish_reason", "stopped_by", "error_code"),
    *("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "estimated"),
    *("queue_ms", "first_token_ms", "speculation_mode", "drafter", "drafted", "accepted", "decode_ms"),
)
_MONEY = ("input_price", "cached_input_price", "output_price", "cost", "written_off")
# Add here, so that no column moves.
_LAST = ("client_request_id", "service_tier", "discount_percent", "batch_id", "price_basis")
_OTHERS = ("settled_at", "key", "decode_tokens", "steps", *_LAST)
_READ = (*_AS_STORED, *(f"{name}_nanos" for name in _MONEY), *_OTHERS)
COLUMNS = (
    *("settled_at", "key", "key_name", "key_owner", *_AS_STORED),
    *("acceptance_length", "tokens_per_second", *_MONEY, "refunded", *_LAST),
)


def rows(organisation: Organisation, receipts: QuerySet[Receipt]) -> Iterator[tuple[object, ...]]:
    """A row of `COLUMNS` for each receipt, newest first. Amounts are dollars, and prices are for a million tokens."""
    keys = {pk: rest for pk, *rest in organisation.keys.values_list("pk", "name", "created_by__email")}
    refunded, money = charges.all_refunded(organisation.wallet_id), slice(len(_AS_STORED), -len(_OTHERS))
    for row in in_batches(receipts, *_READ):
        of = dict(zip(_READ, row, strict=True))
        yield (
            *(of["settled_at"].isoformat(), of["key"], *keys.get(of["key"], ("", "")), *row[: len(_AS_STORED)]),
            acceptance_length(of["steps"], of["accepted"], of["speculation_mode"]),
            tokens_per_second(of["decode_tokens"], of["decode_ms"]),
            *map(to_usd, row[money]),
            to_usd(of["cost_nanos"] if of["request_id"] in refunded else 0),
            *row[-len(_LAST) :],
        )


def download(
    request: HttpRequest, organisation: Organisation, receipts: QuerySet[Receipt], form: str
) -> StreamingHttpResponse:
    write, content_type = (downloads.as_csv, downloads.CSV) if form == "csv" else (downloads.as_json, downloads.JSON)
    return downloads.respond(request, write(COLUMNS, rows(organisation, receipts)), f"requests.{form}", content_type)

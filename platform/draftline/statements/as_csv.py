"""A statement as one table. Within a `section`, `amount` is exact and `rounded` is in cents."""

import csv
import io
from collections.abc import Iterator
from decimal import Decimal

from draftline.core import downloads
from draftline.statements.document import CREDIT_ADDED, ROUNDING, SOURCES, Document, Party
from draftline.statements.lines import Line
from draftline.usage.models import Receipt
from draftline_billing.money import NANOS_PER_USD, to_cents, to_usd

COLUMNS = (
    *("section", "description", "text", "source", "key", "key_name", "model", "kind", "tokens"),
    *("price_per_million", "amount", "rounded", "link", "service_tier", "discount_percent"),
    *("gpu_hours", "price_per_gpu_hour"),
)
_LINE_FACTS = ("description", "key", "key_name", "model", "kind", "tokens", "service_tier", "discount_percent")


def write(document: Document) -> bytes:
    return b"".join(downloads.as_csv(COLUMNS, ([row.get(name) for name in COLUMNS] for row in _rows(document))))


def read(content: bytes) -> tuple[Party, list[Line], dict[str, int]]:
    """An issued statement's buyer, charges and credit added by source. Names and sources may have changed since."""
    table = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    rows = [{name: downloads.unguarded(cell) for name, cell in row.items()} for row in table]
    buyer = Party(**{row["description"]: row["text"] for row in rows if row["section"] == "buyer"})
    charges = [_line(row) for row in rows if row["section"] == "charges" and row["amount"]]
    added = {row["source"]: _line(row).nanos for row in rows if row["source"] and row["description"] == CREDIT_ADDED}
    return buyer, charges, {source: added.get(name, 0) for source, name in SOURCES.items()}


def _line(row: dict[str, str]) -> Line:
    nanos, price_nanos = (int(Decimal(row[name] or 0) * NANOS_PER_USD) for name in ("amount", "price_per_million"))
    if not row["tokens"]:
        return Line(nanos, row["description"])
    what = int(row["key"]), row["key_name"], row["model"], row["kind"], int(row["tokens"])
    # A statement from before there were service tiers has neither column.
    terms = row.get("service_tier", Receipt.Tier.DEFAULT.value), int(row.get("discount_percent", 0))
    return Line(nanos, "", *what, price_nanos, *terms)


def _rows(document: Document) -> Iterator[dict[str, object]]:
    about = {
        "statement": {
            "number": document.number,
            "month": f"{document.month:%Y-%m}",
            "issued_at": document.issued_at.isoformat(timespec="seconds"),
            "currency": "USD",
        },
        "seller": document.seller._asdict(),
        "buyer": document.buyer._asdict(),
    }
    for section, facts in about.items():
        yield from ({"section": section, "description": name, "text": text} for name, text in facts.items())

    for what, by_source in document.balance.items():
        yield {"section": "balance", "description": what, **_amounts(by_source.total())}
    yield {"section": "balance", "description": ROUNDING, "rounded": _cents(document.balance_rounding_nanos)}
    for what, by_source in document.balance.items():
        for source, name in SOURCES.items():
            if nanos := by_source[source]:
                yield {"section": "balance_by_source", "description": what, "source": name, "amount": to_usd(nanos)}

    for line in document.itemised.lines:
        facts = {name: getattr(line, name) for name in _LINE_FACTS}
        price = None if line.price_nanos is None else to_usd(line.price_nanos)
        yield {"section": "charges", **facts, "price_per_million": price, **_amounts(line.nanos)}
    yield {"section": "charges", "description": ROUNDING, "rounded": _cents(document.itemised.rounding_nanos)}
    yield {"section": "charges_total", **_amounts(document.itemised.charges_nanos)}

    for rent in document.rent:
        hours = {"gpu_hours": rent.gpu_hours, "price_per_gpu_hour": to_usd(rent.price_nanos)}
        yield {"section": "rent", "description": rent.pool, **hours, **_amounts(rent.cost_nanos)}

    for each in document.purchases:
        shared = {"description": each.description, "text": each.on.isoformat(), "link": each.link}
        yield {"section": "credit_bought", **shared, **_amounts(each.credit_nanos)}
        yield {"section": "paid_with_tax", **shared, **_amounts(each.paid_nanos)}


def _amounts(nanos: int) -> dict[str, Decimal]:
    return {"amount": to_usd(nanos), "rounded": _cents(nanos)}


def _cents(nanos: int) -> Decimal:
    return to_usd(to_cents(nanos)).quantize(Decimal("0.01"))

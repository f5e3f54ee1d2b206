"""A statement as a PDF. This file supplies the words and figures, and `statement.typ` lays them out."""

from datetime import date, timedelta
from importlib.resources import files

from draftline.statements import lines, typesetting
from draftline.statements.document import ROUNDING, SOURCES, Document
from draftline.statements.lines import Line
from draftline_billing.ledger import statements
from draftline_billing.money import format_usd, to_cents, to_usd

MOST_LINES = 600  # about 15 pages. Typesetting many more would take hundreds of megabytes


def write(document: Document, logo: bytes) -> bytes:
    is_long = len(document.itemised.lines) > MOST_LINES
    itemised = lines.over_all_keys(document.itemised) if is_long else document.itemised
    has_debt = any(row[statements.DEBT] for row in document.balance.values())
    shown = [source for source in SOURCES if has_debt or source != statements.DEBT]
    last_day = statements.month_after(document.month) - timedelta(days=1)
    data = {
        "site": document.site_name,
        "has_logo": bool(logo),
        "support": document.support_email,
        "number": document.number,
        "month": f"{document.month:%B %Y}",
        "period": f"1 to {_day(last_day)}, in UTC",
        "issued": _day(document.issued_at.date()),
        "seller": document.seller._asdict(),
        "buyer": document.buyer._asdict(),
        "due": document.due,
        "sources": [SOURCES[source] for source in shown],
        "balance": [
            [what, *(_exact(row[source]) for source in shown), _exact(row.total()), _cents(row.total())]
            for what, row in document.balance.items()
        ],
        "balance_rounding": [ROUNDING, _cents(document.balance_rounding_nanos)],
        "is_long": is_long,
        "lines": [_cells(line) for line in itemised.lines if line.tokens],
        "adjustments": [
            *([line.description, _exact(line.nanos), _cents(line.nanos)] for line in itemised.lines if not line.tokens),
            [ROUNDING, "", _cents(itemised.rounding_nanos)],
        ],
        "total": [_exact(itemised.charges_nanos), _cents(itemised.charges_nanos)],
        "rent": [
            [
                each.pool,
                f"{each.gpu_hours:,.4f}",
                _price(each.price_nanos),
                _exact(each.cost_nanos),
                _cents(each.cost_nanos),
            ]
            for each in document.rent
        ],
        "purchases": [
            [_day(each.on), each.description, _cents(each.credit_nanos), _cents(each.paid_nanos), each.link]
            for each in document.purchases
        ],
    }
    return typesetting.pdf(files(__package__).joinpath("statement.typ").read_bytes(), data, logo)


def _cells(line: Line) -> list[str]:
    key, price = f" #{line.key}" if line.key else "", _price(line.price_nanos or 0)
    figures = [f"{line.tokens:,}", price, _exact(line.nanos), _cents(line.nanos)]
    return [line.key_name, key, line.model, line.terms.capitalize(), line.kind.capitalize(), *figures]


def _price(nanos: int) -> str:
    return format_usd(nanos).removeprefix("$")


def _exact(nanos: int) -> str:
    return f"{to_usd(nanos):,.9f}" if nanos else "\N{EN DASH}"


def _cents(nanos: int) -> str:
    return f"{to_usd(to_cents(nanos)):,.2f}"


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"

"""Usage by key, by the key's owner, by model, by the request's `user` and by tag, over UTC days."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

from django.db.models import Count, DateField, Min, Q, Sum
from django.db.models.functions import TruncMonth
from django.http import HttpRequest, StreamingHttpResponse

from draftline.accounts.models import Organisation
from draftline.core import downloads
from draftline.core.errors import DraftlineError
from draftline.reports import model_names
from draftline.usage import labels, retention, rollups
from draftline.usage.models import Receipt, Rollup
from draftline_billing.database import snapshot, utc_today
from draftline_billing.ledger import statements
from draftline_billing.money import to_usd

GROUPINGS = ("key", "owner", "model", "user", "tag")
SUMS = ("requests", *rollups.ATTRIBUTED_SUMS)

Row = dict[str, Any]


def groups(
    organisation: Organisation,
    first: date,
    last: date,
    group_by: Sequence[str],
    key: int | None = None,
    model: str | None = None,
) -> list[Row]:
    """A row for each group, the costliest first, with the groupings, `SUMS` and any `key_name`."""
    columns = list(dict.fromkeys("key" if name == "owner" else name for name in group_by))
    columns += ["model_id"] if "model" in columns else []
    named = model_names.find(organisation, model) if model else None
    names = model_names.current() if "model" in columns else {}
    sums: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    with snapshot():
        _require_kept(organisation, first)
        keys = {pk: rest for pk, *rest in organisation.keys.values_list("pk", "name", "created_by__email")}
        for part in _parts(organisation, first, last, columns, key, named):
            if "model" in part:
                part["model"] = names.get(part["model_id"], part["model"])
            part["owner"] = keys[part["key"]][1] or "" if "key" in part else ""
            sums[tuple(part[name] for name in group_by)].update({name: part[f"sum_{name}"] for name in SUMS})
    rows = [dict(zip(group_by, group, strict=True)) | dict(its_sums) for group, its_sums in sorted(sums.items())]
    for row in rows if "key" in group_by else ():
        row["key_name"] = keys[row["key"]][0]
    return sorted(rows, key=lambda row: -row["cost_nanos"])


def download(request: HttpRequest, rows: Sequence[Row], group_by: Sequence[str]) -> StreamingHttpResponse:
    columns = [*group_by, *(["key_name"] if "key" in group_by else []), *SUMS[:-1]]
    cells = ([*(row[name] for name in columns), to_usd(row["cost_nanos"])] for row in rows)
    return downloads.respond(request, downloads.as_csv([*columns, "cost"], cells), "spend.csv", downloads.CSV)


def _require_kept(organisation: Organisation, first: date) -> None:
    kept = retention.kept_from().date().replace(day=1)
    past = {"starts_at__gte": statements.start_of(first), "starts_at__lt": statements.start_of(kept)}
    if first < kept and organisation.rollups.filter(period=Rollup.Period.DAY, **past).exists():
        message = f"Who spent it is kept only from {kept}. For earlier months, statements have each key's charges."
        raise DraftlineError(message, code="not_kept", param="start")


def _parts(
    organisation: Organisation,
    first: date,
    last: date,
    columns: Sequence[str],
    key: int | None,
    named: model_names.ModelFilter | None,
) -> Iterator[Row]:
    asked = {f"sum_{name}": Sum(name) for name in SUMS}
    only = {} if key is None else {"key": key}
    stored = organisation.attributions.filter(_covering(first, last), named.rows if named else Q(), **only)
    yield from stored.values(*columns).annotate(**asked)
    limiter, span = labels.LabelLimiter(), (statements.start_of(first), statements.start_of(last + timedelta(days=1)))
    receipts = organisation.receipts.filter(rolled_up=False).exclude(outcome=Receipt.Outcome.DEFERRED)
    within = receipts.filter(settled_at__gte=span[0], settled_at__lt=span[1]).values(
        *{*columns, *only, *(model_names.COLUMNS if named else ())},
        month=TruncMonth("settled_at", output_field=DateField()),
    )
    # Filtered here, or SQLite would search all of a key's receipts for these few.
    for part in within.annotate(**asked | {"sum_requests": Count("pk"), "first": Min("pk")}).order_by("first"):
        if only.items() <= part.items() and (not named or named.covers(part["model_id"], part["model"])):
            kinds = (kind for kind in labels.LONGEST if kind in part)
            yield part | {kind: limiter.label_for(organisation.pk, part["month"], kind, part[kind]) for kind in kinds}


def _covering(first: date, last: date) -> Q:
    """A filter for these days' sums. It uses whole months where they fit, as those have far fewer rows."""
    start = first if first.day == 1 else statements.month_after(first)
    end = statements.month_after(last) if last >= utc_today() else (last + timedelta(days=1)).replace(day=1)
    days = Q(period="day", starts_on__range=(first, last))
    if start >= end:
        return days
    return Q(period="month", starts_on__gte=start, starts_on__lt=end) | (
        Q(period="day", starts_on__gte=first, starts_on__lt=start) | Q(period="day", starts_on__range=(end, last))
    )

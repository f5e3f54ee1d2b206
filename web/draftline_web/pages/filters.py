"""The filters of the overview and the request log. They live in the URL, so a view can be shared."""

from datetime import date, datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import unquote, urlencode
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.http import HttpRequest
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.reports import model_names
from draftline.reports.search import Search
from draftline.usage.models import Receipt, Rollup
from draftline_web.pages import ranges

ZONE = "tz"  # a parameter, or else a cookie that the page's script sets
FIRST_DAY = date(2020, 1, 1)
_MOST_KEYS = 200  # in the list. Any other can be named in the URL

# The filters of every page and route. A page refuses any that it cannot apply, so that none is silently ignored.
_OF_RECEIPTS = ("key", "model", "tag", "outcome", "service_tier", "batch_id")
_ALL_FILTERS = ("q", *_OF_RECEIPTS, "user", "owner", "drafter", "range", "start", "end")

_known_zones = cache(lambda: available_timezones() - {"Factory", "localtime"})  # which no browser knows


def zone_of(request: HttpRequest) -> ZoneInfo:
    names = request.GET.get(ZONE, ""), unquote(request.COOKIES.get(ZONE, ""))
    return ZoneInfo(next((name for name in names if name and name in _known_zones()), "UTC"))


def refuse_other_filters(form: forms.Form) -> None:
    for name in _ALL_FILTERS:
        if name not in form.fields and form.data.get(name):
            form.add_error(None, f"This page cannot filter by {name}.")


def _day(label: str) -> forms.DateField:
    wrong = {"invalid": "That is not a date. Write it as year-month-day."}
    widget = forms.DateInput({"type": "date"})
    return forms.DateField(label=label, required=False, input_formats=["%Y-%m-%d"], widget=widget, error_messages=wrong)


def _choice(label: str, wrong: str, choices: Any = ()) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=choices, error_messages={"invalid_choice": wrong})


class _Filters(forms.Form):
    """The form of filters that both pages share. A wrong one gets a message and is left out; the others still apply."""

    most_days: int | None = None

    key = _choice("Key", "Your organisation has no such key.")
    model = _choice("Model", "Your organisation has not used that model.")
    range = _choice(
        "Range",
        "There is no such range.",
        [*((each.slug, each.label) for each in ranges.RANGES), (ranges.CUSTOM, "Between two days")],
    )
    start = _day("From")
    end = _day("To")

    def __init__(self, request: HttpRequest, organisation: Organisation) -> None:
        super().__init__(request.GET.copy(), auto_id="filter_%s")
        self.zone = zone_of(request)
        self.today = timezone.now().astimezone(self.zone).date()
        fields: Any = self.fields
        fields["key"].choices = [("", "All keys"), *_keys(organisation, request.GET.get("key", ""))]
        fields["model"].choices = [("", "All models"), *((name, name) for name in model_names.used_by(organisation))]
        self.full_clean()

    def clean_key(self) -> int | None:
        return int(self.cleaned_data["key"]) if self.cleaned_data["key"] else None

    def clean(self) -> None:
        refuse_other_filters(self)
        for name in ("start", "end"):
            if (day := self.cleaned_data.get(name)) and not FIRST_DAY <= day <= self.today + timedelta(days=366):
                self.add_error(name, f"Choose a day from {FIRST_DAY.year} to a year from now.")
        start, end = self.cleaned_data.get("start"), self.cleaned_data.get("end")
        if start and start > (end or self.today):
            self.add_error("start", "The range starts after it ends." if end else "That day has not come yet.")
        elif start and self.most_days and ((end or self.today) - start).days >= self.most_days:
            self.add_error("start", f"Charts cover at most {self.most_days} days. Choose a later start.")


class ChartFilters(_Filters):
    most_days = 366
    field_order = ["range", "start", "end"]

    def stretch(self, newest_request_at: datetime | None) -> tuple[Rollup.Period, list[datetime]]:
        """The period of a chart's points, and their edges. The form then shows what was chosen."""
        slug, start, end = (self.cleaned_data.get(name) for name in ("range", "start", "end"))
        data: Any = self.data
        if slug == ranges.CUSTOM or (not slug and (data.get("start") or data.get("end"))):
            end = end or self.today
            start = start or end - timedelta(days=6)
            data["range"] = ranges.CUSTOM
            data.update({name: str(day) for name, day in (("start", start), ("end", end)) if name not in self.errors})
            return ranges.of_days(start, end, self.zone)
        shown = ranges.choose(slug, newest_request_at, timezone.now(), self.zone)
        data["range"] = shown.slug
        return shown.period, shown.edges(timezone.now(), self.zone)

    def for_log(self) -> str:
        """The same filters as a query for the request log. A range that the page chose for itself is left out."""
        preset = ("range",) if self.cleaned_data.get("range") else ()
        kept = ("key", "model", ZONE, *(("start", "end") if self.data["range"] == ranges.CUSTOM else preset))
        return urlencode({name: self.data[name] for name in kept if self.data.get(name) and name not in self.errors})


class LogFilters(_Filters):
    field_order = ["q", *_OF_RECEIPTS]

    q = forms.CharField(
        label="Search",
        required=False,
        widget=forms.TextInput(
            {"type": "search", "placeholder": "Our id, your request id, a batch's id, or a user", "autocomplete": "off"}
        ),
    )
    tag = forms.CharField(required=False, max_length=64, widget=forms.TextInput({"size": 8, "autocomplete": "off"}))
    outcome = _choice("Outcome", "There is no such outcome.", [("", "All outcomes"), *Receipt.Outcome.choices])
    service_tier = _choice("Service tier", "There is no such service tier.", [("", "All tiers"), *Receipt.Tier.choices])
    batch_id = forms.CharField(label="Batch", required=False, max_length=40)

    def __init__(self, request: HttpRequest, organisation: Organisation) -> None:
        super().__init__(request, organisation)
        for name in ("range", "batch_id"):  # these come only from links
            if not request.GET.get(name):
                del self.fields[name]

    def search(self) -> Search:
        given = self.cleaned_data
        start: datetime | None
        if preset := next((each for each in ranges.RANGES if each.slug == given.get("range")), None):
            start, end = preset.edges(timezone.now(), self.zone)[0], None
        else:
            first, last = given.get("start"), given.get("end")
            start = first and ranges.midnights(first, first, self.zone)[0]
            end = last and ranges.midnights(last, last, self.zone)[1]
        filters = {name: given[name] for name in _OF_RECEIPTS if name in given}
        return Search(given.get("q", ""), start=start, end=end, **filters)


def _keys(organisation: Organisation, asked: str) -> list[tuple[int, str]]:
    newest = organisation.keys.order_by("-pk").values_list("pk", "name", "revoked_at")
    found = list(newest[:_MOST_KEYS])
    if len(found) == _MOST_KEYS and asked.isascii() and asked.isdecimal() and len(asked) < 19:
        found += newest.filter(pk=int(asked), pk__lt=found[-1][0])
    return [(pk, f"{name} (revoked)" if revoked_at else name) for pk, name, revoked_at in found]

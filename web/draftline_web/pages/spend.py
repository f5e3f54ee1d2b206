"""The Spend page: who spent what, month by month."""

from datetime import date, timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.reports import attribution
from draftline.usage import labels
from draftline_billing.ledger import statements
from draftline_web.common.routes import DOWNLOAD, READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages.filters import refuse_other_filters

MOST_SHOWN = 100
NAMES = {"key": "Key", "owner": "Key's owner", "model": "Model", "user": "User", "tag": "Tag"}


class SpendFilters(forms.Form):
    month = forms.ChoiceField(error_messages={"invalid_choice": "Your organisation has no such month."})
    by = forms.ChoiceField(label="By", choices=NAMES)
    then = forms.ChoiceField(label="Then by", choices={"": "Nothing else", **NAMES}, required=False)

    def __init__(self, request: HttpRequest, viewer: Viewer) -> None:
        self._months = {f"{month:%Y-%m}": month for month in statements.months(viewer.organisation.wallet_id)}
        super().__init__({"month": next(iter(self._months)), "by": "key", **request.GET.dict()}, auto_id="filter_%s")
        month: Any = self.fields["month"]
        month.choices = {name: f"{first_day:%B %Y}" for name, first_day in self._months.items()}

    def clean(self) -> None:
        refuse_other_filters(self)

    def asked(self) -> tuple[date, date, list[str]]:
        first, given = self._months[self.cleaned_data["month"]], self.cleaned_data
        group_by = list(dict.fromkeys(filter(None, [given["by"], given["then"]])))
        return first, statements.month_after(first) - timedelta(days=1), group_by


@member_page("spend/", "spend", Ability.SEE, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    filters = SpendFilters(request, viewer)
    context: dict[str, Any] = {"filters": filters, "labels": vars(labels), "exports": {"Export CSV": "spend_csv"}}
    if filters.is_valid():
        rows, group_by = attribution.groups(viewer.organisation, *filters.asked()), filters.asked()[2]
        context |= {
            "headings": [NAMES[name] for name in group_by],
            "rows": [
                ([row["key_name" if name == "key" else name] for name in group_by], row) for row in rows[:MOST_SHOWN]
            ],
            "count": len(rows),
            "total_nanos": sum(row["cost_nanos"] for row in rows),
        }
    return render(request, "draftline/spend/page.html", context)


@member_page("spend/export.csv", "spend_csv", Ability.SEE, DOWNLOAD)
def export(request: HttpRequest, viewer: Viewer) -> HttpResponseBase:
    if not (filters := SpendFilters(request, viewer)).is_valid():
        return page(request, viewer)
    return attribution.download(request, attribution.groups(viewer.organisation, *filters.asked()), filters.asked()[2])

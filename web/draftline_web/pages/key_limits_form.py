"""The form that sets a key's limits."""

import re
from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.http import QueryDict

from draftline.accounts.models import Organisation
from draftline.accounts.rates import MAX_RATE, Rates
from draftline.keys import key_limits
from draftline.keys.key_limits import KeyRestrictions
from draftline_billing.models import Budget
from draftline_web.common.editing import EditForm
from draftline_web.common.forms import UsdField

_NO_LIMITS = KeyRestrictions()
FIELD_BY_REFUSAL = {"invalid_expiry": "expires_on", "model_not_found": "allowed_models"}


class OptionalRate(forms.IntegerField):
    """A whole number, which may have commas between its thousands. Its value is 0 if it is left empty."""

    def __init__(self, *, label: str, help_text: str) -> None:
        remedy = f"Give a whole number up to {MAX_RATE:,}, or leave it empty."
        super().__init__(
            label=label,
            help_text=help_text,
            required=False,
            min_value=0,
            max_value=MAX_RATE,
            error_messages=dict.fromkeys(["invalid", "min_value", "max_value"], remedy),
            widget=forms.TextInput(
                {"placeholder": "Your organisation's", "inputmode": "numeric", "autocomplete": "off"}
            ),
        )

    def prepare_value(self, value: int | str | None) -> str | None:
        return (f"{value:,}" if value else "") if isinstance(value, int) else value

    def to_python(self, value: str | None) -> int:
        return super().to_python(re.sub(r",(?=[0-9]{3}\b)", "", value or "").strip()) or 0


class KeyLimitsForm(EditForm):
    budget = UsdField(required=False, label="Budget", placeholder="No budget", help_text="US dollars.")
    budget_period = forms.ChoiceField(
        label="Period", choices=Budget.Period.choices, required=False, help_text="Days and months are UTC."
    )
    expires_on = forms.DateField(
        label="Expiry",
        required=False,
        input_formats=["%Y-%m-%d"],
        widget=forms.DateInput({"type": "date"}, format="%Y-%m-%d"),
        error_messages={"invalid": "That is not a date. Write it as year-month-day."},
        help_text="It stops working as this UTC day begins.",
    )
    allowed_models = forms.MultipleChoiceField(
        required=False,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"invalid_choice": "One of those models is not on offer. Choose again."},
        help_text="With none ticked, it may use every model.",
    )
    requests_per_minute = OptionalRate(label="Requests a minute", help_text="Your organisation's limits apply too.")
    tokens_per_minute = OptionalRate(label="Tokens a minute", help_text="Input and output together.")
    concurrent_requests = OptionalRate(label="Requests at once", help_text="A stream counts until it ends.")

    def __init__(
        self, data: QueryDict | None, organisation: Organisation, current: KeyRestrictions = _NO_LIMITS
    ) -> None:
        initial = {
            "budget": current.budget_nanos,
            "budget_period": current.budget_period,
            "expires_on": current.expires_at.astimezone(UTC).date() if current.expires_at else None,
            "allowed_models": list(current.allowed_models),
            **{name: getattr(current, name) for name in Rates._fields},
        }
        super().__init__(data, initial=initial)
        models: Any = self.fields["allowed_models"]
        models.choices = [(name, name) for name in key_limits.model_choices(organisation, current.allowed_models)]

    def changes(self) -> dict[str, Any]:
        """The changed limits, as `key_limits.change` takes them."""
        changes = super().changes()
        if changes.keys() & {"budget", "budget_period"}:
            changes.pop("budget", None)
            changes["budget_nanos"] = self.cleaned_data["budget"]
            changes["budget_period"] = self.cleaned_data["budget_period"] or self.initial["budget_period"]
        if "expires_on" in changes:
            day = changes.pop("expires_on")
            changes["expires_at"] = datetime.combine(day, time(), UTC) if day else None
        return changes

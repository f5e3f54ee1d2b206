"""The forms that set a key's limits and an organisation's."""

from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.http import QueryDict

from draftline.accounts import key_limits
from draftline.accounts.key_limits import KeyLimits
from draftline_billing.models import Budget
from draftline_billing.money import format_usd
from draftline_web.forms import clean_usd

FIELD_BY_REFUSAL = {"invalid_expiry": "expires_on", "model_not_found": "allowed_models"}


class OptionalUsd(forms.Field):
    """Dollars as people type them. Its value is nano-dollars, or None if it is left empty."""

    def __init__(self, *, label: str, placeholder: str, help_text: str) -> None:
        widget = forms.TextInput({"placeholder": placeholder, "inputmode": "decimal", "autocomplete": "off"})
        super().__init__(label=label, help_text=help_text, required=False, widget=widget)

    def prepare_value(self, value: int | str | None) -> str | None:
        return format_usd(value) if isinstance(value, int) else value

    def to_python(self, value: str | None) -> int | None:
        return clean_usd(value) if value and value.strip() else None


class KeyLimitsForm(forms.Form):
    budget = OptionalUsd(label="Budget", placeholder="No budget", help_text="US dollars.")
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

    def __init__(self, data: QueryDict | None, current: KeyLimits) -> None:
        self._current = current
        initial = {
            "budget": current.budget_nanos,
            "budget_period": current.budget_period,
            "expires_on": current.expires_at.astimezone(UTC).date() if current.expires_at else None,
            "allowed_models": list(current.allowed_models),
        }
        super().__init__(data, initial=initial)
        models: Any = self.fields["allowed_models"]
        models.choices = [(name, name) for name in key_limits.model_choices(current.allowed_models)]

    def changes(self) -> dict[str, Any]:
        """As `key_limits.change` takes them."""
        changes = {
            "budget_nanos": self.cleaned_data["budget"],
            "budget_period": self.cleaned_data["budget_period"] or self._current.budget_period,
            "allowed_models": self.cleaned_data["allowed_models"],
        }
        if "expires_on" in self.changed_data:  # otherwise a time of day that the API set is kept
            day = self.cleaned_data["expires_on"]
            changes["expires_at"] = datetime.combine(day, time(), UTC) if day else None
        return changes


class OrganisationLimitsForm(forms.Form):
    monthly_cap = OptionalUsd(
        label="Monthly cap",
        placeholder="No cap",
        help_text="The most that all your keys may spend in a UTC month. You get a notice at 80% and at 100%.",
    )
    low_balance_threshold = OptionalUsd(
        label="Low-balance threshold",
        placeholder="No threshold",
        help_text="You get a notice each time that your balance falls below this.",
    )

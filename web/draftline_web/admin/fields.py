from datetime import UTC, datetime, time
from typing import Any

from django import forms

from draftline_billing.money import format_usd
from draftline_web.forms import clean_usd


class UsdField(forms.Field):
    """Typed and shown in dollars; its value is in nano-dollars."""

    def __init__(self, *, allow_zero: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.allow_zero = allow_zero

    def prepare_value(self, value: object) -> object:
        return format_usd(value).removeprefix("$") if isinstance(value, int) else value

    def to_python(self, value: str | None) -> int | None:
        return clean_usd(value, allow_zero=self.allow_zero) if value else None


class LastDayField(forms.DateField):
    """An optional date; its value is the end of that day in UTC."""

    def __init__(self, *, label: str) -> None:
        help_text = "To the end of this day, in UTC. Leave it empty for no end."
        super().__init__(label=label, required=False, help_text=help_text, widget=forms.DateInput({"type": "date"}))

    def clean(self, value: object) -> datetime | None:
        day = super().clean(value)
        return datetime.combine(day, time(23, 59, 59), UTC) if day else None

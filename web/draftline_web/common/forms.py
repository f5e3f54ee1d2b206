"""What the forms of the pages share."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, time
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render

from draftline.core.errors import DraftlineError
from draftline_billing.errors import BillingError
from draftline_billing.money import format_usd, parse_usd


class OnceForm(forms.Form):
    """A form that acts once. Each showing has its own token, by which a reload or a double click is recognised."""

    once = forms.UUIDField(
        widget=forms.HiddenInput,
        initial=uuid.uuid4,
        error_messages=dict.fromkeys(["required", "invalid"], "This form is incomplete. Open the page again."),
    )

    def claim(self) -> bool:
        """Use up the token, and return whether it was unused.

        The cache is in SQL, so a transaction that is refused leaves the token unused.
        """
        return cache.add(f"form:{self.cleaned_data['once']}", True, settings.SESSION_COOKIE_AGE)


def sent(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def _say(level: int, request: HttpRequest, message: str, to: str, *arguments: object) -> HttpResponse:
    """Go to the page with this name or address, and show a message there."""
    messages.add_message(request, level, message)
    return redirect(to, *arguments)


succeeded = partial(_say, messages.SUCCESS)
noted = partial(_say, messages.INFO)
failed = partial(_say, messages.ERROR)


def form_page(
    request: HttpRequest,
    form: forms.BaseForm,
    *,
    title: str,
    button: str,
    back: str,
    says: str = "",
    is_grave: bool = False,
) -> HttpResponse:
    """A page that is one form: it asks for a few things, or only whether the person is sure."""
    context = {"form": form, "title": title, "button": button, "back": back, "says": says, "is_grave": is_grave}
    return render(request, "draftline/form_page.html", context)


class UsdField(forms.Field):
    """Dollars as people type them. Its value is in nano-dollars, or None if it is left empty."""

    default_error_messages = {"required": "Type an amount in dollars, such as 20."}

    def __init__(self, *, allow_zero: bool = False, placeholder: str = "", **options: Any) -> None:
        widget = forms.TextInput({"placeholder": placeholder or False, "inputmode": "decimal", "autocomplete": "off"})
        super().__init__(widget=widget, **options)
        self.allow_zero = allow_zero

    def prepare_value(self, value: object) -> object:
        return format_usd(value).removeprefix("$") if isinstance(value, int) else value

    def to_python(self, value: str | None) -> int | None:
        try:
            return parse_usd(value, allow_zero=self.allow_zero) if value and value.strip() else None
        except BillingError as refusal:
            raise forms.ValidationError(refusal.message) from None


class DayField(forms.DateField):
    """A date. Its value is the first or the last second of that day in UTC."""

    def __init__(self, *, to_its_end: bool, **options: Any) -> None:
        super().__init__(widget=forms.DateInput({"type": "date"}), **options)
        self.at = time(23, 59, 59) if to_its_end else time.min

    def clean(self, value: object) -> datetime | None:
        day = super().clean(value)
        return datetime.combine(day, self.at, UTC) if day else None


@contextmanager
def refusals_beside(form: forms.BaseForm, field: str | None = None, **field_by_code: str) -> Iterator[None]:
    """Show a rule's refusal on the form: beside the field that it names or its code is mapped to, or else `field`."""
    try:
        yield
    except (DraftlineError, BillingError) as refusal:
        param = getattr(refusal, "param", None)
        named = next((name for name in (param, f"{param}_nanos") if name in form.fields), field)
        form.add_error(field_by_code.get(refusal.code, named), refusal.message)

"""What the forms of the pages and of the admin share."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from django import forms

from draftline.errors import DraftlineError
from draftline_billing.errors import BillingError
from draftline_billing.money import parse_usd


class OnceForm(forms.Form):
    """Each showing of it has a token of its own, by which a reload or a double click is recognised."""

    once = forms.UUIDField(
        widget=forms.HiddenInput,
        initial=uuid.uuid4,
        error_messages=dict.fromkeys(["required", "invalid"], "This form is incomplete. Open the page again."),
    )


def clean_usd(typed: str, *, allow_zero: bool = False) -> int:
    """`parse_usd` for a form's field."""
    try:
        return parse_usd(typed, allow_zero=allow_zero)
    except BillingError as refusal:
        raise forms.ValidationError(refusal.message) from None


@contextmanager
def refusals_beside(form: forms.BaseForm, field: str | None, **field_by_code: str) -> Iterator[None]:
    """Show a rule's refusal on the form: beside the field that its code is mapped to, or else beside `field`."""
    try:
        yield
    except (DraftlineError, BillingError) as refusal:
        form.add_error(field_by_code.get(refusal.code, field), refusal.message)

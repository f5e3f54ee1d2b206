"""Edit forms, which change only what the person changed since the page was shown."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django import forms
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, QueryDict
from django.utils.text import Truncator

from draftline.core import rows


class EditForm(forms.Form):
    """A form over stored values, which are given in `initial` as they are now.

    The page carries a digest of each value that it showed. A field that was left alone takes the stored value, so
    `cleaned_data` is the merge of both. One that changed here and elsewhere gets an error, and keeps what was typed.
    """

    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def changes(self) -> dict[str, Any]:
        """`cleaned_data` without the stored values that stay as they are."""
        return {name: value for name, value in self.cleaned_data.items() if name not in {*self._kept, "shown", "once"}}

    def get_initial_for_field(self, field: forms.Field, field_name: str) -> Any:
        if field_name == "shown":
            return " ".join(f"{name}:{self._digest(name, sent)}" for name, sent in self._stored().items())
        return super().get_initial_for_field(field, field_name)

    def full_clean(self) -> None:
        conflicts = self._merge() if isinstance(self.data, QueryDict) else {}
        super().full_clean()
        for name, stored in conflicts.items():
            now = self._in_words(name, stored)
            self.add_error(name, f"This changed after you opened the page, and is now {now}. Save again to replace it.")

    def _merge(self) -> dict[str, list[str]]:
        """Put stored values into the fields that were left alone. Returns those of the fields that conflict."""
        data: Any = self.data
        shown = dict(pair.partition(":")[::2] for pair in data.get("shown", "").split())
        self.data = data = data.copy()
        self._kept, conflicts = set(), {}
        for name, stored in self._stored().items():
            now, typed = self._digest(name, stored), self._digest(name, data.getlist(name))
            if typed in (now, before := shown.get(name, now)):
                self._kept.add(name)
                data.setlist(name, stored)
            elif before != now:
                conflicts[name] = stored
        data["shown"] = self["shown"].initial
        return conflicts

    def _stored(self) -> dict[str, list[str]]:
        """Each stored value, as a browser sends it."""
        stored = {}
        for name in filter(self.initial.__contains__, self.fields):
            field = self.fields[name]
            value = field.prepare_value(self[name].initial)
            sent = (
                ("on" if value else None) if isinstance(field, forms.BooleanField) else field.widget.format_value(value)
            )
            stored[name] = [each for each in (sent if isinstance(sent, list) else [sent]) if each]
        return stored

    def _digest(self, name: str, sent: list[str]) -> str:
        """A hash of a field's value, which is the same however it is typed, such as 12 and $12.00."""
        field = self.fields[name]
        value: object = sorted(set(filter(None, sent)))
        if not isinstance(field, forms.ChoiceField):
            with suppress(forms.ValidationError):
                value = field.to_python(sent[-1].replace("\r\n", "\n") if sent else "")
        return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

    def _in_words(self, name: str, stored: list[str]) -> str:
        field = self.fields[name]
        if isinstance(field, forms.BooleanField):
            return "on" if stored else "off"
        labels = {str(value): str(label) for value, label in getattr(field, "choices", ())}
        words = ", ".join(labels.get(each, each) for each in stored)
        return f"“{Truncator(words).chars(200)}”" if words else "empty"


@contextmanager
def editing(request: HttpRequest, row: Model) -> Iterator[None]:
    """While a form is saved, hold its record's lock, so that nothing changes between the comparison and the write."""
    if request.method != "POST":
        yield
        return
    with transaction.atomic():
        rows.lock(row)
        yield

"""The console's view of a staff action: a form of its fields, and a page that runs it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from django import forms
from django.apps import apps
from django.contrib import messages
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse

from draftline.accounts.models import User
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import MAX_INTEGER, Action, Field, Kind
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import DayField, OnceForm, UsdField, form_page, refusals_beside, sent, succeeded


class ActionForm(EditForm):
    """The form of a staff action. With `stored` values it is an edit, and gives the rule only what changed."""

    beside: str | None = None  # the field for a refusal that names none
    field_by_code: Mapping[str, str] = {}
    result: Any = None  # the rule's

    def __init__(self, action: Action, request: HttpRequest, stored: Mapping[str, Any] | None = None) -> None:
        super().__init__(sent(request), request.FILES or None, initial=dict(stored or {}))
        self.action = action
        self.fields = {each.name: _form_field(each) for each in action.fields} | self.fields
        self.order_fields(self.field_order)
        # The rule keeps these as they are, unless they are given.
        self._optional = {each.name for each in action.fields if not each.required and each.name in self.initial}
        for name in self._optional:
            self.fields[name].required &= self.initial[name] not in forms.Field.empty_values

    def _clean_fields(self) -> None:
        """Drop the errors of stored values that were left alone: one that could not be typed blocks no save."""
        super()._clean_fields()  # type: ignore[misc]
        for name in self._optional & self._kept & self.errors.keys():
            del self.errors[name]
            self.cleaned_data[name] = self.initial[name]

    @classmethod
    def stored(cls, action: Action, row: Model) -> dict[str, Any]:
        return {
            each.name: (list(getattr(row, each.name).all()) if row.pk else [])
            if each.kind is Kind.RECORDS
            else getattr(row, each.name)
            for each in action.fields
        }

    def save(self, staff: User, *subject: object) -> bool:
        """Run the action. Returns False if the form was not sent or was refused, which it then shows."""
        if self.is_valid():
            with refusals_beside(self, self.beside, **self.field_by_code):
                self.result = self.run(staff, *subject)
                return True
        return False

    def run(self, staff: User, *subject: object) -> Any:
        required = {each.name: self.cleaned_data[each.name] for each in self.action.fields if each.required}
        return self.action.run(staff, *subject, **required | self.changes())


class OnceActionForm(ActionForm, OnceForm):
    """The form of an action that a reload must not repeat. The result of a repeat is None."""

    @transaction.atomic
    def run(self, staff: User, *subject: object) -> Any:
        return super().run(staff, *subject) if self.claim() else None


def action_page(
    request: HttpRequest,
    staff: User,
    form: ActionForm,
    *subject: object,
    done: str | Callable[[Any], str],
    back: str,
    **page: Any,
) -> HttpResponse:
    """The page that shows an action's form, and runs it.

    `done` is the message after saving, or makes it from the rule's result. `page` is as for `form_page`.
    """
    if not form.save(staff, *subject):
        return form_page(request, form, back=back, **page)
    return succeeded(request, done if isinstance(done, str) else done(form.result), back)


def edit_page(
    request: HttpRequest,
    staff: User,
    action: Action,
    row: Model,
    form_class: type[ActionForm] = ActionForm,
    **page: Any,
) -> HttpResponse:
    """The page that changes a row, or makes one from a blank row."""
    with editing(request, row) if row.pk else nullcontext():
        return action_page(request, staff, form_class(action, request, form_class.stored(action, row)), row, **page)


def attempt(request: HttpRequest, rule: Callable[[], object], done: str) -> bool:
    """Run a rule that has no form, and say how it went."""
    try:
        rule()
    except DraftlineError as refusal:
        messages.error(request, refusal.message)
        return False
    messages.success(request, done)
    return True


def _form_field(field: Field) -> forms.Field:
    options: dict[str, Any] = {
        "label": field.label,
        "help_text": field.help,
        "required": not field.clearable and field.kind is not Kind.SWITCH,
        "initial": field.suggested,
    }
    match field.kind:
        case Kind.TEXT:
            return forms.CharField(max_length=field.most if field.most < MAX_INTEGER else None, **options)
        case Kind.LINES:
            return forms.CharField(widget=forms.Textarea({"rows": 3}), **options)
        case Kind.WHOLE:
            return forms.IntegerField(min_value=field.least, max_value=field.most, **options)
        case Kind.NUMBER:
            return forms.FloatField(**options)
        case Kind.USD:
            return UsdField(allow_zero=not field.least, **options)
        case Kind.SWITCH:
            return forms.BooleanField(**options)
        case Kind.MOMENT:
            widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
            return forms.DateTimeField(widget=widget, **options)
        case Kind.FIRST_DAY | Kind.LAST_DAY:
            return DayField(to_its_end=field.kind is Kind.LAST_DAY, **options)
        case Kind.RECORD if field.table:
            return forms.ModelChoiceField(apps.get_model(field.table)._default_manager.order_by("name"), **options)
        case Kind.RECORDS if field.table:
            listed = apps.get_model(field.table)._default_manager.select_related()
            return _Ticked(listed if listed.ordered else listed.order_by("name"), **options)
    return _Parsed(field, **options)


class _Ticked(forms.ModelMultipleChoiceField):  # type: ignore[type-arg]
    widget = forms.CheckboxSelectMultiple

    def clean(self, value: Any) -> Any:
        with suppress(OverflowError):  # SQLite's, for a number that no id can be
            return list(super().clean(value))
        raise forms.ValidationError("Choose from the list.")


class _Parsed(forms.CharField):
    """A text field for names or settings, with commas between them."""

    def __init__(self, field: Field, **options: Any) -> None:
        super().__init__(**options)
        self.field = field

    def prepare_value(self, value: object) -> object:
        if isinstance(value, dict):
            value = [f"{name}={each}" for name, each in value.items()]
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: object) -> Any:
        try:
            return self.field.resolve(self.field.parse(super().clean(value)))
        except DraftlineError as refusal:
            raise forms.ValidationError(refusal.message) from None

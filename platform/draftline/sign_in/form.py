"""The field that allauth adds to both of its sign-up forms, for accepting the legal pages."""

from typing import Any

from django import forms
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from draftline.accounts.models import User
from draftline.site import policies


class AcceptingForm(forms.Form):
    field_order = ["email", "password1", "accepts"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.policies = list(policies.in_force().defer("text"))
        if not self.policies:
            return
        links = ((reverse("policy", args=[it.kind, it.version]), it.get_kind_display().lower()) for it in self.policies)
        self._versions = ",".join(f"{policy.kind}:{policy.version}" for policy in self.policies)
        # The box sends the versions that stood beside it, so that nobody is held to a text that they were not shown.
        self.fields["accepts"] = forms.BooleanField(
            label=format_html("I accept the {}", format_html_join(", ", '<a href="{}" target="_blank">{}</a>', links)),
            widget=forms.CheckboxInput({"value": self._versions}),
            required=False,
        )

    def clean_accepts(self) -> None:
        if (accepted := self.data.get("accepts")) != self._versions:
            self.data = {name: self.data.get(name) for name in self.data if name != "accepts"}  # shown again, unticked
            remedy = "These have just changed. Read them, and tick the box again."
            raise forms.ValidationError(remedy if accepted else "Tick the box to sign up.")

    def signup(self, request: HttpRequest, user: User) -> None:
        """allauth's hook, once the user is saved."""
        policies.accept(user, self.policies)

"""Prints what an installation's documented routes say that does not change with time. It runs on every release."""

import hashlib
import json
import sys

from draftline.core import startup

startup.open_database()

from django.conf import settings
from django.test import Client

from draftline.accounts.models import User

settings.ALLOWED_HOSTS = ["*"]
month, browser = sys.argv[1], Client()
browser.force_login(User.objects.get(email="owner@example.com"))
routes = ["keys", "ledger", "requests", "payments", "members", "events", "billing-details", f"statements/{month}"]
routes += [f"usage?period=day&start={month}-01&end={month}-28&group_by={by}" for by in ("key", "user,tag")]
answers = {route: browser.get(f"/api/v1/{route}").json()["data"] for route in routes}
for key in answers["keys"]:
    del key["spent"], key["budget_remaining"], key["budget_resets_at"]
for form in ("pdf", "csv"):
    file = browser.get(f"/api/v1/statements/{month}.{form}")
    answers[form] = [file.status_code, hashlib.sha256(file.content).hexdigest()]
print(json.dumps(answers))

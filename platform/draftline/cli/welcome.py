"""What `draftline up` prints once it is ready."""

import shlex
from typing import Any

from django.conf import settings

from draftline.accounts.models import User
from draftline.catalogue.models import Model
from draftline.fleet.models import Worker
from draftline.teams import users
from draftline_billing.models import PromoCode
from draftline_billing.money import format_usd


def text(
    url: str,
    model: Model | None,
    worker: Worker | None,
    model_entry: dict[str, Any],
    admin: User | None,
    promo: PromoCode | None,
) -> str:
    """The table of the site's address, model, admin and promo code."""
    url = settings.PUBLIC_URL or url
    lines = {"Address": url}
    if model is None and worker:
        lines["Model"] = (
            f"none: staff removed its model, or took the pool {worker.pool} off it; "
            f"offer one with `draftline admin add-model NAME --pool {worker.pool}`"
        )
    elif model is None:
        lines["Model"] = "none here; add one with `draftline admin add-model` and `add-worker`"
    else:
        drafter = ""  # another's server may have one, and not say
        if "drafter" in model_entry:
            drafter = f", with the drafter {model_entry['drafter']}" if model_entry["drafter"] else ", with no drafter"
        lines["Model"] = f"{model.name}{drafter}{'' if model.enabled else ' (switched off by staff)'}"
        lines["Device"] = model_entry["device"]
    if worker and not worker.enabled:
        lines["Worker"] = f"drained by staff, so it serves nothing until `draftline admin resume-worker {worker.url}`"
    if admin is None:
        lines["Admin"] = "none; make one with `draftline admin create-admin EMAIL`"
    elif admin.has_usable_password():
        remedy = shlex.join(["draftline", "admin", "create-admin", admin.email])
        lines["Admin"] = f"sign in as {admin.email} at {url}/console/ (lost password: `{remedy}`)"
    else:
        lines["Admin"] = f"{admin.email}; choose a password at {url}{users.set_password_path(admin)}"
    if promo is None:
        lines["Promo code"] = "the first one has ended; make another with `draftline admin create-promo`"
    else:
        lines["Promo code"] = f"{promo.code} gives {format_usd(promo.campaign.amount_nanos)}"
    lines["Data"] = str(settings.DATA_DIR)
    table = "\n".join(f"  {name:<12}{value}" for name, value in lines.items())
    return f"\nDraftline is ready.\n\n{table}\n\nOpen the address and sign up. Ctrl-C stops everything."

"""What `draftline up` prints once it is ready."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.conf import settings

from draftline.accounts.models import User
from draftline.catalogue import embedded
from draftline.catalogue.models import Model
from draftline.fleet.models import Worker
from draftline.protocol.types import EMBEDDING, GENERATION
from draftline.teams import users
from draftline_billing.models import PromoCode
from draftline_billing.money import format_usd


class Served(NamedTuple):
    model: Model | None  # None if staff have left the worker's pool without one
    worker: Worker | None
    model_entry: dict[str, Any]


def text(
    url: str,
    served: Sequence[Served],
    admin: User | None,
    promo: PromoCode | None,
    command_with_embeddings: str | None = None,
) -> str:
    """The table of the site's address, models, admin and promo code."""
    url = settings.PUBLIC_URL or url
    lines = [("Address", url), *_models(served)]
    if command_with_embeddings and not Worker.objects.filter(pool__kind=EMBEDDING).exists():
        lines.append(("Embeddings", f"none; to add a small model, start with `{command_with_embeddings}`"))
    lines += [("Admin", _admin(url, admin)), ("Promo code", _promo(promo)), ("Data", str(settings.DATA_DIR))]
    table = "\n".join(f"  {name:<12}{value}" for name, value in lines)
    return f"\nDraftline is ready.\n\n{table}\n\nOpen the address and sign up. Ctrl-C stops everything."


def _models(served: Sequence[Served]) -> Iterator[tuple[str, str]]:
    for each in served or [Served(None, None, {})]:
        yield "Model", _model(each)
        if (worker := each.worker) and not worker.enabled:
            yield "Worker", f"drained by staff, so it serves nothing until `draftline admin resume-worker {worker.url}`"
    if devices := dict.fromkeys(each.model_entry["device"] for each in served if each.model):
        yield "Device", ", ".join(devices)
    for model in embedded.left_out():
        remedy = f"give its --model again, or hide it with `draftline admin set-model {model.name} --no-enabled`"
        yield "Left out", f"{model.name} is on offer, but has no worker; {remedy}"


def _model(served: Served) -> str:
    model, worker, model_entry = served
    if model is None and worker:
        return (
            f"none: staff removed its model, or took the pool {worker.pool} off it; "
            f"offer one with `draftline admin add-model NAME --pool {worker.pool}`"
        )
    if model is None:
        return "none here; add one with `draftline admin add-model` and `add-worker`"
    kind, drafter = worker.pool.kind if worker else GENERATION, ""
    if kind == GENERATION and "drafter" in model_entry:  # another's server may have one, and not say
        drafter = f", with the drafter {model_entry['drafter']}" if model_entry["drafter"] else ", with no drafter"
    return f"{model.name}{drafter} ({kind}{'' if model.enabled else ', switched off by staff'})"


def _admin(url: str, admin: User | None) -> str:
    if admin is None:
        return "none; make one with `draftline admin create-admin EMAIL`"
    if admin.has_usable_password():
        remedy = shlex.join(["draftline", "admin", "create-admin", admin.email])
        return f"sign in as {admin.email} at {url}/console/ (lost password: `{remedy}`)"
    return f"{admin.email}; choose a password at {url}{users.set_password_path(admin)}"


def _promo(promo: PromoCode | None) -> str:
    if promo is None:
        return "the first one has ended; make another with `draftline admin create-promo`"
    return f"{promo.code} gives {format_usd(promo.campaign.amount_nanos)}"

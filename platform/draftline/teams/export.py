"""Exports all that is stored about an organisation, as lines of JSON with a `type`. It holds no secret or hash."""

import base64
from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from draftline.accounts import audit_log, roles
from draftline.accounts.models import ApiKey, Membership, Organisation
from draftline.accounts.rates import Rates
from draftline.contracts import prices
from draftline.core import json_codec
from draftline.invoices import collecting
from draftline.keys import key_limits
from draftline.outbox.models import WebhookDelivery
from draftline.reports import exports, model_names
from draftline.statements import issuing
from draftline.statements.models import Details
from draftline.stored_responses.models import Store
from draftline.tuning import consent, traffic
from draftline.tuning import exports as kept_text
from draftline.usage import totals
from draftline.usage.models import Rollup
from draftline_billing.database import in_batches
from draftline_billing.models import Budget, Grant, LedgerEntry, Redemption
from draftline_billing.money import to_usd
from draftline_billing.payments.models import AutoTopUp, Payment

FILE_NAME = "organisation.jsonl"


def for_owner(member: Membership) -> Iterator[bytes]:
    roles.require(member, roles.Ability.OWN)
    issuing.catch_up(member.organisation)
    audit_log.record(member.user, "organisation.exported", member.organisation)
    return _lines(member.organisation)


def _lines(organisation: Organisation) -> Iterator[bytes]:
    for kind, rows, columns in _tables(organisation):
        names = [column.rpartition("__")[2].removesuffix("_nanos") for column in columns.split()]
        is_money = [column.endswith("_nanos") for column in columns.split()]
        for row in in_batches(rows, *columns.split()):
            values = (
                to_usd(value) if money and value is not None else value
                for value, money in zip(row, is_money, strict=True)
            )
            yield _line(kind, dict(zip(names, values, strict=True)))
    yield from _keys(organisation)
    yield from _statements(organisation)
    for receipt in exports.rows(organisation, organisation.receipts.all()):
        yield _line("request", dict(zip(exports.COLUMNS, receipt, strict=True)))
    for line in kept_text.whole(traffic.kept([consent.of(organisation)])):
        yield b'{"type":"kept_text",' + line.removeprefix(b"{")


def _keys(organisation: Organisation) -> Iterator[bytes]:
    columns = "id", "name", "hint", "created_at", "expires_at", "revoked_at", *Rates._fields
    names = model_names.current()
    for *row, allowed in in_batches(organisation.keys.all(), *columns, "allowed_models"):
        shown = key_limits.models_of(ApiKey(allowed_models=allowed), names)
        yield _line("key", {**dict(zip(columns, row, strict=True)), "allowed_models": list(shown)})


def _statements(organisation: Organisation) -> Iterator[bytes]:
    columns = "number", "month", "issued_at", "charges_nanos", "closing_nanos", "csv", "pdf"
    for number, month, issued_at, charges, closing, csv, pdf in in_batches(
        organisation.statements.all(), *columns, size=5
    ):
        figures = {"charges": to_usd(charges), "closing": to_usd(closing)}
        files = {"csv": bytes(csv).decode("utf-8-sig"), "pdf_base64": base64.b64encode(pdf).decode()}
        yield _line("statement", {"number": number, "month": month, "issued_at": issued_at, **figures, **files})


def _tables(organisation: Organisation) -> list[tuple[str, QuerySet[Any], str]]:
    wallet_id = organisation.wallet_id
    return [
        (
            "organisation",
            Organisation.objects.filter(pk=organisation.pk),
            "name slug created_at suspended_for wallet__balance_nanos wallet__spent_nanos wallet__credit_line_nanos",
        ),
        ("member", organisation.memberships.all(), "user__email role"),
        ("invitation", organisation.invitations.all(), "email role expires_at"),
        ("sso_domain", organisation.sso_domains.all(), "name proved_at"),
        (
            "sso_provider",
            Organisation.objects.filter(pk=organisation.pk, sso__isnull=False),
            "sso__issuer sso__client_id sso__default_role",
        ),
        ("sso_identity", organisation.sso_identities.all(), "email subject"),
        ("management_token", organisation.tokens.all(), "name hint scopes created_at expires_at"),
        ("billing_details", Details.objects.filter(organisation=organisation), "legal_name address tax_id contacts"),
        # The turns themselves can be read only with their ids.
        ("stored_responses", Store.objects.filter(organisation=organisation), "days size"),
        ("redemption", Redemption.objects.filter(wallet=wallet_id), "promo__code network domain"),
        ("budget", Budget.objects.filter(wallet=wallet_id), "spender period limit_nanos"),
        (
            "grant",
            Grant.objects.filter(wallet=wallet_id),
            "id source description amount_nanos remaining_nanos created_at expires_at revoked_at",
        ),
        (
            "payment",
            Payment.objects.filter(customer__wallet=wallet_id),
            "reference kind status credit_nanos paid_nanos refunded_nanos disputed_nanos receipt_url created_at",
        ),
        (
            "contract",
            organisation.contracts.all(),
            f"id model {' '.join(prices.TERMS)} starts_at ends_at",
        ),
        (
            "invoice",
            collecting.sent_to(organisation).prefetch_related(None),
            "number month status due_at requests_nanos rent_nanos other_nanos rounding_nanos paid_nanos",
        ),
        ("rented_hour", organisation.rented_hours.all(), "pool starts_at price_nanos gpu_ms cost_nanos charged_at"),
        (
            "auto_top_up",
            AutoTopUp.objects.filter(customer__wallet=wallet_id),
            "state threshold_nanos amount_nanos monthly_ceiling_nanos card",
        ),
        ("notice", organisation.notices.all(), "subject body delivery created_at"),
        ("webhook_endpoint", organisation.webhooks.all(), "id url event_types enabled disabled_for created_at"),
        (
            "webhook_delivery",
            WebhookDelivery.objects.filter(endpoint__organisation=organisation),
            "endpoint event_id event_type body status attempts created_at",
        ),
        # A file's content is fetched from its own route.
        ("file", organisation.files.filter(is_published=True), "public_id filename purpose size created_at expires_at"),
        (
            "batch",
            organisation.batches.all(),
            "public_id key endpoint model metadata tag status errors input_file_id input_filename output_file_id "
            "error_file_id total completed failed prompt_tokens completion_tokens cost_nanos created_at ended_at",
        ),
        ("audit_event", organisation.events.all(), "actor action details created_at"),
        (
            "day",
            organisation.rollups.filter(period=Rollup.Period.DAY),
            f"starts_at key model drafter {' '.join(totals.SUMS)}",
        ),
        (
            "ledger_entry",
            LedgerEntry.objects.filter(wallet=wallet_id),
            "id kind amount_nanos balance_after_nanos description idempotency_key created_at",
        ),
    ]


def _line(kind: str, fields: dict[str, Any]) -> bytes:
    return json_codec.encode({"type": kind, **fields}) + b"\n"
